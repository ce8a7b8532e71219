// Tall matrices times small ones, on the tensor cores.
//
// A warp has 16 rows. Its lane 4 g + t holds rows g and g + 8, and of every 16 columns the four
// from 4 t, both of the base and of the result. Packing orders the small matrix to match.
#include "cuda/rows.cuh"
#include "cuda/tensor/halves.cuh"

namespace fastdiff::cuda {
namespace {

template <int kWidth>
struct Right {
  static constexpr int kGroups = kWidth / 16, kTiles = 2 * kGroups + 1;

  Halves tiles[kTiles][kGroups][kWarpSize];  // the last has columns d and d + 1
  Quad down[kWidth / 4 + 2];                 // each column's scaling
  Quad of_lead[kWidth / 4 + 2], of_extra[kWidth / 4];
};

// What the host adds to a step's flags, for the rows that stay in registers between products.
enum Register : uint16_t { kLoadsBase = 256, kLoadsOut = 512, kStoresOut = 1024 };

// A warp packs one tile of eight columns.
template <int kWidth>
__global__ void __launch_bounds__(kWarpSize)
    pack_kernel(const __grid_constant__ PassSteps pass, Right<kWidth>* packed, int d) {
  using R = Right<kWidth>;
  const int tile = blockIdx.x % R::kTiles, job = blockIdx.x / R::kTiles;
  const Dense source = matrix_in(pass.views[pass.steps[job].right], all_rows(pass.graphs));
  R& out = packed[pass.steps[job].index];
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  const bool is_last = tile == R::kTiles - 1;
  const int place = is_last ? kWidth + g : tile / 2 * 16 + g / 2 * 4 + tile % 2 * 2 + g % 2;
  const int column = is_last ? d + g : place < d ? place : int(source.cols);
  Quad values[R::kGroups];
  with_elements(source, [&](auto* data) {
#pragma unroll
    for (int k = 0; k < 4 * R::kGroups; ++k) {
      const int row = k / 4 * 16 + 4 * t + k % 4;
      const bool inside = row < d && column < source.cols;
      values[k / 4][k % 4] =
          inside ? float(widen(data[row * source.row_stride + column * source.col_stride])) : 0;
    }
  });
  float largest = 0;
#pragma unroll
  for (const Quad& quad : values) largest = largest_of(largest, quad);
  const Scaling scaling = scaling_for<4>(largest);
#pragma unroll
  for (int k = 0; k < R::kGroups; ++k)
    out.tiles[tile][k][threadIdx.x] = split(values[k], scaling.up);
  if (t == 0) out.down[place / 4][place % 4] = scaling.down;
  const auto entry = [&](int row) {
    return row < source.rows && column < source.cols ? get<float>(source, row, column) : 0;
  };
  if (t == 1) out.of_lead[place / 4][place % 4] = entry(d);
  if (t == 2 && !is_last) out.of_extra[place / 4][place % 4] = entry(d + 1);
}

// A lane's entries of one row. Those beyond the matrix's edges read as zero.
struct Strip {
  float* first;
  int groups;
  const float* shift;  // of the lane's first columns; may be null

  __device__ __forceinline__ Quad load(int group) const {
    Quad values = group < groups ? Quad::from(first, 16 * group) : Quad{};
    if (shift && group < groups) values.add(-1, Quad::from(shift, 16 * group));
    return values;
  }

  __device__ __forceinline__ void store(int group, const Quad& quad) const {
    if (group < groups) reinterpret_cast<Quad*>(first)[4 * group] = quad;
  }
};

struct Lane {
  int row, d;
  bool has[2];

  __device__ __forceinline__ Lane(int strip, int nodes, int d)
      : row(strip * 16 + threadIdx.x / 4), d(d), has{row < nodes, row + 8 < nodes} {}

  __device__ __forceinline__ Strip in(const View& tall, int half,
                                      const float* shift = nullptr) const {
    const int column = threadIdx.x % 4 * 4;
    return {
        reinterpret_cast<float*>(tall.data) + int64_t(row + 8 * half) * tall.row_stride + column,
        tall.cols && has[half] ? (d - column + 15) / 16 : 0, shift ? shift + column : nullptr};
  }

  template <int kGroups>
  __device__ __forceinline__ void load(Quad (&values)[2][kGroups], const View& tall,
                                       const float* shift = nullptr) const {
    const Strip strips[2] = {in(tall, 0, shift), in(tall, 1, shift)};
#pragma unroll
    for (int k = 0; k < 2 * kGroups; ++k) values[k % 2][k / 2] = strips[k % 2].load(k / 2);
  }

  template <int kGroups>
  __device__ __forceinline__ void store(const View& tall, const Quad (&values)[2][kGroups]) const {
    const Strip strips[2] = {in(tall, 0), in(tall, 1)};
#pragma unroll
    for (int k = 0; k < 2 * kGroups; ++k) strips[k % 2].store(k / 2, values[k % 2][k / 2]);
  }

  __device__ __forceinline__ float& in_list(const View& list, int half) const {
    return reinterpret_cast<float*>(list.data)[int64_t(row + 8 * half) * list.row_stride];
  }

  __device__ __forceinline__ float of_row(const View& list, int half) const {
    return list.cols && has[half] ? in_list(list, half) : 1;
  }
};

template <int kGroups>
struct Left {
  Halves halves[2][kGroups];
  float down[2];

  __device__ __forceinline__ void load(const Lane& lane, const View& base, const float* shift) {
    Quad values[2][kGroups];
    lane.load(values, base, shift);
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
    const auto left = [&](int k) { return rows_of(halves[0][k], halves[1][k]); };
    const auto right = [&](int k) { return Halves(tile[k][threadIdx.x]); };
    Fragment sum;
    sum.chain(left(0), right(0));
#pragma unroll
    for (int k = 1; k < kGroups; ++k) sum.add<1>(k, left, right);
    return sum;
  }
};

// Writes the step's dots, given this lane's shares of them.
template <int kWidth>
__device__ __forceinline__ void measure(const PassSteps& pass, const Step& step, const Lane& lane,
                                        const Left<kWidth / 16>& left, const Right<kWidth>& right,
                                        const float (&scales)[2], const float (&leads)[2],
                                        const float (&dots)[2]) {
  Fragment last;
  if (step.partner) last = left.times(right.tiles[kWidth / 8]);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float dot = dots[half] + __shfl_xor_sync(0xffffffffu, dots[half], 1);
    dot += __shfl_xor_sync(0xffffffffu, dot, 2);
    if (threadIdx.x % 4 || !lane.has[half]) continue;
    dot += last(half, 0) * left.down[half] * right.down[kWidth / 4][0] +
           leads[half] * right.of_lead[kWidth / 4][0];
    float& own = lane.in_list(pass.views[step.dots], half);
    own = (step.flags & kMoreDots ? own : 0) + float(step.share) * scales[half] * dot;
  }
}

constexpr int kWarps = 4;

// As many blocks of kWarps as a multiprocessor has registers for.
template <int kWidth>
constexpr int kBlocks = kWidth == kWidestOnTensorCores ? 2
                        : kWidth == 64                 ? 3
                                                       : 4;

template <int kWidth>
__device__ __forceinline__ void start_copies(const Right<kWidth>* first, int count, int warps) {
  const int quads = count * int(sizeof(Right<kWidth>) / sizeof(Quad));
#pragma unroll 4
  for (int q = threadIdx.y * kWarpSize + threadIdx.x; q < quads; q += warps * kWarpSize) {
    start_copy(shared<Quad>() + q, reinterpret_cast<const Quad*>(first) + q);
  }
}

// Takes a warp's rows through all steps.
template <int kWidth>
__device__ __forceinline__ void run_steps(const PassSteps& pass, const Right<kWidth>* packed,
                                          const Lane& lane) {
  constexpr int kGroups = kWidth / 16;
  Left<kGroups> left;
  Quad out[2][kGroups] = {};
#pragma unroll 1
  for (int i = 0; i < pass.count; ++i) {
    const Step& step = pass.steps[i];
    const View* views = pass.views;
    __syncthreads();
    if (step.verb != Verb::kProduct) {
      const int64_t first = lane.row - threadIdx.x / 4;
      row_step<float, Known::kType>(pass, step, all_rows(pass.graphs), first,
                                    int(lesser(16, pass.graphs.nodes - first)), threadIdx.x);
      continue;
    }
    const Right<kWidth>& right = *shared<Right<kWidth>>();
    start_copies(packed + step.index, 1, kWarps);
    if (step.flags & kLoadsOut) lane.load(out, views[step.start]);
    const float weight = float(step.weight);
    const float scales[2] = {weight * lane.of_row(views[step.scale], 0),
                             weight * lane.of_row(views[step.scale], 1)};
    const float leads[2] = {lane.of_row(views[step.lead], 0), lane.of_row(views[step.lead], 1)};
    const float extras[2] = {weight * lane.of_row(views[step.extra], 0),
                             weight * lane.of_row(views[step.extra], 1)};
    const auto shift = [&](Flag flag) {
      return step.flags & flag ? reinterpret_cast<const float*>(views[step.shift].data) : nullptr;
    };
    if (step.flags & kLoadsBase) left.load(lane, views[step.base], shift(kShiftsBase));
    const Strip strips[2] = {lane.in(views[step.partner], 0, shift(kShiftsPartner)),
                             lane.in(views[step.partner], 1, shift(kShiftsPartner))};
    await_copies(), __syncthreads();

    float dots[2] = {};
#pragma unroll 1
    for (int group = 0; group < kGroups; ++group) {
      const Quad partners[2] = {strips[0].load(group), strips[1].load(group)};
      const Fragment sums[2] = {left.times(right.tiles[2 * group]),
                                left.times(right.tiles[2 * group + 1])};
      const int quad = 4 * group + threadIdx.x % 4;
      const Quad down = right.down[quad], of_lead = right.of_lead[quad];
      const Quad of_extra = right.of_extra[quad];
      Quad gains[2];
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int half = k / 4, j = k % 4;
        const float p =
            sums[j / 2](half, j % 2) * left.down[half] * down[j] + leads[half] * of_lead[j];
        gains[half][j] = scales[half] * p + extras[half] * of_extra[j];
        dots[half] += p * (step.partner ? partners[half][j] : p);
      }
      // Registers take no index that varies.
#pragma unroll
      for (int k = 0; k < kGroups; ++k) {
        if (k == group) out[0][k].add(1, gains[0]), out[1][k].add(1, gains[1]);
      }
    }
    if (step.dots) measure(pass, step, lane, left, right, scales, leads, dots);
    if (step.flags & kStoresOut) lane.store(views[step.out], out);
  }
}

template <int kWidth>
__global__ void __launch_bounds__(kWarps* kWarpSize, kBlocks<kWidth>)
    pass_kernel(const __grid_constant__ PassSteps pass, const Right<kWidth>* packed, int d) {
  const int strip = blockIdx.x * kWarps + threadIdx.y;
  run_steps<kWidth>(pass, packed, Lane(strip, int(pass.graphs.nodes), d));
}

// Neighbouring products that share their base or their result keep it in registers, as long as the
// steps between them leave it alone.
void plan_registers(PassSteps& pass) {
  Step* last = nullptr;
  bool base_changed = false, out_seen = false;
  const auto is = [&](int a, int b) { return a && b && pass.views[a].data == pass.views[b].data; };
  for (Step* step = pass.steps; step < pass.steps + pass.count; ++step) {
    if (step->verb != Verb::kProduct) {
      if (!last) continue;
      base_changed |= is(step->out, last->base);
      for (const int view : {step->out, step->start, step->base, step->right, step->partner}) {
        out_seen |= is(view, last->out);
      }
      continue;
    }
    const bool goes_on =
        last && !out_seen && is(step->out, last->out) && is(step->start, step->out);
    if (goes_on) last->flags &= ~kStoresOut;
    if (step->out) step->flags |= goes_on ? kStoresOut : kStoresOut | kLoadsOut;
    if (!last || base_changed || (step->flags ^ last->flags) & kShiftsBase ||
        !is(step->base, last->base))
      step->flags |= kLoadsBase;
    last = step, base_changed = out_seen = false;
  }
}

}  // namespace

int width_on_tensor_cores(const Stage& stage, const Step& step) {
  const int width = stage.views[step.base].cols;
  const bool sums = step.verb == Verb::kSummary;
  const auto suits = [&](int index, int cols) {
    const View& view = stage.views[index];
    const bool is_aligned =
        reinterpret_cast<uintptr_t>(view.data) % sizeof(Quad) == 0 &&
        (cols == 1 ? view.row_stride == 1 : view.row_stride % 4 == 0 && view.col_stride == 1);
    return !index || (view.dtype == DType::kFloat32 && view.cols == cols && is_aligned);
  };
  if (width % 4 || width > kWidestOnTensorCores || (sums && step.scale && step.lead)) return 0;
  for (const int list : {step.scale, step.lead, step.extra, step.dots}) {
    if (!suits(list, 1)) return 0;
  }
  for (const int tall : {step.base, step.start, step.partner, sums ? step.right : step.out}) {
    if (!suits(tall, width)) return 0;
  }
  return width;
}

void pass_on_tensor_cores(const Stage& stage, const Step* first, const Step* end, int width,
                          const Launch& launch) {
  std::vector<Step> steps(first, end), packings;
  for (Step& step : steps) {
    if (step.verb != Verb::kProduct) continue;
    Step packing{};
    packing.right = step.right, packing.index = step.index = int32_t(packings.size());
    packings.push_back(packing);
  }
  with_padded_width(width, [&](auto padded) {
    constexpr int kWidth = padded;
    using R = Right<kWidth>;
    R* packed = static_cast<R*>(stage.workspace(stage.owner, packings.size() * sizeof(R)));
    PassSteps::of(stage, packings.data(), packings.data() + packings.size(), [&](PassSteps& pass) {
      enqueue("packing", pack_kernel<kWidth>, {pass.count * R::kTiles, kWarpSize}, launch, pass,
              packed, width);
    });
    const Shape shape{ceil_div(stage.graphs.nodes, 16 * kWarps), dim3(kWarpSize, kWarps),
                      sizeof(R)};
    allow_shared_memory(pass_kernel<kWidth>, shape.shared_bytes);
    PassSteps::of(stage, steps.data(), steps.data() + steps.size(), [&](PassSteps& pass) {
      plan_registers(pass);
      enqueue("tall products", pass_kernel<kWidth>, shape, launch, pass, packed, width);
    });
  });
}

}  // namespace fastdiff::cuda
