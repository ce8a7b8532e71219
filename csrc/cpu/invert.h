// The inverse of a small matrix.
#pragma once

#include <cmath>

#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

inline void exchange(double& a, double& b) {
  const double kept = a;
  a = b;
  b = kept;
}

// In place, as BlockInverseArgs describes.
inline void invert(double* block, int64_t n, int32_t* pivots) {
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::fabs(block[i * n + k]) > std::fabs(block[pivot * n + k])) pivot = i;
    }
    pivots[k] = int32_t(pivot);
    double* row = block + k * n;
    for (int64_t j = 0; pivot != k && j < n; ++j) exchange(row[j], block[pivot * n + j]);
    const double inverse = 1 / row[k];
    assign(row, n, [inverse](auto entry) { return inverse * entry; }, row);
    for (int64_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const double factor = block[i * n + k];
      add_scaled(block + i * n, -factor, row, n);
      block[i * n + k] = -factor * inverse;
    }
    row[k] = inverse;
  }
  // Exchanging rows of a matrix exchanges columns of its inverse.
  for (int64_t k = n - 1; k >= 0; --k) {
    for (int64_t i = 0; pivots[k] != k && i < n; ++i) {
      exchange(block[i * n + k], block[i * n + pivots[k]]);
    }
  }
}

// The same, which returns the largest row sum of the inverse's sizes, or 0 unless the block was
// finite.
inline double invert_and_measure(double* block, int64_t n) {
  const bool finite = sum_of<double>(n * n, [](auto entry) { return entry - entry; }, block) == 0;
  invert(block, n, scratch<int32_t>(3, n));
  double largest = 0;
  for (int64_t i = 0; finite && i < n; ++i) {
    const double sum = l1_norm(block + i * n, n);
    if (sum > largest || sum != sum) largest = sum;
  }
  return largest;
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
