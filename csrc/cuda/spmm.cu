// Sparse products and the gradient of their values.
#include "cuda/sweep.cuh"

namespace fastdiff::cuda {
namespace {

// Thread groups take runs of entries rather than rows, so hubs need no plan here.
constexpr int kEntriesPerGroup = 16;

template <class P>
__global__ void __launch_bounds__(kThreads) edge_dots_kernel(EdgeDotsArgs args) {
  using Scalar = typename P::Scalar;
  const int64_t* offsets = args.pattern.offsets;
  const int64_t begin = group_index() * kEntriesPerGroup;
  const int64_t end = lesser(begin + kEntriesPerGroup, args.pattern.entries);
  int64_t row = -1;
  for (int64_t entry = begin; entry < end; ++entry) {
    if (entry >= offsets[row + 1] && entry >= offsets[++row + 1]) {
      row = first_where(args.pattern.rows, [=](int64_t r) { return offsets[r + 1] > entry; });
    }
    const int64_t neighbour = args.pattern.columns[entry];
    Scalar dot = 0;
    for_columns<P>(args.left.cols, [&](int64_t column) {
      dot += P::load(args.left, row, column).dot(P::load(args.right, neighbour, column));
    });
    dot = sum_along_x(dot);
    if (threadIdx.x == 0) static_cast<Scalar*>(args.out)[entry] += Scalar(args.scale) * dot;
  }
}

}  // namespace

void run(const RecurrenceArgs& args, const Launch& launch) {
  const Matrix absent{nullptr, 0, args.buffers[0].cols, 0};
  const auto operand = [&](int index) { return index < 0 ? absent : args.buffers[index]; };
  for (int64_t i = 0; i < args.count; ++i) {
    const Sweep& sweep = args.sweeps[i];
    const Matrix target = operand(sweep.target), source = operand(sweep.source);
    const Matrix u = operand(sweep.u), v = operand(sweep.v);
    with_pack(launch, {target, source, u, v}, [&](auto pack) {
      using P = decltype(pack);
      enqueue_sweep<P>(launch, Gather<P>{args.matrix, source},
                       {target, u, v, sweep.a, sweep.b, sweep.c});
    });
  }
}

void run(const EdgeDotsArgs& args, const Launch& launch) {
  with_pack(launch, {args.left, args.right}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t runs = ceil_div(args.pattern.entries, kEntriesPerGroup);
    enqueue("edge dots", edge_dots_kernel<P>, thread_groups(runs, args.left.cols / P::kSize),
            launch, args);
  });
}

}  // namespace fastdiff::cuda
