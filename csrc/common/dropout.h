// A counter-based dropout mask: the same entries fall on every back end and thread count.
#pragma once

#include <cstdint>

#include "common/host_device.h"

namespace fastdiff {

FASTDIFF_HOST_DEVICE static inline uint64_t dropout_row_key(int64_t seed, int64_t row) {
  uint64_t key = uint64_t(seed) + uint64_t(row) * 0x9e3779b97f4a7c15ull;  // SplitMix64
  key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9ull;
  key = (key ^ (key >> 27)) * 0x94d049bb133111ebull;
  return key ^ (key >> 31);
}

FASTDIFF_HOST_DEVICE static inline uint32_t dropout_threshold(double rate) {
  return uint32_t(rate * 4294967296.0);
}

// 32-bit arithmetic, so that a row's columns vectorize.
FASTDIFF_HOST_DEVICE static inline bool dropout_keeps(uint64_t row_key, uint32_t column,
                                                      uint32_t threshold) {
  uint32_t bits = uint32_t(row_key) + column * 0x9e3779b9u;
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bu + uint32_t(row_key >> 32);
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
  return (bits ^ (bits >> 16)) >= threshold;
}

}  // namespace fastdiff
