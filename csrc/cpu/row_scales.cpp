// The scalars of low-rank attention's rows.
#include "common/row_scales.h"

#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class A, class Args>
void for_each_row(const Args& args, const RowScalesArgs& rows, const Launch& launch) {
  parallel_rows(launch, rows.nodes, 4096, 4 * rows.nodes, [&](int64_t first, int64_t stop) {
    for_each_piece(rows.segments, first, stop, [&](int64_t graph, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) compute_row<A>(args, graph, row);
    });
  });
}

template <class T>
void row_scales(const RowScalesArgs& args, const Launch& launch) {
  for_each_row<Acc<T>>(args, args, launch);
}

template <class T>
void row_scales_backward(const RowScalesBackwardArgs& args, const Launch& launch) {
  for_each_row<Acc<T>>(args, args.forward, launch);
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(RowScalesArgs, row_scales)
FASTDIFF_DEFINE_KERNEL(RowScalesBackwardArgs, row_scales_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
