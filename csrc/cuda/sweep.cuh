// A sparse product that hands each pack of its result to epilogue(row, column, product).
#pragma once

#include "cuda/gather.cuh"

namespace fastdiff::cuda {

template <class P, Term term, class AnyEpilogue>
static __global__ void __launch_bounds__(kThreads, kGatherBlocks)
    sweep_kernel(Gather<P, term> gather, AnyEpilogue epilogue) {
  if (group_index() >= gather.matrix.rows) return;
  const Task task = gather.task();
  for_columns<P>(gather.source.cols, [&](int64_t column) {
    const auto product = gather(task, column);
    if (threadIdx.y == 0) epilogue(task.row, column, product);
  });
}

// target = a A source + b u + c v on packs of type Out, where u and v may be absent.
template <class Out>
struct Epilogue {
  Matrix target, u, v;
  typename Out::Scalar a, b, c;

  __device__ __forceinline__ void operator()(int64_t row, int64_t column,
                                             const typename Out::Wide& product) const {
    auto sum = product.times(a);
    if (u.data) sum.add(b, Out::load(u, row, column));
    if (v.data) sum.add(c, Out::load(v, row, column));
    Out::store(target, row, column, sum);
  }
};

template <class Out, class P, Term term>
void enqueue_sweep(const Launch& launch, const Gather<P, term>& gather,
                   const Epilogue<Pack<double, 1>>& epilogue) {
  using Scalar = typename Out::Scalar;
  enqueue_gather("sparse product", sweep_kernel<P, term, Epilogue<Out>>, launch, gather,
                 Epilogue<Out>{epilogue.target, epilogue.u, epilogue.v, Scalar(epilogue.a),
                               Scalar(epilogue.b), Scalar(epilogue.c)});
}

}  // namespace fastdiff::cuda
