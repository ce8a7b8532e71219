// Small graphs as dense blocks.
#include "cuda/tile.cuh"

namespace fastdiff::cuda {
namespace {

template <class Scalar>
struct Block {
  Scalar* values;
  int64_t first, size;  // of its nodes

  __device__ __forceinline__ Block(const Blocks& blocks, int64_t graph)
      : values(static_cast<Scalar*>(blocks.values) + blocks.offsets[graph]),
        first(blocks.segments.ptr[graph]),
        size(blocks.segments.ptr[graph + 1] - first) {}

  __device__ __forceinline__ Scalar& operator()(int64_t u, int64_t v) const {
    return values[u * size + v];
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads) outer_kernel(BlockOuterArgs args) {
  using Scalar = Accumulator<T>;
  const TileIndex index = tile_index(args.blocks.largest, args.blocks.largest);
  const Block<Scalar> block(args.blocks, index.result);
  if (index.row >= block.size || index.column >= block.size) return;
  const auto rows_of = [&](const Matrix& matrix, int64_t first) {
    return operand(block.size - first, true, [=](int64_t i, int64_t k) {
      return widen(at<T>(matrix, block.first + first + i, k));
    });
  };
  const Tile<Scalar> tile(args.left.cols, rows_of(args.left, index.row),
                          rows_of(args.right, index.column));
  tile.for_each([&](int slot, int j, Scalar value) {
    put(block(index.row + tile.row(slot), index.column + j), value, args.accumulate);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) product_kernel(BlockProductArgs args) {
  using Scalar = Accumulator<T>;
  const TileIndex index = tile_index(args.blocks.largest, args.x.cols);
  const Block<Scalar> block(args.blocks, index.result);
  if (index.row >= block.size) return;
  const auto left = operand(block.size - index.row, !args.transpose, [&](int64_t i, int64_t k) {
    return args.transpose ? block(k, index.row + i) : block(index.row + i, k);
  });
  const auto right = operand(args.x.cols - index.column, false, [&](int64_t j, int64_t k) {
    return widen(at<T>(args.x, block.first + k, index.column + j));
  });
  const Tile<Scalar> tile(block.size, left, right);
  tile.for_each([&](int slot, int j, Scalar value) {
    put(at<T>(args.out, block.first + index.row + tile.row(slot), index.column + j), value,
        args.accumulate);
  });
}

// The row from `step` on with the largest entry in that column, in every lane of a warp.
__device__ __forceinline__ int find_pivot(const Block<double>& a, int step) {
  int best = step;
  double largest = -1;
  for (int row = step + threadIdx.x; row < a.size; row += kWarpSize) {
    const double size = fabs(a(row, step));
    if (size > largest) largest = size, best = row;
  }
  for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
    const double size = __shfl_xor_sync(0xffffffffu, largest, lanes);
    const int row = __shfl_xor_sync(0xffffffffu, best, lanes);
    if (size > largest || (size == largest && row < best)) largest = size, best = row;
  }
  return best;
}

// Warps take rows and their lanes take columns.
template <class Visit>
__device__ __forceinline__ void for_entries(int size, Visit visit) {
  for (int row = threadIdx.y; row < size; row += blockDim.y) {
    for (int column = threadIdx.x; column < size; column += kWarpSize) visit(row, column);
  }
}

constexpr int kInverseThreads = 1024;

// A thread block inverts one graph's block: in shared memory if it has at most `staged` entries.
__global__ void __launch_bounds__(kInverseThreads)
    inverse_kernel(BlockInverseArgs args, int64_t staged) {
  const Block<double> stored(args.blocks, blockIdx.x);
  if (stored.size > args.blocks.largest) return;
  const int n = int(stored.size);
  const int thread = threadIdx.y * kWarpSize + threadIdx.x, threads = blockDim.y * kWarpSize;
  int32_t* pivots = args.pivots + stored.first;
  double& divisor = *shared<double>();
  Block<double> a = stored;
  if (stored.size * stored.size <= staged) {
    a.values = shared<double>() + 1;
    for_entries(n, [&](int row, int column) { a(row, column) = stored(row, column); });
  }
  __syncthreads();
  for (int step = 0; step < n; ++step) {
    if (threadIdx.y == 0) {
      const int pivot = find_pivot(a, step);
      if (threadIdx.x == 0) {
        // An infinite pivot would otherwise leave only zeros behind.
        divisor = isinf(a(pivot, step)) ? 0 : a(pivot, step);
        pivots[step] = pivot;
      }
    }
    __syncthreads();
    for (int column = thread; column < n; column += threads) {
      const double value = column == step ? 1 : a(pivots[step], column);
      a(pivots[step], column) = a(step, column);
      a(step, column) = value / divisor;
    }
    __syncthreads();
    for_entries(n, [&](int row, int column) {
      if (row != step && column != step) a(row, column) -= a(row, step) * a(step, column);
    });
    __syncthreads();
    for (int row = thread; row < n; row += threads) {
      if (row != step) a(row, step) *= -a(step, step);
    }
    __syncthreads();
  }
  // Rows swapped in the matrix are columns swapped in its inverse.
  for (int row = thread; row < n; row += threads) {
    for (int step = n - 1; step >= 0; --step) {
      const double value = a(row, step);
      a(row, step) = a(row, pivots[step]);
      a(row, pivots[step]) = value;
    }
  }
  __syncthreads();
  if (a.values != stored.values) {
    for_entries(n, [&](int row, int column) { stored(row, column) = a(row, column); });
  }
}

}  // namespace

void run(const BlockOuterArgs& args, const Launch& launch) {
  const int64_t tiles = tile_count(args.blocks.largest, args.blocks.largest);
  with_type(launch, [&](auto zero) {
    using T = decltype(zero);
    enqueue("block outer product", outer_kernel<T>,
            Tile<Accumulator<T>>::shape(args.blocks.segments.count * tiles), launch, args);
  });
}

void run(const BlockProductArgs& args, const Launch& launch) {
  const int64_t tiles = tile_count(args.blocks.largest, args.x.cols);
  with_type(launch, [&](auto zero) {
    using T = decltype(zero);
    enqueue("block product", product_kernel<T>,
            Tile<Accumulator<T>>::shape(args.blocks.segments.count * tiles), launch, args);
  });
}

void run(const BlockInverseArgs& args, const Launch& launch) {
  const int64_t largest = args.blocks.largest;
  if (largest == 0) return;
  const DeviceGuard guard(launch.device);
  const int limit = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, launch.device);
  allow_shared_memory(inverse_kernel, limit);
  const int64_t staged = lesser(largest * largest, limit / sizeof(double) - 1);
  const int warps = int(lesser(ceil_div(largest, 4), kInverseThreads / kWarpSize));
  enqueue("block inverse", inverse_kernel,
          {args.blocks.segments.count, dim3(kWarpSize, warps), (staged + 1) * sizeof(double)},
          launch, args, staged);
}

}  // namespace fastdiff::cuda
