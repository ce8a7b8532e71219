// The scalars of low-rank attention's rows, with a thread for each.
#include "common/row_scales.h"
#include "cuda/low_rank.cuh"

namespace fastdiff::cuda {
namespace {

template <class A, class Args>
__global__ void __launch_bounds__(kThreads)
    row_scales_kernel(Args args, Segments segments, int64_t nodes) {
  const int64_t row = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (row < nodes) compute_row<A>(args, graph_of(segments, row), row);
}

template <class Args>
void for_each_row(const Args& args, const RowScalesArgs& rows, const Launch& launch) {
  with_type(launch, [&](auto zero) {
    enqueue("row scales", row_scales_kernel<Accumulator<decltype(zero)>, Args>,
            {ceil_div(rows.nodes, kThreads)}, launch, args, rows.segments, rows.nodes);
  });
}

}  // namespace

void run(const RowScalesArgs& args, const Launch& launch) { for_each_row(args, args, launch); }

void run(const RowScalesBackwardArgs& args, const Launch& launch) {
  for_each_row(args, args.forward, launch);
}

}  // namespace fastdiff::cuda
