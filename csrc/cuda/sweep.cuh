// A sparse product whose every pack is finished on its own: finish(row, column, product).
#pragma once

#include "cuda/gather.cuh"

namespace fastdiff::cuda {

template <class P, Term term, class Finish>
static __global__ void __launch_bounds__(kThreads, kGatherBlocks)
    sweep_kernel(Gather<P, term> gather, Finish finish) {
  if (team_index() >= gather.matrix.rows) return;
  const Task task = gather.task();
  for_columns<P>(gather.source.cols, [&](int64_t column) {
    const auto product = gather(task, column);
    if (threadIdx.y == 0) finish(task.row, column, product);
  });
}

template <class P, Term term, class Finish>
void enqueue_finished(const char* name, const Launch& launch, const Gather<P, term>& gather,
                      const Finish& finish) {
  enqueue_gather(name, sweep_kernel<P, term, Finish>, launch, gather, finish);
}

// target = a A source + b u + c v on packs of type Out, where u and v may be absent.
template <class Out>
struct Ending {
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

template <class Out, class G>
void enqueue_sweep(const Launch& launch, const G& gather, const Ending<Pack<double, 1>>& ending) {
  using Scalar = typename Out::Scalar;
  enqueue_finished("sparse product", launch, gather,
                   Ending<Out>{ending.target, ending.u, ending.v, Scalar(ending.a),
                               Scalar(ending.b), Scalar(ending.c)});
}

}  // namespace fastdiff::cuda
