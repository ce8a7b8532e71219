// Dense products of tiles that fit in cache: the inner loop of every dense kernel.
#pragma once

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
struct NextRows {
  Matrix matrices[3];  // in bytes
  int64_t begin, end;
};

constexpr int kMostExtras = 2;

// What turns the rows of a into [scale a, extra], without copying them.
template <class A>
struct RowTerms {
  const A* scale;  // may be null
  const A* extra;  // [rows, kMostExtras]
  int64_t extras;  // how many of its columns count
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
  int64_t symmetric_rows = 0;  // the caller mirrors these, so row i may skip the columns before i
  RowTerms<A> terms = {};
  bool triangular = false;  // whether b is zero above its diagonal
};

template <class A>
void multiply(const TileProduct<A>& product, const NextRows& next = {});

// Copies a depth x cols matrix into column panels of depth x kPanelWidth. Zeros fill a row's last
// vector.
template <class A>
Panels<A> pack_panels(const A* source, int64_t row_stride, int64_t col_stride, int64_t depth,
                      int64_t cols, A* panels);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
