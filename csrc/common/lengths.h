// What every form of attention does with a row's length, and with a sum that may be only rounding.
#pragma once

#include <cfloat>

#include "common/args.h"
#include "common/host_device.h"

namespace fastdiff {

// r = 1 / max(norm, kTinyNorm)
template <class A>
FASTDIFF_HOST_DEVICE static inline A inverse_length(A norm) {
  return 1 / (norm <= A(kTinyNorm) ? A(kTinyNorm) : norm);
}

// The c for which a row x gets the gradient c x, given the gradient of log r.
template <class A>
FASTDIFF_HOST_DEVICE static inline A length_slope(A norm, A grad_log) {
  const A inverse = norm <= A(kTinyNorm) ? 0 : 1 / norm;
  return -grad_log * inverse * inverse;
}

// Whether a row attends uniformly: its sum of n terms 1 + cos is noise, or its node is alone.
template <class A>
FASTDIFF_HOST_DEVICE static inline bool is_uniform(A sum, A n) {
  constexpr A kEpsilon = sizeof(A) == 4 ? FLT_EPSILON : DBL_EPSILON;
  constexpr A kLargest = sizeof(A) == 4 ? FLT_MAX : DBL_MAX;
  return sum <= (n == 1 ? kLargest : n * (kNoiseRoundings * kEpsilon));
}

}  // namespace fastdiff
