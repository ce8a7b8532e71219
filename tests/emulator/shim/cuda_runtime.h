// Stands in for CUDA's header, so that the .cu sources compile unchanged as host C++.
//
// It offers only what those sources may use. A call that allocates, copies or synchronizes, a
// floating-point atomic, or a static __shared__ array does not compile.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ __attribute__((weak))  // an error on anything but an extern declaration

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorLaunchFailure,
};
enum cudaDeviceAttr {
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrSingleToDoublePrecisionPerfRatio,
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {
  int ptxVersion;
};
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

// All memory is on this device and all work belongs on this stream. Neither is the default, so a
// launch that ignores what it was given fails.
constexpr int kDevice = 1;
constexpr uintptr_t kStream = 0x5eed;

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::function<void()>& thread);
int architecture();
cudaError_t allow_shared_bytes(const void* kernel, int bytes);
void barrier(int line);
uint64_t shuffle_xor(unsigned mask, uint64_t bits, int lane_mask);

// Once a whole warp has called it, calls combine(each lane's operands), one time for all.
void with_whole_warp(void* operands, void (*combine)(void* const*));

// The target is poisoned at once, and gets its value when the thread awaits its copies.
void start_copy(void* target, const void* source, size_t bytes);
void await_copies();

}  // namespace emulator

cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
const char* cudaGetErrorString(cudaError_t error);

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int value) {
  return emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), value);
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  attributes->ptxVersion = emulator::architecture();
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  const std::tuple<Parameters...> copies(arguments...);
  static_assert(sizeof(copies) <= 4096, "a kernel's parameters are limited to 4 KiB");
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel),
                          [&] { std::apply(kernel, copies); });
}

inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(line); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulator::shuffle_xor(mask, bits, lane_mask);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

inline void __syncwarp() { emulator::shuffle_xor(0xffffffff, 0, 0); }
