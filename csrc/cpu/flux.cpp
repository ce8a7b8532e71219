// DMP with the normalized g3 and g4 fluxes: three sweeps a step. args.h has the equations.
#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class T>
void flux(const FluxArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const Matrix &gradient = args.scratch[0], &y = args.scratch[1];
  const int64_t width = args.input.cols;
  const A gamma = args.gamma, tiny = kTinyNorm;
  Sweeper<T> sweep(launch);
  for (int64_t step = 0; step < args.steps; ++step) {
    const Matrix& x = step == 0 ? args.input : args.out;
    A* divisors = args.divisors ? static_cast<A*>(args.divisors) + step * x.rows : nullptr;
    sweep(args.difference, {gradient, x, {}, {}, 1, 0, 0, true});
    sweep(args.spread, {y, gradient, {}, {}, 1, 0, 0, false, {x}}, [&](int64_t row) {
      T* target = row_of<T>(y, row);
      const A norm = l1_norm(target, width), inverse = 1 / (norm <= tiny ? tiny : norm);
      if (divisors) divisors[row] = norm <= tiny ? 0 : inverse;
      const auto step = [gain = gamma * inverse](auto own, auto flux) { return own + gain * flux; };
      assign(target, width, step, row_of<T>(x, row), target);
    });
    const double stay = 1 - args.alpha - args.beta;
    const Matrix kept = stay == 0 ? Matrix{} : x;
    sweep(args.smooth, {args.out, y, args.input, kept, args.beta, args.alpha, stay, false});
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
  Sweeper<T> sweep(launch);
  for (int64_t done = 0; done < args.steps; ++done) {
    const A* divisors = static_cast<const A*>(args.divisors) + (args.steps - 1 - done) * dx.rows;
    // dG replaces dX, which the first sweep is the last to read.
    const Matrix &next = args.scratch[done % 2], &dg = args.scratch[1 - done % 2];
    const Product smoothed{next, dx, {}, {}, args.beta, 0, 0, false, {scaled, args.out, dx}};
    sweep(args.smooth, smoothed, [&](int64_t row) {
      T *dy = row_of<T>(next, row), *out = row_of<T>(args.out, row);
      const T* own = row_of<T>(dx, row);
      assign(row_of<T>(scaled, row), width, [r = divisors[row]](auto y) { return r * y; }, dy);
      if (stay != 0) add_scaled(dy, stay, own, width);
      if (done) return add_scaled(out, alpha, own, width);
      assign(out, width, [alpha](auto x) { return alpha * x; }, own);
    });
    sweep(args.spread, {dg, scaled, {}, {}, args.gamma, 0, 0, false});
    sweep(args.difference, {next, dg, next, {}, 1, 1, 0, false, {dg}}, [&](int64_t row) {
      T* target = row_of<T>(next, row);
      add_scaled(target, -row_sums[row], row_of<T>(dg, row), width);
      if (done == args.steps - 1) add_scaled(row_of<T>(args.out, row), 1, target, width);
    });
    dx = next;
  }
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(FluxArgs, flux)
FASTDIFF_DEFINE_WIDE_KERNEL(FluxBackwardArgs, flux_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
