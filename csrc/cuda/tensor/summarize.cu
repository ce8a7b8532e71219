// Sums over the rows of two tall matrices, on the tensor cores.
//
// A block takes a chunk of rows, 16 at a time. Each warp splits 32 columns of one of the matrices
// for all to read: its lane 4 g + t has the four rows from 4 t and the four columns from 4 g. Each
// warp then multiplies 32 columns of the left matrix with half of the right one.
#include "cuda/tensor/halves.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kRowsPerRound = 16, kShortestChunk = 64, kLongestChunk = 4096;
constexpr int kWarpsPerMultiprocessor = 16, kSlots = 9;

template <int kWidth>
struct Staged {
  static constexpr int kParts = kWidth / 32, kWarps = 2 * kParts;

  // Each lane's own: four rows, their scales and extras, and two sums and a shift that registers
  // have no room for.
  Quad own[kSlots][kWarps][kWarpSize];
  // Two take turns. A tile has one column of each lane of a warp on the right, and two on the left.
  struct Round {
    Words high[2 * kParts][kWarpSize], low[2 * kParts][kWarpSize];
    Halves right[4 * kParts][kWarpSize];
    float down[kWarps];
  } rounds[2];
};

// A chunk's sum, laid out as `Summary` says.
template <int kWidth>
using Partial = float[kWidth + 2][kWidth + 4];

// The columns that a warp brings into shared memory.
template <int kWidth>
class Piece {
  using S = Staged<kWidth>;
  static constexpr int kScales = 4, kExtras = 5, kByScale = 6, kByExtra = 7, kShift = 8;

 public:
  __device__ __forceinline__ explicit Piece(const Summary& summary) : summary_(summary) {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) slot(i) = {};
    slot(kScales) = slot(kExtras) = {{1, 1, 1, 1}};
    if (summary.flags & (is_left() ? kShiftsBase : kShiftsRight) && column() < summary.base.cols) {
      slot(kShift) = Quad::from(summary.shift.data, column());
    }
  }

  // `rows` is the number from `first` to the end of the chunk.
  __device__ __forceinline__ void request(int64_t first, int rows) const {
    const int own = rows - own_row();
    if (own <= 0) return;
    const int64_t row = first + own_row();
    const View& scale = summary_.lead.cols ? summary_.lead : summary_.scale;
    if (scale.cols) start_copy(&slot(kScales), at(scale, row));
    if (summary_.extra.cols) start_copy(&slot(kExtras), at(summary_.extra, row));
    if (column() >= summary_.base.cols) return;
    const View& source = is_left() ? summary_.base : summary_.right;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (r < own) start_copy(&slot(r), at(source, row + r) + column());
    }
  }

  __device__ __forceinline__ void receive(int turn, int rows) const {
    await_copies();
#pragma unroll 1
    for (int r = 3; r >= 0 && own_row() + r >= rows; --r) {
      slot(r) = slot(kShift);
      slot(kScales)[r] = slot(kExtras)[r] = 0;
    }
    const Quad scales = slot(kScales), extras = slot(kExtras);
    Quad values[4] = {slot(0), slot(1), slot(2), slot(3)}, by_scale{}, by_extra{};
#pragma unroll
    for (Quad& row : values) row.add(-1, slot(kShift));
    if (is_left()) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (!summary_.lead.cols) values[r] = values[r].times(scales[r]);
        by_scale.add(1, values[r]);
        by_extra[0] += scales[r], by_extra[1] += extras[r];
      }
    } else {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        by_scale.add(scales[r], values[r]), by_extra.add(extras[r], values[r]);
      }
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

  __device__ __forceinline__ static const float* at(const View& view, int64_t row) {
    return reinterpret_cast<const float*>(view.data) + row * view.row_stride;
  }
  __device__ __forceinline__ static bool is_left() { return threadIdx.y < S::kParts; }
  __device__ __forceinline__ static int own_row() { return threadIdx.x % 4 * 4; }
  __device__ __forceinline__ static int column() {
    return threadIdx.y % S::kParts * 32 + threadIdx.x / 4 * 4;
  }
  // In this order neither eight adjacent lanes nor the eight that copy one row share a bank.
  __device__ __forceinline__ static Quad& slot(int i) {
    const unsigned g = threadIdx.x / 4, t = threadIdx.x % 4;
    return shared<S>()->own[i][threadIdx.y][8 * t + (g ^ 2 * t)];
  }

  const Summary& summary_;
};

// A warp's sums: those of its 32 columns of the left matrix with half of the right one.
template <int kWidth>
class Half {
  using S = Staged<kWidth>;
  static constexpr int kTiles = kWidth / 16;

 public:
  __device__ __forceinline__ void add(const typename S::Round& round) {
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const Rows left{round.high[2 * part_ + c][threadIdx.x],
                      round.low[2 * part_ + c][threadIdx.x]};
#pragma unroll
      for (int n = 0; n < kTiles; ++n) {
        const float down = round.down[part_] * round.down[S::kParts + first_tile_ / 4 + n / 4];
        const Fragment product(left, Halves(round.right[first_tile_ + n][threadIdx.x]));
#pragma unroll
        for (int k = 0; k < 4; ++k) sums_[2 * c + k / 2][k % 2][n] += down * product(k / 2, k % 2);
      }
    }
  }

  __device__ __forceinline__ void write(Partial<kWidth>& out) const {
    using Run = Pack<float, (kTiles < 4 ? kTiles : 4)>;  // of adjacent columns
#pragma unroll
    for (int k = 0; k < 8; ++k) {
#pragma unroll
      for (int n = 0; n < kTiles; n += Run::kSize) {
        Run run;
#pragma unroll
        for (int i = 0; i < Run::kSize; ++i) run[i] = sums_[k / 2][k % 2][n + i];
        const int tile = first_tile_ + n, row = 32 * part_ + threadIdx.x / 4 * 4 + k / 2;
        const int column = tile / 4 * 32 + (threadIdx.x % 4 * 2 + k % 2) * 4 + tile % 4;
        *reinterpret_cast<Run*>(&out[row][column]) = run;
      }
    }
  }

 private:
  const int part_ = threadIdx.y % S::kParts, first_tile_ = threadIdx.y / S::kParts * kTiles;
  float sums_[4][2][kTiles] = {};
};

// Adjacent blocks take the same rows for different summaries, which often share a matrix.
template <int kWidth>
__global__ void __launch_bounds__(2 * kWidth, kWarpsPerMultiprocessor / Staged<kWidth>::kWarps)
    chunk_kernel(const __grid_constant__ Jobs<Summary> jobs, int64_t nodes) {
  const Summary& job = jobs.list[blockIdx.x % jobs.count];
  const int64_t begin = int64_t(blockIdx.x / jobs.count) * job.chunk_rows;
  const int rows = int(lesser(job.chunk_rows, nodes - begin));
  Piece<kWidth> piece(job);
  Half<kWidth> sums;
  piece.request(begin, rows);
#pragma unroll 1
  for (int done = 0; done < rows; done += kRowsPerRound) {
    const int turn = done / kRowsPerRound % 2;
    piece.receive(turn, rows - done);
    piece.request(begin + done + kRowsPerRound, rows - done - kRowsPerRound);
    __syncthreads();
    sums.add(shared<Staged<kWidth>>()->rounds[turn]);
  }
  Partial<kWidth>& out = static_cast<Partial<kWidth>*>(job.partials)[blockIdx.x / jobs.count];
  piece.write_border(out);
  sums.write(out);
}

}  // namespace

void lay_out_for_tensor_cores(const std::vector<Summary*>& summaries, int64_t nodes,
                              const Launch& launch) {
  const int multiprocessors = attribute(cudaDevAttrMultiProcessorCount, launch.device);
  if (summaries.empty()) return;
  with_padded_width(summaries[0]->base.cols, [&](auto width) {
    // Whole waves of blocks, and as few as keep the sums in float32 short.
    const int blocks = multiprocessors * kWarpsPerMultiprocessor / Staged<width>::kWarps;
    const int64_t wave = greater(1, blocks / summaries.size());
    const int64_t wanted = wave * greater(1, ceil_div(nodes, wave * kLongestChunk));
    for (Summary* job : summaries) {
      job->chunk_rows =
          int(greater(kShortestChunk, ceil_div(nodes, wanted * kRowsPerRound) * kRowsPerRound));
      job->product_rows = job->product_cols = width, job->stride = width + 4;
    }
  });
}

void sum_on_tensor_cores(const std::vector<Summary*>& summaries, int64_t nodes,
                         const Launch& launch) {
  const auto chunks = [&](const Summary& job, int) { return ceil_div(nodes, job.chunk_rows); };
  if (summaries.empty()) return;
  with_padded_width(summaries[0]->base.cols, [&](auto width) {
    constexpr int kWidth = width;
    using S = Staged<kWidth>;
    const auto kernel = chunk_kernel<kWidth>;
    allow_shared_memory(kernel, sizeof(S));
    std::vector<Summary> all;
    for (const Summary* job : summaries) all.push_back(*job);
    Jobs<Summary>::of(all, chunks, [&](const auto& jobs, int64_t count) {
      enqueue("summary", kernel, {count, dim3(kWarpSize, S::kWarps), sizeof(S)}, launch, jobs,
              nodes);
    });
  });
}

}  // namespace fastdiff::cuda
