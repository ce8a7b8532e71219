// The rows of a Factor, which is never written out whole.
#pragma once

#include "cpu/simd.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

inline Factor plain(const Matrix& matrix) { return {matrix, nullptr, nullptr, 0}; }

inline int64_t width_of(const Factor& factor) { return factor.base.cols + factor.extras; }

template <class T>
inline Acc<T> scale_of(const Factor& factor, int64_t row) {
  return factor.scale ? static_cast<const Acc<T>*>(factor.scale)[row] : 1;
}

template <class T>
inline const Acc<T>* extras_of(const Factor& factor, int64_t row) {
  return static_cast<const Acc<T>*>(factor.extra) + row * factor.extras;
}

// Writes out the rows from begin to end, in the columns from first to stop.
template <class T>
void pack_factor(const Factor& factor, int64_t begin, int64_t end, int64_t first, int64_t stop,
                 Acc<T>* tile, int64_t stride) {
  const int64_t cols = factor.base.cols, base_stop = smaller(stop, cols);
  for (int64_t row = begin; row < end; ++row) {
    Acc<T>* target = tile + (row - begin) * stride;
    if (first < base_stop) {
      const auto scaled = [scale = scale_of<T>(factor, row)](auto base) { return scale * base; };
      assign(target, base_stop - first, scaled, row_of<T>(factor.base, row) + first);
    }
    for (int64_t i = larger(first, cols); i < stop; ++i) {
      target[i - first] = extras_of<T>(factor, row)[i - cols];
    }
  }
}

template <class T>
inline Acc<T> row_times(const Factor& factor, int64_t row, const Acc<T>* column) {
  const int64_t cols = factor.base.cols;
  Acc<T> sum = scale_of<T>(factor, row) * dot(row_of<T>(factor.base, row), column, cols);
  for (int64_t e = 0; e < factor.extras; ++e)
    sum += extras_of<T>(factor, row)[e] * column[cols + e];
  return sum;
}

// sums = the sum of weight(row) times the row, from begin to end.
template <class T, class Weight>
void sum_rows(const Factor& factor, int64_t begin, int64_t end, Weight weight, Acc<T>* sums) {
  const int64_t cols = factor.base.cols;
  std::memset(sums, 0, width_of(factor) * sizeof *sums);
  for (int64_t row = begin; row < end; ++row) {
    const Acc<T> z = weight(row);
    add_scaled(sums, z * scale_of<T>(factor, row), row_of<T>(factor.base, row), cols);
    for (int64_t e = 0; e < factor.extras; ++e) sums[cols + e] += z * extras_of<T>(factor, row)[e];
  }
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
