// A team is the 4 to 32 adjacent lanes of a warp that share one row.
//
// threadIdx.z is the team. Along threadIdx.x its lanes take adjacent packs of the row, so a narrow
// row leaves the rest of the warp to other rows. A row of one or two packs has lanes to spare, and
// these share out the row's sparse entries along threadIdx.y.
#pragma once

#include "cuda/pack.cuh"

namespace fastdiff::cuda {

constexpr int kWarpSize = 32, kSmallestTeam = 4;

// One team for each of `count` rows of `packs` packs, with no fewer than `lanes` along x.
inline Shape teams(int64_t count, int64_t packs, int lanes = kSmallestTeam) {
  while (lanes < lesser(packs, kWarpSize)) lanes *= 2;
  const int size = int(greater(lanes, kSmallestTeam));
  return {ceil_div(count, kThreads / size), dim3(lanes, size / lanes, kThreads / size)};
}

// The same with no idle lanes, for a kernel that sums nothing along x. These teams may span warps.
inline Shape snug_teams(int64_t count, int64_t packs) {
  if (packs < kSmallestTeam) return teams(count, packs, 1);
  const int lanes = int(ceil_div(packs, ceil_div(packs, kWarpSize)));
  return {ceil_div(count, kThreads / lanes), dim3(lanes, 1, kThreads / lanes)};
}

__device__ __forceinline__ int64_t team_index() {
  return int64_t(blockIdx.x) * blockDim.z + threadIdx.z;
}

// Calls visit(column) for each of this lane's packs of a row.
template <class P, class Visit>
__device__ __forceinline__ void for_columns(int64_t width, Visit visit) {
#pragma unroll 1
  for (int64_t c = threadIdx.x * P::kSize; c < width; c += blockDim.x * P::kSize) visit(c);
}

// Teams of one warp go their own ways, so a shuffle names the lanes of one team only.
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

// The whole team must call these, and each of its lanes gets the same bits.
template <class T>
__device__ __forceinline__ T sum_along_x(T value) {
  return butterfly_sum(value, 1, blockDim.x);
}

template <class T>
__device__ __forceinline__ T sum_along_y(T value) {
  return butterfly_sum(value, blockDim.x, blockDim.x * blockDim.y);
}

}  // namespace fastdiff::cuda
