// One pass over a sparse matrix: the inner loop of every sparse kernel.
#pragma once

#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// target = a A source + b u + c v, with absent matrices left out. With `differences`, row i
// gathers source_j - source_i instead of source_j.
struct Product {
  Matrix target, source, u, v;
  double a, b, c;
  bool differences;
  Matrix finished_with[3] = {};  // whose rows `finish` will touch, to be fetched meanwhile
};

// Computes the stored rows from begin to end.
template <class T>
void sweep_rows(const Csr& matrix, const Product& product, int64_t begin, int64_t end);

inline int64_t row_at(const Csr& matrix, int64_t stored) {
  return matrix.order ? matrix.order[stored] : stored;
}

// Calls body(begin, end) on runs of stored rows that are short enough to stay in cache. Tasks are
// equal in entries plus rows, since one hub can hold as many entries as a thousand other rows.
template <class Body>
void parallel_sweep(const Csr& matrix, int64_t width, const Launch& launch, Body body) {
  constexpr int64_t kRunElements = 2048, kTasksPerThread = 32;
  const int64_t run = larger(32, kRunElements / larger(1, width));
  const int64_t cost = matrix.entries + matrix.rows;
  const int64_t count = smaller(launch.threads * kTasksPerThread, ceil_div(cost, 2048));
  const auto first_row = [&](int64_t task) {
    int64_t low = 0;
    for (int64_t high = matrix.rows; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (matrix.offsets[middle] + middle < cost * task / count) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  // The next sweep gathers the rows that other cores wrote, so threads pay later than elsewhere.
  parallel_for(launch, count, cost * (width + 8) / 16, [&](int64_t task) {
    const int64_t end = first_row(task + 1);
    for (int64_t row = first_row(task); row < end; row += run) {
      body(row, smaller(end, row + run));
    }
  });
}

// Sweeps, and calls finish(row) on each row while it is still in cache.
template <class T, class Finish>
void sweep(const Csr& matrix, const Product& product, const Launch& launch, Finish finish) {
  parallel_sweep(matrix, product.target.cols, launch, [&](int64_t begin, int64_t end) {
    sweep_rows<T>(matrix, product, begin, end);
    for (int64_t stored = begin; stored < end; ++stored) finish(row_at(matrix, stored));
  });
}

template <class T>
void sweep(const Csr& matrix, const Product& product, const Launch& launch) {
  sweep<T>(matrix, product, launch, [](int64_t) {});
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
