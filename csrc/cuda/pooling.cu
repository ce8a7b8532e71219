// Each graph's sum, mean or maximum, with a thread per graph and column. args.h has the equations.
#include "cuda/pack.cuh"

namespace fastdiff::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads) pool_kernel(PoolArgs args) {
  using A = Accumulator<T>;
  const auto [graph, column] = own_place(int(args.x.cols));
  if (graph >= args.segments.count) return;
  const int64_t begin = args.segments.ptr[graph], end = args.segments.ptr[graph + 1];
  A result = 0;
  if (args.reduce == Reduce::kMax) {
    for (int64_t row = begin; row < end; ++row) {
      const A x = widen(at<T>(args.x, row, column));
      if (row == begin || x > result || x != x) result = x;
    }
  } else {
    double sum = 0;
    for (int64_t row = begin; row < end; ++row) sum += widen(at<T>(args.x, row, column));
    result = A(args.reduce == Reduce::kMean ? sum / greater(1, end - begin) : sum);
  }
  at<T>(args.out, graph, column) = narrow<T>(result);
}

template <class T>
__global__ void __launch_bounds__(kThreads) pool_backward_kernel(PoolBackwardArgs args) {
  using A = Accumulator<T>;
  const PoolArgs& pool = args.forward;
  const auto [graph, column] = own_place(int(pool.x.cols));
  if (graph >= pool.segments.count) return;
  const int64_t begin = pool.segments.ptr[graph], end = pool.segments.ptr[graph + 1];
  const bool is_max = pool.reduce == Reduce::kMax;
  const A top = widen(at<T>(pool.out, graph, column));
  const auto is_top = [&, j = column](int64_t row) { return widen(at<T>(pool.x, row, j)) == top; };
  int64_t count = is_max ? 0 : pool.reduce == Reduce::kMean ? end - begin : 1;
  for (int64_t row = begin; is_max && row < end; ++row) count += is_top(row);
  const A share = widen(at<T>(args.grad_out, graph, column)) / A(count);
  for (int64_t row = begin; row < end; ++row) {
    at<T>(args.grad_x, row, column) = narrow<T>(!is_max || is_top(row) ? share : 0);
  }
}

}  // namespace

void run(const PoolArgs& args, const Launch& launch) {
  const Shape shape = threads_for(args.segments.count, args.x.cols);
  with_type(launch,
            [&](auto zero) { enqueue("pool", pool_kernel<decltype(zero)>, shape, launch, args); });
}

void run(const PoolBackwardArgs& args, const Launch& launch) {
  const Shape shape = threads_for(args.forward.segments.count, args.forward.x.cols);
  with_type(launch, [&](auto zero) {
    enqueue("pool backward", pool_backward_kernel<decltype(zero)>, shape, launch, args);
  });
}

}  // namespace fastdiff::cuda
