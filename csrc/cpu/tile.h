// Dense products of tiles that fit in cache: the inner loop of every dense kernel.
#pragma once

#include "cpu/simd.h"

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

// c (+)= a b. Element (i, p) of a is a[i * a_stride + p], or a[p * a_stride + i] if transposed. The
// right operand comes from pack_panels, with depth + terms.extras rows. The rows of c must have
// room for whole vectors.
template <class A>
struct TileProduct {
  int64_t rows, cols, depth;
  const A* a;
  int64_t a_stride;
  bool transposed;
  const A* b;
  A* c;
  int64_t c_stride;
  bool accumulate = false;
  // The caller will mirror the first symmetric_rows rows, so their lower triangle may be skipped.
  int64_t symmetric_rows = 0;
  RowTerms<A> terms = {};
  bool triangular = false;  // whether b is zero above its diagonal
};

template <class T>
void multiply(const TileProduct<Acc<T>>& product, const Upcoming& upcoming = {});

// Copies a depth x cols matrix into column panels of depth x kPanelWidth, padded with zeros.
template <class T>
void pack_panels(const T* source, int64_t row_stride, int64_t col_stride, int64_t depth,
                 int64_t cols, Acc<T>* panels);

// target (+)= source
template <class T, class U>
inline void write_row(T* target, const U* source, int64_t size, bool accumulate) {
  if (accumulate) return add_scaled(target, 1, source, size);
  assign(target, size, [](auto value) { return value; }, source);
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
