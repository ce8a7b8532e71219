// Sums over the rows of one tall matrix, in double.
#include "cuda/layer/queue.cuh"
#include "cuda/team.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kWarps = kThreads / kWarpSize, kMostChunks = 128, kShortestChunk = 64;

// A lane has four columns, and the warps share out the rows of a chunk.
__global__ void __launch_bounds__(kThreads)
    weighted_sum_kernel(const __grid_constant__ Jobs<WeightedSum> jobs, double* partials,
                        int64_t nodes, int64_t chunk_rows, int d) {
  const WeightedSum& job = jobs.list[blockIdx.x % jobs.count];
  const int64_t begin = blockIdx.x / jobs.count * chunk_rows;
  const int64_t end = lesser(begin + chunk_rows, nodes);
  const int column = int(lesser(4 * threadIdx.x, d - 4));
  double sums[4] = {}, by_scale = 0, total = 0;
#pragma unroll 8
  for (int64_t row = begin + threadIdx.y; row < end; row += kWarps) {
    const Quad values = Quad::from(job.base, row * d + column);
    const double weight = job.weights[row * job.stride], scaled = weight * job.scale[row];
    by_scale += scaled, total += weight;
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += scaled * values[i];
  }
  double* own = shared<double>() + threadIdx.y * (d + 2);
  if (int(4 * threadIdx.x) < d) {
#pragma unroll
    for (int i = 0; i < 4; ++i) own[column + i] = sums[i];
  }
  if (threadIdx.x == 0) own[d] = by_scale, own[d + 1] = total;
  __syncthreads();
  const int entry = threadIdx.y * kWarpSize + threadIdx.x;
  if (entry >= d + 2) return;
  double sum = 0;
  for (int warp = 0; warp < kWarps; ++warp) sum += shared<double>()[warp * (d + 2) + entry];
  partials[int64_t(blockIdx.x) * (d + 2) + entry] = sum;
}

}  // namespace

void Queue::sum(const std::vector<WeightedSum>& sums) const {
  const int64_t rows = greater(kShortestChunk, ceil_div(nodes, kMostChunks));
  const int chunks = int(ceil_div(nodes, rows)), size = d + 2;
  std::vector<Equation> totals;
  Jobs<WeightedSum>::of(sums, [&](const auto& jobs) {
    double* partials = scratch<double>(chunks * jobs.count * size);
    enqueue("weighted sums", weighted_sum_kernel,
            {chunks * jobs.count, dim3(kWarpSize, kWarps), kWarps * size * sizeof(double)}, launch,
            jobs, partials, nodes, rows, d);
    for (int i = 0; i < jobs.count; ++i) {
      const Small own{partials + i * size, 0, jobs.count * size, 0, 1, 1, size, true};
      totals.push_back({jobs.list[i].out, {own, {}, 1, chunks}});
    }
  });
  solve(totals);
}

}  // namespace fastdiff::cuda
