// What the host needs to accept or reject a solution of the Inverse layer.
#include <cmath>

#include "cuda/layer/inverse.cuh"
#include "cuda/layer/rows.cuh"

namespace fastdiff::cuda {
namespace {

// Fixed weights that mix all columns into one, whose residual is cheap to check.
struct Mixture {
  float weights[kWidestLayer];
};

__global__ void mixture_kernel(const __grid_constant__ Mixture mixture, float* out) {
  out[threadIdx.x] = mixture.weights[threadIdx.x];
}

struct KeepDot {
  float* out;

  __device__ __forceinline__ void operator()(int, int64_t row, float dot, const float*) const {
    out[row] = dot;
  }
};

// z = y + W vector, as column h
struct SolutionColumn {
  TallFactor solved;
  const float* y;
  Matrix z;
  int h;

  __device__ __forceinline__ void operator()(int, int64_t row, float dot, const float* rest) const {
    at<float>(z, row, h) =
        y[row] + (dot + solved.scale[row] * rest[0] + solved.extra[row] * rest[1]);
  }
};

// residual += x + Q' vector
struct AddAttention {
  Lists lists;
  const float* x;
  Matrix residual;

  __device__ __forceinline__ void operator()(int h, int64_t row, float dot,
                                             const float* rest) const {
    at<float>(residual, row, h) += x[row] +
                                   lists(h, Attention::kQueryScale)[row] * (dot + rest[0]) +
                                   lists(h, Attention::kWeight)[row] * rest[1];
  }
};

constexpr int kFindings = 5, kJudges = 1024;

// The sum or the maximum of the block's shares, in its first thread. A NaN wins.
__device__ __forceinline__ double combined(double share, bool is_sum) {
  double* shares = shared<double>();
  shares[threadIdx.x] = share;
  for (unsigned half = kJudges / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x >= half) continue;
    const double other = shares[threadIdx.x + half];
    share = is_sum ? share + other : other > share || other != other ? other : share;
    shares[threadIdx.x] = share;
  }
  return share;
}

__device__ __forceinline__ double norm_of(const float* values, int64_t stride, int64_t count) {
  double sum = 0;
#pragma unroll 16
  for (int64_t i = threadIdx.x; i < count; i += kJudges) {
    const double value = values[i * stride];
    sum += value * value;
  }
  return sqrt(combined(sum, true));
}

__device__ __forceinline__ double condition_of(const Small& inverses, const Small& coupling,
                                               int h) {
  const int row = threadIdx.x;
  double sizes = 0, given = 0;
  if (row < inverses.rows) {
#pragma unroll 8
    for (int j = 0; j < inverses.cols; ++j) sizes += fabs(inverses.at<double>(h, 0, row, j));
  }
  if (row < coupling.rows) {
#pragma unroll 8
    for (int j = 0; j < coupling.cols; ++j) given += coupling.at<double>(h, 0, j, row);
  }
  const double condition = combined(sizes, false);
  __syncthreads();
  return isfinite(combined(given, true)) ? condition : 0;
}

__global__ void __launch_bounds__(kJudges)
    findings_kernel(Lists lists, Small inverses, Small coupling, Matrix residual, Matrix z,
                    const float* x, double* findings) {
  const int h = blockIdx.x / kFindings, which = blockIdx.x % kFindings;
  double found;
  if (which == 1) {
    found = condition_of(inverses, coupling, h);
  } else {
    const bool is_column = which == 2 || which == 3;
    const float* values = is_column ? static_cast<float*>(which == 2 ? residual.data : z.data) + h
                          : which == 0 ? lists(h, Attention::kWeight)
                                       : x;
    found = norm_of(values, is_column ? z.stride : 1, lists.nodes);
  }
  if (which == 0) found = found == found ? found * sqrt(double(lists.nodes)) : 0;
  if (threadIdx.x == 0) findings[blockIdx.x] = found;
}

}  // namespace

void judge(const Inverse& layer, const InverseLayerArgs& args, const Small& inverses) {
  const Queue& queue = layer.queue;
  const Attention& attention = layer.attention;
  const int d = queue.d, heads = queue.heads;
  const int64_t nodes = queue.nodes;
  const Small mixture = queue.vectors().head(0).corner(1, d), vectors = queue.vectors();
  Mixture weights;
  for (int j = 0; j < kWidestLayer; ++j) weights.weights[j] = float(std::cos(double(j * j)));
  enqueue("mixture", mixture_kernel, {1, unsigned(d)}, queue.launch, weights,
          static_cast<float*>(mixture.data));

  float *x = queue.scratch<float>(2 * (1 + heads) * nodes), *y = x + nodes;
  const Matrix z{y + nodes, nodes, heads, heads},
      residual{y + (1 + heads) * nodes, nodes, heads, heads};
  for_dots(queue, queue.x, mixture, KeepDot{x});
  for_dots(queue, layer.y, mixture, KeepDot{y});
  queue.solve({{vectors, {mixture, layer.summary.turned()}}});
  const Small keyed = queue.smalls().row(0);
  std::vector<WeightedSum> sums;
  for (int h = 0; h < heads; ++h) {
    for_dots(queue, layer.base(h), vectors.head(h), SolutionColumn{layer.solved(h), y, z, h});
    sums.push_back(
        {keyed.head(h), queue.x, attention.key(h).scale, static_cast<float*>(z.data) + h, heads});
  }
  queue.sum(sums);
  queue.solve({{vectors, {keyed, attention.mixing.turned()}}});
  const Sweep sweep{1, 0, 0, -1, args.beta, -args.diagonal, 0};
  run(RecurrenceArgs{args.inverse.adjacency, {z, residual}, &sweep, 1}, queue.launch);
  for_dots(queue, queue.x, vectors, AddAttention{attention.lists, x, residual});
  enqueue("findings", findings_kernel, {heads * kFindings, kJudges, kJudges * sizeof(double)},
          queue.launch, attention.lists, inverses, layer.coupling, residual, z, x, args.findings);
}

}  // namespace fastdiff::cuda
