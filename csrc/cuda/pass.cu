// A pass: a block takes a tile of rows, or a small graph, through all steps in turn.
#include "cuda/rows.cuh"
#include "cuda/tile.cuh"

namespace fastdiff::cuda {
namespace {

template <class A>
__device__ __forceinline__ void product(const PassSteps& pass, const Step& step, const Graph& graph,
                                        int64_t begin, int rows) {
  using Quad = Pack<A, 4>;
  const auto of = [&](int view) { return rows_in(pass.views[view], graph, begin, rows); };
  const auto shift = [&](Flag flag, int size) {
    return Line<A>::row(shift_in(pass.views[step.shift], step.flags, flag, graph), 0, size, 0);
  };
  const Dense base = of(step.base), right = matrix_in(pass.views[step.right], graph);
  const int depth = int(base.cols), extras = int(right.rows) - depth, width = int(right.cols);
  const int cols =
      step.out || step.partner ? int(of(step.out ? step.out : step.partner).cols) : width;
  const int i = Tile<A>::row();
  const auto list = [&](int view) { return Line<A>::column(of(view), 0, rows).get(i); };
  const auto own_row = [&](const Dense& matrix, int slot) {
    return Line<A>::row(matrix, i + slot, i + slot < rows ? cols : 0, 0);
  };
  const A weight = A(step.weight);
  Quad shares{};
#pragma unroll 1
  for (int left = 0; left < (step.dots ? width : cols); left += kTile) {
    const Fetch l = Fetch::own(base.col_stride == 1), r = Fetch::own(right.col_stride != 1);
    const auto row = Line<A>::row(base, l.i, l.i < rows ? depth : 0);
    const auto less = shift(kShiftsBase, depth);
    const auto column = Line<A>::column(right, left + r.i, left + r.i < width ? depth : 0);
    const auto on_left = [&](int k) {
      return [values = row.get(k), by = less.template get<Known::kType>(k)] {
        return values.minus(by);
      };
    };
    const auto on_right = [&](int k) { return [values = column.get(k)] { return values; }; };
    Tile<A> tile(rows, width - left, depth, l, on_left, r, on_right);
    const int j = left + Tile<A>::column();
    // Adds a list times one of the rows of `right` that the base does not reach.
    const auto add_outer = [&](int view, int below) {
      const Quad factors = list(view), values = Line<A>::row(right, depth + below, width).get(j);
#pragma unroll
      for (int slot = 0; slot < 4; ++slot) tile.sums[slot].add(factors[slot], values);
    };
    if (extras > 0) add_outer(step.lead, 0);
    Quad others[4];
    const auto load = [&](const Dense& matrix) {
#pragma unroll
      for (int slot = 0; slot < 4; ++slot) others[slot] = own_row(matrix, slot).get(j);
    };
    if (step.dots) {
      load(of(step.partner));
      const Quad by = shift(kShiftsPartner, cols).template get<Known::kType>(j);
#pragma unroll
      for (int k = 0; k < 16; ++k) {
        const int slot = k / 4, n = k % 4;
        const A p = tile.sums[slot][n], partner = step.partner ? others[slot][n] - by[n] : p;
        if (j + n < width) shares[slot] += j + n < cols ? p * partner : p;
      }
    }
    if (!step.out) continue;
    load(of(step.start));
    const Quad scales = list(step.scale);
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) tile.sums[slot] = tile.sums[slot].times(scales[slot]);
    if (extras > 1) add_outer(step.extra, 1);
    const Dense out = of(step.out);
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      others[slot].add(weight, tile.sums[slot]);
      own_row(out, slot).put(j, others[slot]);
    }
  }
  if (!step.dots) return;
#pragma unroll
  for (int slot = 0; slot < 4; ++slot) shares[slot] = sum_along_x(shares[slot]);
  if (threadIdx.x > 0) return;
  Quad dots = step.flags & kMoreDots ? list(step.dots) : Quad{};
  dots.add(list(step.scale).times(A(step.share) * weight), shares);
  Line<A>::column(of(step.dots), 0, rows).put(i, dots);
}

template <class A>
__global__ void __launch_bounds__(kThreads, 8 / sizeof(A))
    pass_kernel(const __grid_constant__ PassSteps pass) {
  constexpr int kWarpRows = kTile / (kThreads / kWarpSize);
  const int thread = threadIdx.z * blockDim.x + threadIdx.x, own = thread / kWarpSize * kWarpRows;
  // In registers, it would leave too few for two blocks.
  Chunk& chunk = *reinterpret_cast<Chunk*>(shared<char>() + Tile<A>::kBytes);
  if (thread == 0) chunk = chunk_at(pass.graphs, kTile, blockIdx.x);
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < pass.count && chunk.begin < chunk.end; ++i) {
    const Step& step = pass.steps[i];
    if (step.domain != kAnyRow && !(step.domain & chunk.graph.kind)) continue;
#pragma unroll 1
    for (int64_t top = chunk.begin; top < chunk.end; top += kTile) {
      const int rows = int(lesser(kTile, chunk.end - top));
      if (step.verb == Verb::kProduct) {
        product<A>(pass, step, chunk.graph, top, rows);
      } else {
        row_step<A>(pass, step, chunk.graph, top + own, int(lesser(kWarpRows, rows - own)),
                    thread % kWarpSize);
      }
    }
    __syncthreads();
  }
}

}  // namespace

void run(const PassArgs& stage, const Launch& launch) {
  with_accumulator(launch, [&](auto zero) {
    using A = decltype(zero);
    const Graphs& graphs = stage.graphs;
    const bool tensor_cores = std::is_same_v<A, float> && graphs.count == 1 && graphs.large == 1 &&
                              has_fast_tensor_cores(launch.device);
    std::vector<Step> steps, summaries;
    for (int i = 0; i < stage.count; ++i) {
      (stage.steps[i].verb == Verb::kSummary ? summaries : steps).push_back(stage.steps[i]);
    }
    // Runs of steps that one kernel serves: at a width on the tensor cores, or at 0 without them.
    for (const Step *first = steps.data(), *end = first, *last = first + steps.size(); first < last;
         first = end) {
      int width = kAnyWidth;
      for (; end < last; ++end) {
        const int own = tensor_cores ? width_on_tensor_cores(stage, *end) : 0;
        if (own != kAnyWidth && width != kAnyWidth && own != width) break;
        if (own != kAnyWidth) width = own;
      }
      if (width > 0) {
        pass_on_tensor_cores(stage, first, end, width, launch);
        continue;
      }
      PassSteps::of(stage, first, end, [&](const PassSteps& pass) {
        enqueue("pass", pass_kernel<A>, Tile<A>::shape(chunk_places(graphs, kTile), sizeof(Chunk)),
                launch, pass);
      });
    }
    summarize(stage, summaries, tensor_cores, launch);
  });
}

}  // namespace fastdiff::cuda
