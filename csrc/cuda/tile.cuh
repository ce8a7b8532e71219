// A 64 x 64 tile of a matrix product, on any device and for operands that need not be stored.
#pragma once

#include "cuda/thread_group.cuh"

namespace fastdiff::cuda {

constexpr int kTile = 64, kTileDepth = 16, kTileLanes = 16, kPerLane = kTile / kTileLanes;

// Of each slice of an operand, a thread fetches four terms from `k` on, for row or column `i`.
struct Fetch {
  int i, k;

  // Adjacent threads take adjacent terms if `along_depth`, whichever are adjacent in memory.
  __device__ __forceinline__ static Fetch own(bool along_depth) {
    const int thread = threadIdx.z * kTileLanes + threadIdx.x;
    return along_depth ? Fetch{thread / 4, thread % 4 * 4}
                       : Fetch{thread % kTile, thread / kTile * 4};
  }
};

// Thread group z holds rows 4 z to 4 z + 3, and its lane x holds their columns 4 x to 4 x + 3.
template <class Scalar>
class Tile {
  using Quad = Pack<Scalar, kPerLane>;

  struct Memory {
    Quad left[kTileDepth][kTileLanes + 1], right[kTileDepth][kTileLanes + 1];  // padded for banks
  };

 public:
  Quad sums[kPerLane] = {};

  // Its shared memory may be followed by a kernel's own.
  static constexpr size_t kBytes = sizeof(Memory);

  static Shape shape(int64_t blocks, size_t own_bytes = 0) {
    return {blocks, dim3(kTileLanes, 1, kTileLanes), kBytes + own_bytes};
  }

  __device__ __forceinline__ static int row() { return threadIdx.z * kPerLane; }
  __device__ __forceinline__ static int column() { return threadIdx.x * kPerLane; }

  // The whole block must take part. left(k) and right(k) start to load this thread's four terms
  // from k on, and return a function that gives them, or zeros beyond `depth`.
  template <class Left, class Right>
  __device__ __forceinline__ Tile(int rows, int columns, int depth, Fetch l, Left left, Fetch r,
                                  Right right) {
    Memory& memory = *shared<Memory>();
#pragma unroll 1
    for (int next = 0;; next += kTileDepth) {
      // The next slice travels from global memory while the one before it is multiplied.
      const auto on_left = left(next + l.k);
      const auto on_right = right(next + r.k);
      if (next > 0 && row() < rows && column() < columns) multiply(memory);
      if (next >= depth) break;
      const Quad lefts = on_left(), rights = on_right();
      __syncthreads();
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        memory.left[l.k + n][l.i / kPerLane][l.i % kPerLane] = lefts[n];
        memory.right[r.k + n][r.i / kPerLane][r.i % kPerLane] = rights[n];
      }
      __syncthreads();
    }
  }

 private:
  // A slice is summed on its own, so that rounding errors grow with the number of slices only.
  __device__ __forceinline__ void multiply(const Memory& memory) {
    Quad slice[kPerLane] = {};
#pragma unroll 4
    for (int k = 0; k < kTileDepth; ++k) {
      const Quad left = memory.left[k][threadIdx.z], right = memory.right[k][threadIdx.x];
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) slice[i].add(left[i], right);
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sums[i].add(1, slice[i]);
  }
};

}  // namespace fastdiff::cuda
