// Products of matrices too small to be worth a second thread. cpu/args.h has the equation.
#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class A>
A* matrix_of(const Batch& batch, int64_t outer, int64_t inner) {
  return static_cast<A*>(batch.data) + outer * batch.outer_stride + inner * batch.inner_stride;
}

template <class A>
void small_product(const SmallProductArgs& args, const Launch&) {
  const Batch &left = args.left, &right = args.right, &out = args.out;
  const int64_t rows = args.rows, cols = args.cols, depth = args.depth, stride = padded<A>(cols);
  const bool transposed = left.col_stride != 1;
  A *panels = scratch<A>(1, depth * stride), *c = scratch<A>(2, rows * stride);
  for (int64_t outer = 0; outer < args.outer; ++outer) {
    for (int64_t inner = 0; inner < args.inner; ++inner) {
      const Panels<A> b = pack_panels(matrix_of<A>(right, outer, inner), right.row_stride,
                                      right.col_stride, depth, cols, panels);
      multiply<A>({rows, cols, depth, matrix_of<A>(left, outer, inner),
                   transposed ? left.col_stride : left.row_stride, transposed, b, c, stride});
      A* target = matrix_of<A>(out, outer, inner);
      for (int64_t i = 0; i < rows; ++i) {
        write_row(target + i * out.row_stride, c + i * stride, cols, args.accumulate);
      }
    }
  }
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(SmallProductArgs, small_product)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
