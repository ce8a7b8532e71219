// CUDA's float16, without arithmetic: kernels compute in float32.
#pragma once

struct __half {
  _Float16 value;
};

inline float __half2float(__half x) { return float(x.value); }
inline __half __float2half_rn(float x) { return {_Float16(x)}; }

struct alignas(4) __half2 {
  _Float16 low, high;
};

inline float __low2float(__half2 x) { return float(x.low); }
inline float __high2float(__half2 x) { return float(x.high); }
inline __half2 __floats2half2_rn(float low, float high) { return {_Float16(low), _Float16(high)}; }
