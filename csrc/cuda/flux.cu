// DMP with a normalized flux: three products per step, forward and backward.
//
// scratch[0] holds G or dG in the accumulator type. Normalizing blows the smallest G up to full
// size, and dG carries the factor R, so neither would survive float16.
#include "cuda/sweep.cuh"

namespace fastdiff::cuda {
namespace {

// y = x + gamma R (spread G). Eight columns to a lane take more registers, so fewer blocks fit.
template <class P>
__global__ void __launch_bounds__(kThreads, kGatherBlocks - (P::kSize == 8))
    normalize_kernel(Gather<typename P::Wide> spread, Matrix x, Matrix y, typename P::Scalar gamma,
                     typename P::Scalar* divisors) {
  using Scalar = typename P::Scalar;
  if (group_index() >= spread.matrix.rows) return;
  const Task task = spread.task();
  const int64_t row = task.row;
  typename P::Wide flux{};
  Scalar norm = 0;
  for_columns<P>(x.cols, [&](int64_t column) {
    flux = spread(task, column);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) norm += fabs(flux[i]);
  });
  norm = sum_along_x(norm);
  if (threadIdx.y > 0) return;
  const bool tiny = norm <= Scalar(kTinyNorm);
  const Scalar divisor = 1 / (tiny ? Scalar(kTinyNorm) : norm);
  if (divisors && threadIdx.x == 0) divisors[row] = tiny ? 0 : divisor;
  for_columns<P>(x.cols, [&](int64_t column) {
    // A lane still holds its last pack. It gathers any earlier ones again, from the cache.
    const bool last = column + blockDim.x * P::kSize >= x.cols;
    auto sum = P::load(x, row, column);
    sum.add(gamma * divisor, last ? flux : spread(task, column));
    P::store(y, row, column, sum);
  });
}

// after = stay before + dY + difference^T dG - row_sums dG,  out += alpha before
template <class P>
struct GradientEpilogue {
  using Wide = typename P::Wide;

  Matrix before, after, grad_g, grad_y, out;  // dX before and after the step; the input's gradient
  const typename P::Scalar* row_sums;
  typename P::Scalar alpha, stay;
  bool first, last;

  __device__ __forceinline__ void operator()(int64_t row, int64_t column, Wide next) const {
    const Wide current = P::load(before, row, column);
    next.add(-row_sums[row], Wide::load(grad_g, row, column));
    next.add(1, P::load(grad_y, row, column));
    next.add(stay, current);
    Wide sum = first ? Wide{} : P::load(out, row, column);
    sum.add(alpha, current);
    if (last) {
      sum.add(1, next);
    } else {
      P::store(after, row, column, next);
    }
    P::store(out, row, column, sum);
  }
};

template <class Scalar>
Scalar* divisors_of(const FluxArgs& args, int64_t step) {
  return args.divisors ? static_cast<Scalar*>(args.divisors) + step * args.input.rows : nullptr;
}

}  // namespace

void run(const FluxArgs& args, const Launch& launch) {
  const Matrix g = args.scratch[0], y = args.scratch[1];
  with_pack(launch, {args.input, args.out, g, y}, [&](auto pack) {
    using P = decltype(pack);
    using Wide = typename P::Wide;
    using Scalar = typename P::Scalar;
    for (int64_t step = 0; step < args.steps; ++step) {
      const Matrix x = step == 0 ? args.input : args.out;
      enqueue_sweep<Wide>(launch, Gather<P, Term::kDifference>{args.difference, x},
                          {g, {}, {}, 1, 0, 0});
      enqueue_gather<true>("flux", normalize_kernel<P>, launch, Gather<Wide>{args.spread, g}, x, y,
                           Scalar(args.gamma), divisors_of<Scalar>(args, step));
      enqueue_sweep<P>(
          launch, Gather<P>{args.smooth, y},
          {args.out, args.input, x, args.beta, args.alpha, 1 - args.alpha - args.beta});
    }
  });
}

void run(const FluxBackwardArgs& backward, const Launch& launch) {
  const FluxArgs& args = backward.flux;
  const Matrix grad_g = args.scratch[0], grad_y = args.scratch[1];
  with_pack(launch, {args.input, args.out, grad_g, grad_y, backward.state}, [&](auto pack) {
    using P = decltype(pack);
    using Wide = typename P::Wide;
    using Scalar = typename P::Scalar;
    for (int64_t step = args.steps - 1; step >= 0; --step) {
      const bool first = step == args.steps - 1;
      const Matrix grad_x = first ? args.input : backward.state;
      enqueue_sweep<P>(launch, Gather<P>{args.smooth, grad_x}, {grad_y, {}, {}, args.beta, 0, 0});
      enqueue_sweep<Wide>(
          launch, Gather<P, Term::kScaledRow>{args.spread, grad_y, divisors_of<Scalar>(args, step)},
          {grad_g, {}, {}, args.gamma, 0, 0});
      enqueue_gather(
          "flux gradient", sweep_kernel<Wide, Term::kRow, GradientEpilogue<P>>, launch,
          Gather<Wide>{args.difference, grad_g},
          GradientEpilogue<P>{grad_x, backward.state, grad_g, grad_y, args.out,
                              static_cast<const Scalar*>(backward.row_sums), Scalar(args.alpha),
                              Scalar(1 - args.alpha - args.beta), first, step == 0});
    }
  });
}

}  // namespace fastdiff::cuda
