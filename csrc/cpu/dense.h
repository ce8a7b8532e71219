// A step's operands, of any type and strides, as the plain rows that the loops want.
#pragma once

#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// target (+)= weight source
void convert(Dense target, Dense source, double weight = 1, bool accumulate = false);

double entry_of(const Dense& matrix, int64_t i, int64_t j);

template <class A>
struct Rows {
  A* data;
  int64_t stride;

  A* operator[](int64_t row) const { return data + row * stride; }
  Dense dense(int64_t rows, int64_t cols) const {
    return {reinterpret_cast<char*>(data), rows, cols, stride, 1, kTypeOf<A>};
  }
};

// Scratch whose rows have room for whole vectors.
template <class A>
Rows<A> spare_rows(int slot, int64_t rows, int64_t cols) {
  return {scratch<A>(slot, rows * padded<A>(cols)), padded<A>(cols)};
}

template <class A>
bool is_plain(const Dense& matrix) {
  return matrix.dtype == kTypeOf<A> && (matrix.col_stride == 1 || matrix.cols == 1);
}

// The matrix where it lies, or else a copy in scratch.
template <class A>
Rows<A> read(const Dense& matrix, int slot) {
  if (is_plain<A>(matrix)) return {reinterpret_cast<A*>(matrix.data), matrix.row_stride};
  const int64_t rows = matrix.row_stride ? matrix.rows : 1;
  const Rows<A> copy = spare_rows<A>(slot, rows, matrix.cols);
  convert(copy.dense(rows, matrix.cols), rows_of(matrix, 0, rows));
  return {copy.data, matrix.row_stride ? copy.stride : 0};
}

// A product with its left operand. The caller sets the right one and the result.
template <class A>
TileProduct<A> product_of(const Dense& left, int64_t cols, int slot) {
  const bool by_column = left.col_stride != 1 && left.row_stride == 1;
  const Rows<A> a = read<A>(by_column ? transposed(left) : left, slot);
  return {left.rows, cols, left.cols, a.data, a.stride, by_column, {}, nullptr, 0};
}

template <class A>
Panels<A> pack(const Dense& right, A* space, int slot) {
  const bool by_column = right.col_stride != 1 && right.row_stride == 1;
  const Rows<A> b = read<A>(by_column ? transposed(right) : right, slot);
  return pack_panels(b.data, by_column ? 1 : b.stride, by_column ? b.stride : 1, right.rows,
                     right.cols, space);
}

// Rows further apart would crowd into few cache sets.
constexpr int64_t kLongestStrideBytes = 512;

// A right operand for one product, which is packed unless it can be read where it lies.
template <class A>
Panels<A> panels_of(const Dense& right, int slot, int spare_slot) {
  const bool is_close = right.row_stride * int64_t{sizeof(A)} <= kLongestStrideBytes;
  if (is_plain<A>(right) && right.cols % kLanes<A> == 0 && is_close) {
    return {reinterpret_cast<A*>(right.data), right.row_stride, kPanelWidth<A>};
  }
  return pack(right, scratch<A>(slot, right.rows * padded<A>(right.cols)), spare_slot);
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
