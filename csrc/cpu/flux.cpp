// DMP with the normalized g3 and g4 fluxes: three sweeps a step. args.h has the equations.
#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class T>
Acc<T> l1_norm(const T* row, int64_t width) {
  Acc<T> sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < width; ++i) sum += row[i] < 0 ? -row[i] : row[i];
  return sum;
}

template <class T>
void flux(const FluxArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const Matrix &gradient = args.scratch[0], &y = args.scratch[1];
  const int64_t width = args.input.cols;
  const A gamma = args.gamma, tiny = kTinyNorm;
  for (int64_t step = 0; step < args.steps; ++step) {
    const Matrix& x = step == 0 ? args.input : args.out;
    A* divisors = args.divisors ? static_cast<A*>(args.divisors) + step * x.rows : nullptr;
    sweep<T>(args.difference, {gradient, x, {}, {}, 1, 0, 0, true}, launch);
    sweep<T>(args.spread, {y, gradient, {}, {}, 1, 0, 0, false}, launch, [&](int64_t row) {
      T* __restrict target = row_of<T>(y, row);
      const T* __restrict own = row_of<T>(x, row);
      const A norm = l1_norm(target, width), inverse = 1 / (norm <= tiny ? tiny : norm);
      if (divisors) divisors[row] = norm <= tiny ? 0 : inverse;
      for (int64_t i = 0; i < width; ++i) target[i] = own[i] + gamma * inverse * target[i];
    });
    const double stay = 1 - args.alpha - args.beta;
    sweep<T>(args.smooth, {args.out, y, args.input, x, args.beta, args.alpha, stay, false}, launch);
  }
}

template <class T>
void flux_backward(const FluxBackwardArgs& backward, const Launch& launch) {
  using A = Acc<T>;
  const FluxArgs& args = backward.flux;
  const int64_t width = args.input.cols;
  const A alpha = args.alpha, stay = 1 - args.alpha - args.beta;
  const A* row_sums = static_cast<const A*>(backward.row_sums);
  const Matrix& scaled = backward.state;  // R dY
  Matrix dx = args.input;
  for (int64_t done = 0; done < args.steps; ++done) {
    const A* divisors = static_cast<const A*>(args.divisors) + (args.steps - 1 - done) * dx.rows;
    // dG replaces dX, which the first sweep is the last to read.
    const Matrix &next = args.scratch[done % 2], &dg = args.scratch[1 - done % 2];
    sweep<T>(args.smooth, {next, dx, {}, {}, args.beta, 0, 0, false}, launch, [&](int64_t row) {
      T* __restrict dy = row_of<T>(next, row);
      T* __restrict scaled_dy = row_of<T>(scaled, row);
      T* __restrict out = row_of<T>(args.out, row);
      const T* __restrict own = row_of<T>(dx, row);
      const A divisor = divisors[row];
      for (int64_t i = 0; i < width; ++i) {
        scaled_dy[i] = divisor * dy[i];
        dy[i] += stay * own[i];
        out[i] = alpha * own[i] + (done ? out[i] : 0);
      }
    });
    sweep<T>(args.spread, {dg, scaled, {}, {}, args.gamma, 0, 0, false}, launch);
    sweep<T>(args.difference, {next, dg, next, {}, 1, 1, 0, false}, launch, [&](int64_t row) {
      T* target = row_of<T>(next, row);
      add_scaled(target, -row_sums[row], row_of<T>(dg, row), width);
      if (done == args.steps - 1) add_scaled(row_of<T>(args.out, row), 1, target, width);
    });
    dx = next;
  }
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(FluxArgs, flux)
FASTDIFF_DEFINE_KERNEL(FluxBackwardArgs, flux_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
