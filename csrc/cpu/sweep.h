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
void parallel_sweep(const Csr& matrix, int64_t width, const Launch& launch, bool reversed,
                    Body body) {
  constexpr int64_t kRunElements = 2048, kTasksPerThread = 32;
  const int64_t run = larger(32, kRunElements / larger(1, width));
  const int64_t cost = matrix.entries + matrix.rows;
  const int64_t least_cost = launch.threads > 1 ? 2048 : 16384;
  const int64_t count = smaller(launch.threads * kTasksPerThread, ceil_div(cost, least_cost));
  const auto first_row = [&](int64_t task) {
    const int64_t before = cost * task / count;
    return first_where(matrix.rows,
                       [&](int64_t row) { return matrix.offsets[row] + row >= before; });
  };
  // The next sweep gathers the rows that other cores wrote, so threads need more work to pay.
  parallel(launch, count, cost * (width + 8) / 16, [&](Tasks& tasks) {
    for (int64_t task; tasks.take(task, reversed);) {
      const int64_t end = first_row(task + 1);
      for (int64_t row = first_row(task); row < end; row += run) {
        body(row, smaller(end, row + run));
      }
    }
  });
}

// Runs sweeps back and forth, so that each starts on the rows that the last one left in cache.
template <class T>
class Sweeper {
 public:
  explicit Sweeper(const Launch& launch) : launch_(launch) {}

  // Calls finish(row) on each row while it is still in cache.
  template <class Finish>
  void operator()(const Csr& matrix, const Product& product, Finish finish) {
    parallel_sweep(matrix, product.target.cols, launch_, reversed_,
                   [&](int64_t begin, int64_t end) {
                     sweep_rows<T>(matrix, product, begin, end);
                     for (int64_t stored = begin; stored < end; ++stored)
                       finish(row_at(matrix, stored));
                   });
    reversed_ = !reversed_;
  }

  void operator()(const Csr& matrix, const Product& product) {
    (*this)(matrix, product, [](int64_t) {});
  }

 private:
  const Launch& launch_;
  bool reversed_ = false;
};

}  // namespace fastdiff::cpu::FASTDIFF_ISA
