// Dense products of tiles that fit in cache: the inner loop of every dense kernel.
#pragma once

#include "cpu/factor.h"
#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// A register tile is kTileRows x kTileVectors vectors, leaving registers for its operands.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters / 8;
template <class A>
constexpr int64_t kPanelWidth = kTileVectors * kLanes<A>;

// A row length that holds whole panels, and is an odd number of cache lines so that the rows of a
// tile fall into different cache sets.
template <class A>
constexpr int64_t padded(int64_t cols) {
  constexpr int64_t kLine = kCacheLine / sizeof(A);
  return (ceil_div(round_up(cols, kPanelWidth<A>), kLine) | 1) * kLine;
}

// The rows that the next tile will read or write. They are fetched a few at a time during this
// tile's arithmetic, which would otherwise alternate with waiting for memory.
struct Upcoming {
  Matrix matrices[3];
  int64_t begin, end;
};

// What turns the rows of a into those of a Factor, [scale a, extra], without copying them.
template <class A>
struct RowTerms {
  const A* scale;  // may be null
  const A* extra;
  int64_t extras, extra_stride;
};

// A right operand: element (p, j) is in panel j / kPanelWidth, at row p of that panel.
template <class A>
struct Panels {
  const A* start;
  int64_t row_stride, panel_stride;
};

// c (+)= a b. Element (i, p) of a is a[i * a_stride + p], or a[p * a_stride + i] if transposed, and
// b has depth + terms.extras rows. The rows of b and c must have room for whole vectors.
template <class A>
struct TileProduct {
  int64_t rows, cols, depth;
  const A* a;
  int64_t a_stride;
  bool transposed;
  Panels<A> b;
  A* c;
  int64_t c_stride;
  bool accumulate = false;
  // The caller mirrors the first `rows` rows, so row i may skip the columns before i + diagonal.
  struct {
    int64_t rows, diagonal;
  } symmetric = {};
  RowTerms<A> terms = {};
  bool triangular = false;  // whether b is zero above its diagonal
};

template <class T>
void multiply(const TileProduct<Acc<T>>& product, const Upcoming& upcoming = {});

// Copies a depth x cols matrix into column panels of depth x kPanelWidth. Zeros fill a row's last
// vector.
template <class T>
Panels<Acc<T>> pack_panels(const T* source, int64_t row_stride, int64_t col_stride, int64_t depth,
                           int64_t cols, Acc<T>* panels);

// Rows further apart would crowd into few cache sets.
constexpr int64_t kLongestStrideBytes = 512;

// The rows from begin to end as a right operand, packed into `spare` unless they can be read as
// they are.
template <class T>
Panels<Acc<T>> panels_of(const Matrix& matrix, int64_t begin, int64_t end, Acc<T>* spare) {
  if constexpr (!kNarrow<T>) {
    if (matrix.cols % kLanes<T> == 0 && matrix.stride * int64_t{sizeof(T)} <= kLongestStrideBytes) {
      return {row_of<T>(matrix, begin), matrix.stride, kPanelWidth<T>};
    }
  }
  return pack_panels(row_of<T>(matrix, begin), matrix.stride, 1, end - begin, matrix.cols, spare);
}

// target (+)= source
template <class T, class U>
inline void write_row(T* target, const U* source, int64_t size, bool accumulate) {
  if (accumulate) return add_scaled(target, 1, source, size);
  assign(target, size, [](auto value) { return value; }, source);
}

// Makes rows of `matrix`, from `begin` on, the left operand. Narrow ones are widened in scratch 3.
template <class T>
void read_rows(TileProduct<Acc<T>>& product, const Matrix& matrix, int64_t begin) {
  if constexpr (kNarrow<T>) {
    product.a_stride = padded<Acc<T>>(matrix.cols);
    Acc<T>* wide = scratch<Acc<T>>(3, product.rows * product.a_stride);
    for (int64_t i = 0; i < product.rows; ++i) {
      write_row(wide + i * product.a_stride, row_of<T>(matrix, begin + i), matrix.cols, false);
    }
    product.a = wide;
  } else {
    product.a = row_of<T>(matrix, begin);
    product.a_stride = matrix.stride;
  }
}

// Runs a product whose c is scratch memory, for out (+)= a b on the rows from `begin` on.
template <class T>
void multiply_into(TileProduct<Acc<T>> product, const Matrix& out, int64_t begin, bool accumulate,
                   const Upcoming& upcoming = {}) {
  if constexpr (!kNarrow<T>) {
    if (out.cols % kLanes<T> == 0) {
      product.c = row_of<T>(out, begin);
      product.c_stride = out.stride;
      product.accumulate = accumulate;
      return multiply<T>(product, upcoming);
    }
  }
  multiply<T>(product, upcoming);
  for (int64_t i = 0; i < product.rows; ++i) {
    write_row(row_of<T>(out, begin + i), product.c + i * product.c_stride, out.cols, accumulate);
  }
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
