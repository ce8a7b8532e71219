// The row-by-row parts of attention, around cuBLAS. kernels.h has the equations.
#include "cuda/gather.cuh"
#include "cuda/low_rank.cuh"

namespace fastdiff::cuda {
namespace {

template <class P>
__global__ void __launch_bounds__(kThreads, kGatherBlocks)
    step_kernel(Gather<P> gather, StepArgs args, typename P::Scalar weight) {
  using Scalar = typename P::Scalar;
  using Wide = typename P::Wide;
  const Factor& factor = args.factor;
  if (team_index() >= args.out.rows) return;
  const Task task = gather.task();
  const int64_t row = task.row;
  for_columns<P>(args.out.cols, [&](int64_t column) {
    Wide sum = gather(task, column).times(weight);
    if (threadIdx.y > 0) return;
    if (args.addend.data) sum.add(1, P::load(args.addend, row, column));
    const int64_t start = graph_of(args.segments, row) * args.summary.graph_stride + column;
    const auto summary_row = [&](int64_t k) {
      return Wide::from(args.summary.data, start + k * args.summary.row_stride);
    };
    Wide attended{};
    if (args.product.data) {
      attended = Wide::load(args.product, row, column);
    } else {
#pragma unroll 4
      for (int k = 0; k < int(factor.base.cols); ++k) {
        attended.add(widen(at<typename P::Stored>(factor.base, row, k)), summary_row(k));
      }
    }
    sum.add(scale_of<Scalar>(factor, row), attended);
#pragma unroll 1
    for (int64_t k = 0; k < factor.extras; ++k) {
      sum.add(element<Scalar>(factor.extra, row * factor.extras + k),
              summary_row(factor.base.cols + k));
    }
    P::store(args.out, row, column, sum);
  });
}

template <class P>
__global__ void __launch_bounds__(kThreads)
    finish_pullback_kernel(PullbackArgs args, Matrix product) {
  using Scalar = typename P::Scalar;
  using Wide = typename P::Wide;
  const Factor& factor = args.factor;
  const int64_t row = team_index();
  if (row >= args.z.rows) return;
  const auto add_total = [](void* array, int64_t index, Scalar share) {
    const Scalar total = sum_along_x(share);
    if (threadIdx.x == 0) static_cast<Scalar*>(array)[index] += total;
  };
  Scalar dot = 0;
  for_columns<P>(factor.base.cols, [&](int64_t column) {
    const Wide p = Wide::load(product, row, column);
    dot += p.dot(P::load(factor.base, row, column));
    Wide grad = P::load(args.grad_base, row, column);
    grad.add(scale_of<Scalar>(factor, row), p);
    P::store(args.grad_base, row, column, grad);
  });
  add_total(args.grad_scale, row, dot);
  for (int64_t k = 0; k < factor.extras; ++k) {
    const int64_t start = (factor.base.cols + k) * args.summary.row_stride;
    dot = 0;
    for_columns<P>(args.z.cols, [&](int64_t column) {
      dot += P::load(args.z, row, column).dot(Wide::from(args.summary.data, start + column));
    });
    add_total(args.grad_extra, row * factor.extras + k, dot);
  }
}

}  // namespace

void run(const StepArgs& args, const Launch& launch) {
  const Matrix& out = args.out;
  const auto operands = {out, args.addend, args.product, args.source, array(args.summary.data)};
  with_pack(launch, operands, [&](auto pack) {
    using P = decltype(pack);
    Gather<P> gather{args.matrix, args.source};
    gather.matrix.rows = out.rows;
    gather.source.cols = out.cols;
    enqueue_gather("attention step", step_kernel<P>, launch, gather, args,
                   typename P::Scalar(args.weight));
  });
}

void run(const FinishPullbackArgs& args, const Launch& launch) {
  const PullbackArgs& pullback = args.pullback;
  const auto operands = {args.product, pullback.factor.base, pullback.grad_base, pullback.z,
                         array(pullback.summary.data)};
  with_pack(launch, operands, [&](auto pack) {
    using P = decltype(pack);
    const int64_t packs = greater(args.product.cols, pullback.z.cols) / P::kSize;
    enqueue("pullback", finish_pullback_kernel<P>, teams(pullback.z.rows, packs), launch, pullback,
            args.product);
  });
}

}  // namespace fastdiff::cuda
