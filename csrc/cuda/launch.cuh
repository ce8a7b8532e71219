// Choosing a kernel's types and launching it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/kernels.h"

namespace fastdiff::cuda {

constexpr int kThreads = 256;

extern __shared__ __align__(16) unsigned char shared_bytes[];

// The block's shared memory, whose size is given at the launch.
template <class T>
__device__ __forceinline__ T* shared() {
  return reinterpret_cast<T*>(shared_bytes);
}

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
__host__ __device__ constexpr int64_t greater(int64_t a, int64_t b) { return a < b ? b : a; }

inline void check(cudaError_t error, const char* action) {
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA ") + action + ": " + cudaGetErrorString(error));
  }
}

inline int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "device query");
  return value;
}

// More than 48 KiB takes asking, on each device.
template <class Kernel>
void allow_shared_memory(Kernel* kernel, size_t bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(bytes)),
        "shared memory limit");
}

struct Shape {
  int64_t blocks;
  dim3 threads = kThreads;
  size_t shared_bytes = 0;
};

struct Place {
  int64_t row, column;
};

// This thread's place in an array of `width` columns. Its row may lie past the end.
__device__ __forceinline__ Place own_place(int width) {
  const int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  return {thread / width, thread % width};
}

inline Shape threads_for(int64_t rows, int64_t width) { return {ceil_div(rows * width, kThreads)}; }

template <class... Parameters, class... Arguments>
void enqueue(const char* name, void (*kernel)(Parameters...), const Shape& shape,
             const Launch& launch, const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  if (shape.blocks > INT32_MAX) throw std::length_error(std::string(name) + ": too many blocks");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(shape.blocks));
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = static_cast<cudaStream_t>(launch.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

// Makes a device current for as long as it lives.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "device query");
    if (previous_ != device_) check(cudaSetDevice(device_), "device selection");
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_, previous_ = 0;
};

// Selects the device and calls body(T()) with the storage type.
template <class Body>
void with_type(const Launch& launch, Body body) {
  const DeviceGuard guard(launch.device);
  switch (launch.dtype) {
    case DType::kFloat32:
      return body(float());
    case DType::kFloat64:
      return body(double());
    case DType::kBFloat16:
      return body(__nv_bfloat16());
    case DType::kFloat16:
      return body(__half());
  }
}

// The same with the accumulator type.
template <class Body>
void with_accumulator(const Launch& launch, Body body) {
  const DeviceGuard guard(launch.device);
  launch.dtype == DType::kFloat64 ? body(double()) : body(float());
}

}  // namespace fastdiff::cuda
