// Products of float32 on the tensor cores, to float32's accuracy.
//
// A value, scaled by a power of two into float16's range, is high + low / 2^11. Of the four
// products of two such sums, that of the lows is under float32's rounding. A value keeps its digits
// down to 2^-28 of the largest that shares its scaling.
#pragma once

#include "cuda/ptx.cuh"
#include "cuda/steps.cuh"

namespace fastdiff::cuda {

constexpr float kLowGain = 2048;

// `up` takes the largest value to between 2^14 and 2^15, and `down` takes it back.
struct Scaling {
  float up, down;
};

// For the values whose largest size is spread over this many adjacent lanes.
template <int kLanes>
__device__ __forceinline__ Scaling scaling_for(float largest) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(0xffffffffu, largest, step));
  }
  const uint32_t found = __float_as_uint(largest) >> 23, exponent = found < 15 ? 15 : found;
  return {__uint_as_float((268 - exponent) << 23), __uint_as_float((exponent - 14) << 23)};
}

__device__ __forceinline__ float largest_of(float largest, const Quad& values) {
#pragma unroll
  for (int i = 0; i < 4; ++i) largest = fmaxf(largest, fabsf(values[i]));
  return largest;
}

// A lane's four of the sixteen terms of a sum.
struct alignas(16) Halves {
  uint32_t high[2], low[2];
};

__device__ __forceinline__ Halves split(const Quad& values, float up) {
  const auto bits = [](__half2 pair) { return *reinterpret_cast<const uint32_t*>(&pair); };
  Halves halves;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float a = up * values[2 * i], b = up * values[2 * i + 1];
    const __half2 high = __floats2half2_rn(a, b);
    halves.high[i] = bits(high);
    halves.low[i] = bits(
        __floats2half2_rn(kLowGain * (a - __low2float(high)), kLowGain * (b - __high2float(high))));
  }
  return halves;
}

// The same for two rows of the left matrix, in the order that warp_multiply takes.
struct alignas(16) Words {
  uint32_t values[4];
};

struct Rows {
  Words high, low;
};

__device__ __forceinline__ Rows rows_of(const Halves& upper, const Halves& lower) {
  return {{{upper.high[0], lower.high[0], upper.high[1], lower.high[1]}},
          {{upper.low[0], lower.low[0], upper.low[1], lower.low[1]}}};
}

// A lane's entries of a 16 x 8 product, laid out as in warp_multiply.
class Fragment {
 public:
  __device__ __forceinline__ Fragment() {}

  __device__ __forceinline__ Fragment(const Rows& a, const Halves& b) {
    warp_multiply(high_, a.high.values, b.high);
    add_low(a, b);
  }

  // The tensor cores round their sums towards zero, so the long sum of the highs is not theirs.
  __device__ __forceinline__ void add(const Rows& a, const Halves& b) {
    float high[4] = {};
    warp_multiply(high, a.high.values, b.high);
    add_low(a, b);
#pragma unroll
    for (int i = 0; i < 4; ++i) high_[i] += high[i];
  }

  __device__ __forceinline__ float operator()(int row, int column) const {
    return high_[2 * row + column] + low_[2 * row + column] * (1 / kLowGain);
  }

 private:
  __device__ __forceinline__ void add_low(const Rows& a, const Halves& b) {
    warp_multiply(low_, a.low.values, b.high);
    warp_multiply(low_, a.high.values, b.low);
  }

  float high_[4] = {}, low_[4] = {};
};

// Calls body with the width that the kernels pad rows to, as a constant.
template <class Body>
void with_padded_width(int width, Body body) {
  if (width <= 32) return body(std::integral_constant<int, 32>());
  if (width <= 64) return body(std::integral_constant<int, 64>());
  body(std::integral_constant<int, kWidestOnTensorCores>());
}

}  // namespace fastdiff::cuda
