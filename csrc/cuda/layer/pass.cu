// Tall matrices times small ones, on the tensor cores.
//
// A warp has 16 rows. Its lane 4 g + t holds rows g and g + 8, and of every 16 columns the four
// from 4 t, both of the base and of the result. Packing orders the small matrix to match.
#include "common/lengths.h"
#include "cuda/layer/halves.cuh"
#include "cuda/layer/queue.cuh"
#include "cuda/team.cuh"

namespace fastdiff::cuda {
namespace {

template <int kWidth>
struct Right {
  static constexpr int kGroups = kWidth / 16, kTiles = 2 * kGroups + 1;

  Halves tiles[kTiles][kGroups][kWarpSize];  // the last has columns d and d + 1
  Quad down[kWidth / 4 + 2];                 // each column's scaling
  Quad of_scale[kWidth / 4], of_extra[kWidth / 4];
};

struct Packing {
  Small source;
  void* out;
};

// A warp packs one tile of eight columns.
template <int kWidth>
__global__ void __launch_bounds__(kWarpSize)
    pack_kernel(const __grid_constant__ Jobs<Packing> jobs, int d) {
  using R = Right<kWidth>;
  const int tile = blockIdx.x % R::kTiles, job = blockIdx.x / R::kTiles, h = job / jobs.count;
  const Small& source = jobs.list[job % jobs.count].source;
  if (h > 0 && source.head_stride == 0) return;
  R& out = static_cast<R*>(jobs.list[job % jobs.count].out)[h];
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  const bool is_last = tile == R::kTiles - 1;
  const int place = is_last ? kWidth + g : tile / 2 * 16 + g / 2 * 4 + tile % 2 * 2 + g % 2;
  const int column = is_last ? d + g : place < d ? place : source.cols;
  Quad values[R::kGroups];
  const auto load = [&](auto zero) {
#pragma unroll
    for (int k = 0; k < 4 * R::kGroups; ++k) {
      const int row = k / 4 * 16 + 4 * t + k % 4;
      const bool inside = row < d && column < source.cols;
      values[k / 4][k % 4] = inside ? float(source.at<decltype(zero)>(h, 0, row, column)) : 0;
    }
  };
  source.is_double ? load(double()) : load(float());
  float largest = 0;
#pragma unroll
  for (const Quad& quad : values) largest = largest_of(largest, quad);
  const Scaling scaling = scaling_for<4>(largest);
#pragma unroll
  for (int k = 0; k < R::kGroups; ++k)
    out.tiles[tile][k][threadIdx.x] = split(values[k], scaling.up);
  if (t == 0) out.down[place / 4][place % 4] = scaling.down;
  if (t == 1 && !is_last) out.of_scale[place / 4][place % 4] = float(source(h, 0, d, column));
  if (t == 2 && !is_last) out.of_extra[place / 4][place % 4] = float(source(h, 0, d + 1, column));
}

// A lane's entries of one row. Those beyond the matrix's edges read as zero.
struct Strip {
  const float* tall;
  int64_t first;
  int groups;

  __device__ __forceinline__ Quad load(int group) const {
    return group < groups ? Quad::from(tall + first, 16 * group) : Quad{};
  }

  __device__ __forceinline__ void store(int group, const Quad& quad) const {
    if (group < groups) reinterpret_cast<Quad*>(const_cast<float*>(tall) + first)[4 * group] = quad;
  }
};

struct Lane {
  int64_t row;
  int d;
  bool has[2];

  __device__ __forceinline__ Lane(int64_t nodes, int d)
      : row((int64_t(blockIdx.x) * blockDim.y + threadIdx.y) * 16 + threadIdx.x / 4),
        d(d),
        has{row < nodes, row + 8 < nodes} {}

  __device__ __forceinline__ Strip in(const float* tall, int half) const {
    const int column = threadIdx.x % 4 * 4;
    return {tall, (row + 8 * half) * d + column, tall && has[half] ? (d - column + 15) / 16 : 0};
  }

  template <int kGroups>
  __device__ __forceinline__ void load(Quad (&values)[2][kGroups], const float* tall) const {
    const Strip strips[2] = {in(tall, 0), in(tall, 1)};
#pragma unroll
    for (int k = 0; k < 2 * kGroups; ++k) values[k % 2][k / 2] = strips[k % 2].load(k / 2);
  }

  template <int kGroups>
  __device__ __forceinline__ void store(float* tall, const Quad (&values)[2][kGroups]) const {
    const Strip strips[2] = {in(tall, 0), in(tall, 1)};
#pragma unroll
    for (int k = 0; k < 2 * kGroups; ++k) strips[k % 2].store(k / 2, values[k % 2][k / 2]);
  }

  __device__ __forceinline__ float of_row(const float* list, int half) const {
    return list && has[half] ? list[row + 8 * half] : 1;
  }
};

template <int kGroups>
struct Left {
  Halves halves[2][kGroups];
  float down[2];

  __device__ __forceinline__ void load(const Lane& lane, const float* base) {
    Quad values[2][kGroups];
    lane.load(values, base);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = 0;
#pragma unroll
      for (const Quad& quad : values[half]) largest = largest_of(largest, quad);
      const Scaling scaling = scaling_for<4>(largest);
      down[half] = scaling.down;
#pragma unroll
      for (int k = 0; k < kGroups; ++k) halves[half][k] = split(values[half][k], scaling.up);
    }
  }

  __device__ __forceinline__ Fragment times(const Halves (&tile)[kGroups][kWarpSize]) const {
    Fragment sum(rows_of(halves[0][0], halves[1][0]), Halves(tile[0][threadIdx.x]));
#pragma unroll
    for (int k = 1; k < kGroups; ++k)
      sum.add(rows_of(halves[0][k], halves[1][k]), Halves(tile[k][threadIdx.x]));
    return sum;
  }
};

// Writes what the step measures, given this lane's shares of the rows' dots.
template <int kWidth>
__device__ __forceinline__ void measure(const Step& step, const Lane& lane,
                                        const Left<kWidth / 16>& left, const Right<kWidth>& right,
                                        const float (&scales)[2], const float (&dots)[2]) {
  Fragment last;
  if (step.measure != Measure::kLength) last = left.times(right.tiles[kWidth / 8]);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float dot = dots[half] + __shfl_xor_sync(0xffffffffu, dots[half], 1);
    dot += __shfl_xor_sync(0xffffffffu, dot, 2);
    if (threadIdx.x % 4 || !lane.has[half]) continue;
    const int64_t row = lane.row + 8 * half;
    const auto column = [&](int j) {
      return last(half, j) * left.down[half] * right.down[kWidth / 4][j];
    };
    if (step.measure == Measure::kLength) {
      step.second[row] = inverse_length(step.first[row] = sqrtf(dot));
      continue;
    }
    const bool adds = step.measure == Measure::kMoreDots;
    step.first[row] = (adds ? step.first[row] : 0) + step.share * scales[half] * (dot + column(0));
    if (step.second) step.second[row] = (adds ? step.second[row] : 0) + column(1);
  }
}

constexpr int kWarps = 4;

template <int kWidth>
__global__ void __launch_bounds__(kWarps* kWarpSize, kWidth == kWidestLayer ? 2
                                                     : kWidth == 64         ? 3
                                                                            : 4)
    pass_kernel(const __grid_constant__ Jobs<Step> steps, const float* x, int64_t nodes, int d) {
  constexpr int kGroups = kWidth / 16, kQuads = sizeof(Right<kWidth>) / sizeof(Quad);
  const Right<kWidth>& right = *shared<Right<kWidth>>();
  const Lane lane(nodes, d);
  Left<kGroups> left;
  Quad out[2][kGroups] = {};
#pragma unroll 1
  for (int i = 0; i < steps.count; ++i) {
    const Step& step = steps.list[i];
    __syncthreads();
#pragma unroll 4
    for (int q = threadIdx.y * kWarpSize + threadIdx.x; q < kQuads; q += kWarps * kWarpSize) {
      start_copy(shared<Quad>() + q, static_cast<const Quad*>(step.right) + q);
    }
    if (step.out && (i == 0 || step.out != steps.list[i - 1].out)) lane.load(out, step.start);
    const float* scale = step.left.is_bare ? nullptr : step.left.scale;
    const float* lead = step.left.is_bare ? step.left.scale : nullptr;
    const float scales[2] = {lane.of_row(scale, 0), lane.of_row(scale, 1)};
    const float leads[2] = {lane.of_row(lead, 0), lane.of_row(lead, 1)};
    const float extras[2] = {lane.of_row(step.left.extra, 0), lane.of_row(step.left.extra, 1)};
    if (i == 0 || step.left.base != steps.list[i - 1].left.base) left.load(lane, step.left.base);
    const float* partner = step.measure >= Measure::kDots ? x : nullptr;
    const Strip strips[2] = {lane.in(partner, 0), lane.in(partner, 1)};
    await_copies();
    __syncthreads();

    float dots[2] = {};
#pragma unroll 1
    for (int group = 0; group < kGroups; ++group) {
      const Quad partners[2] = {strips[0].load(group), strips[1].load(group)};
      const Fragment sums[2] = {left.times(right.tiles[2 * group]),
                                left.times(right.tiles[2 * group + 1])};
      const int quad = 4 * group + threadIdx.x % 4;
      const Quad down = right.down[quad], of_scale = right.of_scale[quad];
      const Quad of_extra = right.of_extra[quad];
      Quad gains[2];
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int half = k / 4, j = k % 4;
        const float p =
            sums[j / 2](half, j % 2) * left.down[half] * down[j] + leads[half] * of_scale[j];
        gains[half][j] = scales[half] * p + extras[half] * of_extra[j];
        dots[half] += p * (partner ? partners[half][j] : p);
      }
#pragma unroll
      for (int k = 0; k < kGroups; ++k) {  // registers take no index that varies
        if (k == group) out[0][k].add(1, gains[0]), out[1][k].add(1, gains[1]);
      }
    }
    if (step.measure != Measure::kNothing) measure(step, lane, left, right, scales, dots);
    if (step.out && (i + 1 == steps.count || step.out != steps.list[i + 1].out))
      lane.store(step.out, out);
  }
}

}  // namespace

std::vector<Packed> Queue::pack(const std::vector<Small>& matrices) const {
  std::vector<Packed> packed;
  with_padded_width(d, [&](auto width) {
    using R = Right<width>;
    R* space = scratch<R>(matrices.size() * heads);
    std::vector<Packing> packings;
    for (const Small& matrix : matrices) {
      packings.push_back({matrix, space});
      packed.push_back({reinterpret_cast<char*>(space), matrix.head_stride ? int(sizeof(R)) : 0});
      space += heads;
    }
    Jobs<Packing>::of(packings, [&](const auto& jobs) {
      enqueue("packing", pack_kernel<width>, {int64_t(heads) * jobs.count * R::kTiles, kWarpSize},
              launch, jobs, d);
    });
  });
  return packed;
}

void Queue::pass(const std::vector<Step>& steps) const {
  with_padded_width(d, [&](auto width) {
    constexpr int kWidth = width;
    const Shape shape{ceil_div(nodes, 16 * kWarps), dim3(kWarpSize, kWarps), sizeof(Right<kWidth>)};
    allow_shared_memory(pass_kernel<kWidth>, shape.shared_bytes);
    Jobs<Step>::of(steps, [&](const auto& jobs) {
      enqueue("tall products", pass_kernel<kWidth>, shape, launch, jobs, x, nodes, d);
    });
  });
}

}  // namespace fastdiff::cuda
