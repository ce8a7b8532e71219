// Tall matrices times small ones, on the tensor cores.
//
// A first kernel packs each small matrix into the order in which a warp's lanes read it. In the
// second, each warp takes its rows through all steps of the pass.
#include "cuda/tensor/halves.cuh"
#include "cuda/tensor/rows.cuh"

namespace fastdiff::cuda {
namespace {

// A small matrix as the right operand of products, in tiles of eight columns.
template <int kWidth>
struct Right {
  static constexpr int kGroups = kWidth / 16, kTiles = 2 * kGroups + 1;

  Halves tiles[kTiles][kGroups][kWarpSize];  // the last has columns d and d + 1
  Quad down[kWidth / 4 + 2];                 // each column's scaling
  Quad of_lead[kWidth / 4 + 2], of_extra[kWidth / 4];
};

// What the host adds to a step's flags. The first three keep rows in registers between products.
enum HostFlag : uint16_t { kLoadsBase = 256, kLoadsOut = 512, kStoresOut = 1024, kIsList = 2048 };

struct Rights {
  View views[PassSteps::kMostSteps];
};

// A warp packs one tile of eight columns.
template <int kWidth>
__global__ void __launch_bounds__(kWarpSize)
    pack_kernel(const __grid_constant__ Rights rights, Right<kWidth>* packed, int d) {
  using R = Right<kWidth>;
  const int tile = blockIdx.x % R::kTiles, job = blockIdx.x / R::kTiles;
  const Dense source = matrix_in(rights.views[job], Graph{});
  R& out = packed[job];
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

// A lane's part of the left operand, with each row's scaling.
template <int kGroups>
struct Left {
  Halves halves[2][kGroups];
  float down[2];

  __device__ __forceinline__ void load(const Strips& base, const Strip& shift) {
    Quad values[2][kGroups];
#pragma unroll
    for (int k = 0; k < kGroups; ++k) {
      const Quad less = shift.load(k);
      values[0][k] = base[0].load(k).minus(less), values[1][k] = base[1].load(k).minus(less);
    }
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
    Fragment sum(left(0), Halves(tile[0][threadIdx.x]));
#pragma unroll
    for (int k = 1; k < kGroups; ++k) sum.add(left(k), Halves(tile[k][threadIdx.x]));
    return sum;
  }
};

// Writes a product's dots, given this lane's shares of them.
template <int kWidth>
__device__ __forceinline__ void write_dots(const Step& step, const Lane& lane,
                                           const Left<kWidth / 16>& left,
                                           const Right<kWidth>& right, const float (&scales)[2],
                                           const float (&leads)[2], const float (&dots)[2]) {
  Fragment last;
  if (step.partner) last = left.times(right.tiles[kWidth / 8]);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float dot = row_total(dots[half]);
    if (lane.column() > 0 || !lane.has[half]) continue;
    dot += last(half, 0) * left.down[half] * right.down[kWidth / 4][0] +
           leads[half] * right.of_lead[kWidth / 4][0];
    float& own = *lane.row_of(step.dots, half);
    own = (step.flags & kMoreDots ? own : 0) + float(step.share) * scales[half] * dot;
  }
}

constexpr int kWarps = 4;

// As many blocks as a multiprocessor has registers for.
template <int kWidth>
constexpr int kBlocks = kWidth == kWidestOnTensorCores ? 2
                        : kWidth == 64                 ? 3
                                                       : 4;

// Starts to bring a product's small matrix into shared memory.
template <int kWidth>
__device__ __forceinline__ void request(const Right<kWidth>* right) {
  constexpr int kQuads = sizeof(Right<kWidth>) / sizeof(Quad);
#pragma unroll 4
  for (int q = threadIdx.y * kWarpSize + threadIdx.x; q < kQuads; q += kWarps * kWarpSize) {
    start_copy(shared<Quad>() + q, reinterpret_cast<const Quad*>(right) + q);
  }
}

// Step::index counts the products. Each one's matrix is requested once the one before has ended.
template <int kWidth>
__global__ void __launch_bounds__(kWarps* kWarpSize, kBlocks<kWidth>)
    pass_kernel(const __grid_constant__ PassSteps pass, const Right<kWidth>* packed, int products,
                int d) {
  constexpr int kGroups = kWidth / 16;
  const Lane lane(pass, blockIdx.x * kWarps + threadIdx.y, d);
  if (products > 0) request(packed);
  Left<kGroups> left;
  Quad out[2][kGroups] = {};
#pragma unroll 1
  for (int i = 0; i < pass.count; ++i) {
    const Step& step = pass.steps[i];
    __syncwarp();
    if (step.verb != Verb::kProduct) {
      if (step.flags & kIsList) {
        list_step(step, lane);
      } else {
        step.verb == Verb::kDot ? dot<kGroups>(step, lane) : combine<kGroups>(step, lane);
      }
      continue;
    }
    const Right<kWidth>& right = *shared<Right<kWidth>>();
    const Strips start = lane.in(step.start);
    if (step.flags & kLoadsOut) {
#pragma unroll
      for (int k = 0; k < 2 * kGroups; ++k) out[k % 2][k / 2] = start[k % 2].load(k / 2);
    }
    const float weight = float(step.weight);
    const float scales[2] = {weight * lane.number(step.scale, 0),
                             weight * lane.number(step.scale, 1)};
    const float leads[2] = {lane.number(step.lead, 0), lane.number(step.lead, 1)};
    const float extras[2] = {weight * lane.number(step.extra, 0),
                             weight * lane.number(step.extra, 1)};
    if (step.flags & kLoadsBase) left.load(lane.in(step.base), lane.shift(step, kShiftsBase));
    const Strips partner = lane.in(step.partner);
    const Strip shift = lane.shift(step, kShiftsPartner);
    await_copies(), __syncthreads();

    float dots[2] = {};
#pragma unroll 1
    for (int group = 0; group < kGroups; ++group) {
      const Quad less = shift.load(group);
      const Quad partners[2] = {partner[0].load(group), partner[1].load(group)};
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
        dots[half] += p * (step.partner ? partners[half][j] - less[j] : p);
      }
      // Registers take no index that varies.
#pragma unroll
      for (int k = 0; k < kGroups; ++k) {
        if (k == group) out[0][k].add(1, gains[0]), out[1][k].add(1, gains[1]);
      }
    }
    if (step.dots) write_dots(step, lane, left, right, scales, leads, dots);
    if (step.index + 1 < products) {
      __syncthreads();
      request(packed + step.index + 1);
    }
    if (step.flags & kStoresOut) {
      const Strips target = lane.in(step.out);
#pragma unroll
      for (int k = 0; k < 2 * kGroups; ++k) target[k % 2].store(k / 2, out[k % 2][k / 2]);
    }
  }
}

// Neighbouring products that share their base or their result keep it in registers, as long as the
// steps between them leave it alone.
void plan_registers(PassSteps& pass) {
  Step* last = nullptr;
  bool base_changed = false, out_seen = false;
  const auto is = [&](int a, int b) { return a && b && pass.views[a].data == pass.views[b].data; };
  const auto starts_in = [&](int a, int b) {
    const auto offset = uintptr_t(pass.views[a].data) - uintptr_t(pass.views[b].data);
    return a && b && offset < pass.views[b].cols * sizeof(float);
  };
  const auto overlap = [&](int a, int b) { return starts_in(a, b) || starts_in(b, a); };
  for (Step* step = pass.steps; step < pass.steps + pass.count; ++step) {
    if (step->verb != Verb::kProduct) {
      if (!last) continue;
      base_changed |= overlap(step->out, last->base);
      for (const int view : {step->out, step->start, step->base, step->right, step->partner}) {
        out_seen |= overlap(view, last->out);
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
  const bool sums = step.verb == Verb::kSummary, is_dot = step.verb == Verb::kDot;
  const bool multiplies = sums || step.verb == Verb::kProduct;
  const int width = stage.views[multiplies || is_dot ? step.base : step.out].cols;
  const auto have = [&](int cols, bool aligned, std::initializer_list<int> views) {
    return std::all_of(views.begin(), views.end(), [&](int index) {
      const View& view = stage.views[index];
      const bool is_aligned =
          reinterpret_cast<uintptr_t>(view.data) % sizeof(Quad) == 0 &&
          (cols == 1 ? view.row_stride == 1 : view.row_stride % 4 == 0 && view.col_stride == 1);
      return !index ||
             (view.dtype == DType::kFloat32 && view.cols == cols && (is_aligned || !aligned));
    });
  };
  if (!multiplies && !step.shift &&
      have(1, false, {step.out, step.start, step.base, step.scale, step.right, step.partner})) {
    return kAnyWidth;
  }
  if (width % 4 || width > kWidestOnTensorCores || (sums && step.scale && step.lead)) return 0;
  if (!have(1, sums, {step.scale, step.lead, step.extra, step.dots})) return 0;
  if (!have(width, true, {step.base, step.partner, step.shift})) return 0;
  if (sums) return have(width, true, {step.right}) ? width : 0;
  if (is_dot) {
    const bool suits = have(width, false, {step.right}) && have(1, false, {step.start, step.out});
    return step.right && suits ? width : 0;
  }
  const bool is_known = multiplies || step.verb == Verb::kCombine;
  return is_known && have(width, true, {step.start, step.out}) ? width : 0;
}

void pass_on_tensor_cores(const Stage& stage, const Step* first, const Step* end, int width,
                          const Launch& launch) {
  std::vector<Step> steps(first, end);
  for (Step& step : steps) {
    if (step.verb == Verb::kProduct) continue;
    step.weight = weight_in(step.weight, step.flags, stage.graphs, all_rows(stage.graphs));
    if (width_on_tensor_cores(stage, step) == kAnyWidth) step.flags |= kIsList;
  }
  with_padded_width(width, [&](auto padded) {
    constexpr int kWidth = padded;
    using R = Right<kWidth>;
    const Shape shape{ceil_div(stage.graphs.nodes, 16 * kWarps), dim3(kWarpSize, kWarps),
                      sizeof(R)};
    allow_shared_memory(pass_kernel<kWidth>, shape.shared_bytes);
    PassSteps::of(stage, steps.data(), steps.data() + steps.size(), [&](PassSteps& pass) {
      Rights rights;
      int products = 0;
      for (Step* step = pass.steps; step < pass.steps + pass.count; ++step) {
        if (step->verb != Verb::kProduct) continue;
        step->index = products;
        rights.views[products++] = pass.views[step->right];
      }
      R* packed = static_cast<R*>(stage.workspace(stage.owner, products * sizeof(R)));
      enqueue("packing", pack_kernel<kWidth>, {products * R::kTiles, kWarpSize}, launch, rights,
              packed, width);
      // A small matrix's one row serves every node.
      for (View& view : pass.views) view.row_stride *= view.per == Per::kNode;
      plan_registers(pass);
      enqueue("tall products", pass_kernel<kWidth>, shape, launch, pass, packed, products, width);
    });
  });
}

}  // namespace fastdiff::cuda
