// A thread group is the 4 to 32 adjacent lanes of a warp that share one row.
//
// threadIdx.z is the group. Along threadIdx.x its lanes take adjacent packs of the row, so a narrow
// row leaves the rest of the warp to other rows. A row of one or two packs has lanes to spare, and
// these share out the row's sparse entries along threadIdx.y.
#pragma once

#include "cuda/pack.cuh"

namespace fastdiff::cuda {

constexpr int kWarpSize = 32, kSmallestGroup = 4;

// One group for each of `count` rows of `packs` packs, with no fewer than `lanes` along x.
inline Shape thread_groups(int64_t count, int64_t packs, int lanes = kSmallestGroup) {
  while (lanes < lesser(packs, kWarpSize)) lanes *= 2;
  const int size = int(greater(lanes, kSmallestGroup));
  return {ceil_div(count, kThreads / size), dim3(lanes, size / lanes, kThreads / size)};
}

// The same with no idle lanes, for a kernel that sums nothing along x. These groups may span warps.
inline Shape exact_thread_groups(int64_t count, int64_t packs) {
  if (packs < kSmallestGroup) return thread_groups(count, packs, 1);
  const int lanes = int(ceil_div(packs, ceil_div(packs, kWarpSize)));
  return {ceil_div(count, kThreads / lanes), dim3(lanes, 1, kThreads / lanes)};
}

__device__ __forceinline__ int64_t group_index() {
  return int64_t(blockIdx.x) * blockDim.z + threadIdx.z;
}

// Calls visit(column) for each of this lane's packs of a row.
template <class P, class Visit>
__device__ __forceinline__ void for_columns(int64_t width, Visit visit) {
#pragma unroll 1
  for (int64_t c = threadIdx.x * P::kSize; c < width; c += blockDim.x * P::kSize) visit(c);
}

// The groups of one warp diverge, so a shuffle names the lanes of one group only.
template <class T>
__device__ __forceinline__ T butterfly_sum(T value, unsigned first_step, unsigned end_step) {
  const unsigned size = blockDim.x * blockDim.y;
  const unsigned mask = 0xffffffffu >> (kWarpSize - size) << (threadIdx.z * size % kWarpSize);
#pragma unroll 1
  for (unsigned step = first_step; step < end_step; step *= 2) {
    value += __shfl_xor_sync(mask, value, step);
  }
  return value;
}

// The whole group must call these, and each of its lanes gets the same sum.
template <class T>
__device__ __forceinline__ T sum_along_x(T value) {
  return butterfly_sum(value, 1, blockDim.x);
}

template <class T>
__device__ __forceinline__ T sum_along_y(T value) {
  return butterfly_sum(value, blockDim.x, blockDim.x * blockDim.y);
}

}  // namespace fastdiff::cuda
