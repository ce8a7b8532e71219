// One row of a sparse product, for kernels that go on to do more with it.
//
// A hub, which is a very long row, would keep its thread group busy long after all others have
// ended. So a first launch sums its pieces, and its own group only adds up those sums, in order.
#pragma once

#include "cuda/thread_group.cuh"

namespace fastdiff::cuda {

// Blocks per multiprocessor to plan for. Left to itself, the compiler saves registers by issuing a
// row's loads one after another.
constexpr int kGatherBlocks = 4;

// What entry (u, v) multiplies.
enum class Term {
  kRow,         // source_v
  kDifference,  // source_v - source_u
  kScaledRow,   // scale_v source_v
};

template <class P, Term term = Term::kRow>
struct Gather {
  using Scalar = typename P::Scalar;
  using Wide = typename P::Wide;
  static constexpr int kInFlight = 4;  // loads issued before the first is needed

  Csr matrix;
  Matrix source;  // without data, the product is zero and has this many columns
  const Scalar* scale = nullptr;

  __device__ __forceinline__ Matrix partials() const {
    return {matrix.hubs.partials, matrix.hubs.count, source.cols, source.cols};
  }

  // The thread group's row. There must be one.
  __device__ __forceinline__ Task task() const {
    const int64_t index = group_index();
    if (!source.data) return {0, 0, int32_t(index)};
    if (matrix.hubs.rows) return matrix.hubs.rows[index];
    const int64_t first = matrix.offsets[index];
    return {first, int32_t(matrix.offsets[index + 1] - first), int32_t(index)};
  }

  // This lane's share of a run of entries.
  __device__ __forceinline__ Wide entries(const Task& task, int64_t column) const {
    Wide sum{}, own{};
    if constexpr (term == Term::kDifference) own = P::load(source, task.row, column);
    const int32_t* columns = matrix.columns + task.first;
    const Scalar* values = static_cast<const Scalar*>(matrix.values) + task.first;
    const int count = task.count;
#pragma unroll 1
    for (int first = kInFlight * threadIdx.y; first < count; first += kInFlight * blockDim.y) {
      // Past the end, the last entry is loaded again and ignored. Loads under a condition would
      // wait for one another.
      uint32_t neighbours[kInFlight];
      Scalar weights[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const unsigned entry = first + i < count ? first + i : count - 1;
        neighbours[i] = columns[entry];
        weights[i] = values[entry];
      }
      P rows[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        rows[i] = P::in(source, neighbours[i], column);
        if constexpr (term == Term::kScaledRow) weights[i] *= scale[neighbours[i]];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        Wide value = rows[i].widened();
        if constexpr (term == Term::kDifference) value.add(-1, own);
#pragma unroll
        for (int j = 0; j < P::kSize; ++j) {
          sum[j] = first + i < count ? sum[j] + weights[i] * value[j] : sum[j];
        }
      }
    }
    return sum;
  }

  // This lane's share of the pieces of a hub.
  __device__ __forceinline__ Wide pieces(const Task& task, int64_t column) const {
    Wide sum{};
#pragma unroll 4
    for (int piece = threadIdx.y; piece < -task.count; piece += blockDim.y) {
      sum.add(1, Wide::load(partials(), task.first + piece, column));
    }
    return sum;
  }

  __device__ __forceinline__ static Wide total(Wide share) {
    if (blockDim.y > 1) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) share[i] = sum_along_y(share[i]);
    }
    return share;
  }

  // The product in the task's row, in every lane along y.
  __device__ __forceinline__ Wide operator()(const Task& task, int64_t column) const {
    if (!source.data) return {};
    return total(task.count < 0 ? pieces(task, column) : entries(task, column));
  }
};

template <class P, Term term>
static __global__ void __launch_bounds__(kThreads, kGatherBlocks)
    hub_kernel(Gather<P, term> gather) {
  const Hubs& hubs = gather.matrix.hubs;
  const int64_t piece = group_index();
  if (piece >= hubs.count) return;
  const Task task = hubs.pieces[piece];
  for_columns<P>(gather.source.cols, [&](int64_t column) {
    const auto sum = gather.total(gather.entries(task, column));
    if (threadIdx.y == 0) P::Wide::store(gather.partials(), piece, column, sum);
  });
}

// Launches kernel(gather, arguments...) with a thread group for each row, after the pieces of the
// hubs. A kernel that sums along x needs groups of a power of two.
template <bool kSumsAlongX = false, class P, Term term, class Kernel, class... Arguments>
void enqueue_gather(const char* name, Kernel kernel, const Launch& launch,
                    const Gather<P, term>& gather, const Arguments&... arguments) {
  const int64_t packs = gather.source.cols / P::kSize;
  const int64_t pieces = gather.source.data ? gather.matrix.hubs.count : 0;
  if (packs == 0) return;
  if (gather.matrix.order || (pieces > 0 && !gather.matrix.hubs.partials)) {
    throw std::invalid_argument(std::string(name) + ": the matrix is not laid out for CUDA");
  }
  enqueue(name, hub_kernel<P, term>, exact_thread_groups(pieces, packs), launch, gather);
  const int64_t rows = gather.matrix.rows;
  enqueue(name, kernel,
          kSumsAlongX ? thread_groups(rows, packs, 1) : exact_thread_groups(rows, packs), launch,
          gather, arguments...);
}

}  // namespace fastdiff::cuda
