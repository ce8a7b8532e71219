// Products of small matrices, in double.
#include "cuda/layer/queue.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kSide = 16, kSlices = ceil_div(kWidestLayer + 2, kSide);

using Panel = double[kSlices * kSide][kSide + 1];  // padded for banks

// panel[k][i] = matrix(first + i, k). All loads are issued before the first is needed.
template <class T>
__device__ __forceinline__ void stage_as(Panel& panel, const Small& matrix, int h, int term,
                                         int first) {
  const bool along_depth = matrix.col_stride == 1;
  const int i = along_depth ? threadIdx.y : threadIdx.x;
  const int k = along_depth ? threadIdx.x : threadIdx.y;
  T values[kSlices];
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    const bool inside = first + i < matrix.rows && slice * kSide + k < matrix.cols;
    values[slice] = inside ? matrix.at<T>(h, term, first + i, slice * kSide + k) : 0;
  }
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) panel[slice * kSide + k][i] = values[slice];
}

__device__ __forceinline__ void stage(Panel& panel, const Small& matrix, int h, int term,
                                      int first) {
  if (matrix.is_double) return stage_as<double>(panel, matrix, h, term, first);
  stage_as<float>(panel, matrix, h, term, first);
}

// This thread's entry of the tile that starts at (row, column).
__device__ __forceinline__ double evaluate(const Product& product, int h, int row, int column) {
  Panel &left = shared<Panel>()[0], &right = shared<Panel>()[1];
  double sum = 0;
  if (!product.left.data) return 0;
  if (!product.right.data) {
    const int i = row + threadIdx.y, j = column + threadIdx.x;
    if (i >= product.left.rows || j >= product.left.cols) return 0;
    const auto total = [&](auto zero) {
#pragma unroll 16
      for (int term = 0; term < product.terms; ++term)
        sum += product.left.at<decltype(zero)>(h, term, i, j);
    };
    product.left.is_double ? total(double()) : total(float());
    return product.weight * sum;
  }
  for (int term = 0; term < product.terms; ++term) {
    __syncthreads();
    stage(left, product.left, h, term, row);
    stage(right, product.right.turned(), h, term, column);
    __syncthreads();
    const int depth = int(lesser(product.left.cols, product.right.rows));
#pragma unroll 8
    for (int k = 0; k < depth; ++k) sum += left[k][threadIdx.y] * right[k][threadIdx.x];
  }
  return product.weight * sum;
}

__global__ void __launch_bounds__(kThreads)
    equations_kernel(const __grid_constant__ Jobs<Equation> jobs, int tiles) {
  const int row = blockIdx.x / tiles % tiles * kSide, column = blockIdx.x % tiles * kSide;
  const int job = blockIdx.x / tiles / tiles, h = job / jobs.count;
  const Equation& equation = jobs.list[job % jobs.count];
  const Small& out = equation.out;
  if (row >= out.rows || column >= out.cols || (h > 0 && out.head_stride == 0)) return;
  double sum = evaluate(equation.first, h, row, column);
  sum += evaluate(equation.second, h, row, column);
  const int i = row + threadIdx.y, j = column + threadIdx.x;
  if (i >= out.rows || j >= out.cols) return;
  if (i + 1 == out.rows && j + 1 == out.cols) sum += equation.corner;
  if (i == j) sum += equation.diagonal;
  if (out.is_double) {
    out.at<double>(h, 0, i, j) = sum;
  } else {
    out.at<float>(h, 0, i, j) = float(sum);
  }
}

}  // namespace

void Queue::solve(const std::vector<Equation>& equations) const {
  const int tiles = int(ceil_div(d + 2, kSide));
  Jobs<Equation>::of(equations, [&](const auto& jobs) {
    const int64_t blocks = int64_t(heads) * jobs.count * tiles * tiles;
    enqueue("small products", equations_kernel, {blocks, dim3(kSide, kSide), 2 * sizeof(Panel)},
            launch, jobs, tiles);
  });
}

}  // namespace fastdiff::cuda
