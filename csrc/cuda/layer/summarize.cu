// Sums over the rows of two tall matrices, on the tensor cores.
//
// A block takes a chunk of rows, 16 at a time. Each warp splits 32 columns of one of the matrices
// for all to read: its lane 4 g + t has the four rows from 4 t and the four columns from 4 g. Each
// warp then multiplies 32 columns of the left matrix with half of the right one.
#include "cuda/layer/halves.cuh"
#include "cuda/layer/queue.cuh"
#include "cuda/team.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kRowsPerRound = 16, kShortestChunk = 64, kLongestChunk = 4096;
constexpr int kWarpsPerMultiprocessor = 16, kSlots = 8;

template <int kWidth>
struct Stage {
  static constexpr int kParts = kWidth / 32, kWarps = 2 * kParts;

  // Each lane's own: four rows, their scales and extras, and two sums that registers have no room
  // for.
  Quad own[kSlots][kWarps][kWarpSize];
  // Two take turns. A tile has one column of each lane of a warp on the right, and two on the left.
  struct {
    Words high[2 * kParts][kWarpSize], low[2 * kParts][kWarpSize];
    Halves right[4 * kParts][kWarpSize];
    float down[kWarps];
  } rounds[2];
};

// A chunk's sum. The two rows and the column after the padding are those of the extra columns.
template <int kWidth>
using Partial = float[kWidth + 2][kWidth + 4];

// The columns that a warp brings into shared memory.
template <int kWidth>
class Piece {
  using S = Stage<kWidth>;
  static constexpr int kScales = 4, kExtras = 5, kByScale = 6, kByExtra = 7;

 public:
  __device__ __forceinline__ Piece(const Summary& summary, int d) : summary_(summary), d_(d) {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) slot(i) = {};
    slot(kScales) = slot(kExtras) = {{1, 1, 1, 1}};
  }

  // `rows` is the number from `first` to the end of the chunk.
  __device__ __forceinline__ void request(int64_t first, int rows) const {
    const int own = rows - own_row();
    if (own <= 0) return;
    const int64_t row = first + own_row();
    if (summary_.left.scale) start_copy(&slot(kScales), summary_.left.scale + row);
    if (summary_.left.extra) start_copy(&slot(kExtras), summary_.left.extra + row);
    if (column() >= d_) return;
    const float* source = (is_left() ? summary_.left.base : summary_.right) + row * d_ + column();
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (r < own) start_copy(&slot(r), source + r * d_);
    }
  }

  __device__ __forceinline__ void receive(int turn, int rows) const {
    await_copies();
#pragma unroll 1
    for (int r = 3; r >= 0 && own_row() + r >= rows; --r) {
      slot(r) = {};
      slot(kScales)[r] = slot(kExtras)[r] = 0;
    }
    const Quad scales = slot(kScales), extras = slot(kExtras);
    Quad values[4] = {slot(0), slot(1), slot(2), slot(3)}, by_scale{}, by_extra{};
    if (is_left()) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (!summary_.left.is_bare) values[r] = values[r].times(scales[r]);
        by_scale.add(1, values[r]);
        by_extra[0] += scales[r], by_extra[1] += extras[r];
      }
    } else {
#pragma unroll
      for (int r = 0; r < 4; ++r)
        by_scale.add(scales[r], values[r]), by_extra.add(extras[r], values[r]);
    }
    by_scale.add(1, Quad(slot(kByScale))), slot(kByScale) = by_scale;
    by_extra.add(1, Quad(slot(kByExtra))), slot(kByExtra) = by_extra;
    publish(turn, values);
  }

  // The sums that need no product of two tall matrices.
  __device__ __forceinline__ void write_border(Partial<kWidth>& out) const {
    const auto total = [](float share) {
      share += __shfl_xor_sync(0xffffffffu, share, 1);
      return share + __shfl_xor_sync(0xffffffffu, share, 2);
    };
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float by_scale = total(slot(kByScale)[c]), by_extra = total(slot(kByExtra)[c]);
      if (own_row() > 0) continue;
      if (is_left()) {
        out[column() + c][kWidth] = by_scale;
        if (column() == 0 && c < 2) out[kWidth + c][kWidth] = by_extra;
      } else {
        out[kWidth][column() + c] = by_scale;
        out[kWidth + 1][column() + c] = by_extra;
      }
    }
  }

 private:
  __device__ __forceinline__ static void publish(int turn, const Quad (&values)[4]) {
    float largest = 0;
#pragma unroll
    for (const Quad& row : values) largest = largest_of(largest, row);
    const Scaling scaling = scaling_for<kWarpSize>(largest);
    const auto column = [&](int c) {
      return split({{values[0][c], values[1][c], values[2][c], values[3][c]}}, scaling.up);
    };
    auto& round = shared<S>()->rounds[turn];
    const int part = threadIdx.y % S::kParts;
    if (threadIdx.x == 0) round.down[threadIdx.y] = scaling.down;
    if (is_left()) {
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const Rows pair = rows_of(column(2 * c), column(2 * c + 1));
        round.high[2 * part + c][threadIdx.x] = pair.high;
        round.low[2 * part + c][threadIdx.x] = pair.low;
      }
    } else {
#pragma unroll
      for (int c = 0; c < 4; ++c) round.right[4 * part + c][threadIdx.x] = column(c);
    }
  }

  __device__ __forceinline__ static bool is_left() { return threadIdx.y < S::kParts; }
  __device__ __forceinline__ static int own_row() { return threadIdx.x % 4 * 4; }
  __device__ __forceinline__ static int column() {
    return threadIdx.y % S::kParts * 32 + threadIdx.x / 4 * 4;
  }
  __device__ __forceinline__ static Quad& slot(int i) {
    return shared<S>()->own[i][threadIdx.y][threadIdx.x];
  }

  const Summary& summary_;
  const int d_;
};

// Adjacent blocks take the same rows for different summaries, which often share a matrix.
template <int kWidth>
__global__ void __launch_bounds__(2 * kWidth, kWarpsPerMultiprocessor / Stage<kWidth>::kWarps)
    chunk_kernel(const __grid_constant__ Jobs<Summary> jobs, Partial<kWidth>* partials,
                 int64_t nodes, int chunk_rows, int d) {
  using S = Stage<kWidth>;
  constexpr int kTiles = kWidth / 16;
  const S& stage = *shared<S>();
  const int64_t begin = int64_t(blockIdx.x / jobs.count) * chunk_rows;
  const int rows = int(lesser(chunk_rows, nodes - begin));
  const int part = threadIdx.y % S::kParts, first_tile = threadIdx.y / S::kParts * kTiles;
  Piece<kWidth> piece(jobs.list[blockIdx.x % jobs.count], d);
  float sums[4][2][kTiles] = {};
  piece.request(begin, rows);
#pragma unroll 1
  for (int done = 0; done < rows; done += kRowsPerRound) {
    const int turn = done / kRowsPerRound % 2;
    piece.receive(turn, rows - done);
    piece.request(begin + done + kRowsPerRound, rows - done - kRowsPerRound);
    __syncthreads();
    const auto& round = stage.rounds[turn];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const Rows left{round.high[2 * part + c][threadIdx.x], round.low[2 * part + c][threadIdx.x]};
#pragma unroll
      for (int n = 0; n < kTiles; ++n) {
        const float down = round.down[part] * round.down[S::kParts + first_tile / 4 + n / 4];
        const Fragment product(left, Halves(round.right[first_tile + n][threadIdx.x]));
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[2 * c + k / 2][k % 2][n] += down * product(k / 2, k % 2);
      }
    }
  }

  Partial<kWidth>& out = partials[blockIdx.x];
  piece.write_border(out);
  using Run = Pack<float, (kTiles < 4 ? kTiles : 4)>;  // of adjacent columns
#pragma unroll
  for (int k = 0; k < 8; ++k) {
#pragma unroll
    for (int n = 0; n < kTiles; n += Run::kSize) {
      Run run;
#pragma unroll
      for (int i = 0; i < Run::kSize; ++i) run[i] = sums[k / 2][k % 2][n + i];
      const int tile = first_tile + n, row = 32 * part + threadIdx.x / 4 * 4 + k / 2;
      const int column = tile / 4 * 32 + (threadIdx.x % 4 * 2 + k % 2) * 4 + tile % 4;
      *reinterpret_cast<Run*>(&out[row][column]) = run;
    }
  }
}

// Lanes take entries, and warps share out the chunks.
template <int kWidth>
__global__ void __launch_bounds__(kThreads)
    total_kernel(const __grid_constant__ Jobs<Summary> jobs, const Partial<kWidth>* partials,
                 int64_t chunks, int d) {
  const int job = blockIdx.x % jobs.count,
            entry = blockIdx.x / jobs.count * kWarpSize + threadIdx.x;
  const int i = entry / (d + 1), j = entry % (d + 1);
  double sum = 0;
  if (i < d + 2) {
    const int row = i < d ? i : i - d + kWidth, column = j < d ? j : kWidth;
#pragma unroll 8
    for (int64_t chunk = threadIdx.y; chunk < chunks; chunk += kThreads / kWarpSize) {
      sum += partials[chunk * jobs.count + job][row][column];
    }
  }
  double* shares = shared<double>() + threadIdx.x;
  shares[threadIdx.y * kWarpSize] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || i >= d + 2) return;
  for (int share = kWarpSize; share < kThreads; share += kWarpSize) sum += shares[share];
  jobs.list[job].out.template at<double>(0, 0, i, j) = sum;
}

}  // namespace

void Queue::summarize(const std::vector<Summary>& summaries) const {
  const int multiprocessors = attribute(cudaDevAttrMultiProcessorCount, launch.device);
  with_padded_width(d, [&](auto width) {
    constexpr int kWidth = width;
    using S = Stage<kWidth>;
    allow_shared_memory(chunk_kernel<kWidth>, sizeof(S));
    Jobs<Summary>::of(summaries, [&](const auto& jobs) {
      // Whole waves of blocks, and as few as keep the sums in float32 short.
      const int64_t wave =
          greater(1, multiprocessors * kWarpsPerMultiprocessor / S::kWarps / jobs.count);
      const int64_t wanted = wave * ceil_div(nodes, wave * kLongestChunk);
      const int rows =
          int(greater(kShortestChunk, ceil_div(nodes, wanted * kRowsPerRound) * kRowsPerRound));
      const int64_t chunks = ceil_div(nodes, rows);
      auto* partials = scratch<Partial<kWidth>>(chunks * jobs.count);
      enqueue("summary", chunk_kernel<kWidth>,
              {chunks * jobs.count, dim3(kWarpSize, S::kWarps), sizeof(S)}, launch, jobs, partials,
              nodes, rows, d);
      enqueue("summary", total_kernel<kWidth>,
              {ceil_div((d + 2) * (d + 1), kWarpSize) * jobs.count,
               dim3(kWarpSize, kThreads / kWarpSize), kThreads * sizeof(double)},
              launch, jobs, partials, chunks, d);
    });
  });
}

}  // namespace fastdiff::cuda
