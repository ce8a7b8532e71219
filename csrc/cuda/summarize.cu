// Sums over the rows of two tall matrices, by chunks, so that the order of every sum is fixed.
#include "cuda/line.cuh"
#include "cuda/tile.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kLongestChunk = 4096, kBlocksPerMultiprocessor = 4;

__host__ __device__ int64_t tiles_of(const Summary& job) {
  return ceil_div(job.out.rows, kTile) * ceil_div(job.out.cols, kTile);
}

// A sum over all rows sees one graph.
__host__ __device__ Graphs graphs_of(const Summary& job, const Graphs& graphs) {
  return job.out.per == Per::kGraph ? graphs : Graphs{nullptr, nullptr, 1, 1, graphs.nodes, -1, 0};
}

// Sums a few columns in double, which most cards do slowly: so no lane computes on padding.
template <class A, class Factor, class Values>
__device__ __forceinline__ void sum_thin(int rows, int cols, Fetch own, Factor factor,
                                         Values values, A* out) {
  constexpr int kCols = kMostThinColumns + 1;
  double sums[kCols] = {};
#pragma unroll 1
  for (int k = own.k; k < rows; k += kTileDepth) {
    const auto factors = factor(k);
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      if (j >= cols) break;
      const auto right = values[j](k)(), left = factors();
#pragma unroll
      for (int n = 0; n < 4; ++n) sums[j] += double(left[n]) * double(right[n]);
    }
  }
  auto* shares = shared<double[kCols][kTile]>();
#pragma unroll
  for (int j = 0; j < kCols; ++j) shares[own.k / 4][j][own.i] = sums[j];
  __syncthreads();
  const int j = own.k / 4;
  if (!out || j >= cols) return;
  double total = 0;
  for (int share = 0; share < kThreads / kTile; ++share) total += shares[share][j][own.i];
  out[j] = A(total);
}

template <class A, bool kThin>
__global__ void __launch_bounds__(kThreads, 8 / sizeof(A))
    chunk_kernel(const __grid_constant__ Jobs<Summary> jobs, Graphs graphs) {
  const int number = jobs.own(), block = jobs.block_in(number);
  const Summary& job = jobs.list[number];
  const int tiles = int(tiles_of(job)), down = int(ceil_div(job.out.rows, kTile));
  const Chunk chunk = chunk_at(graphs_of(job, graphs), job.chunk_rows, block / tiles);
  if (chunk.begin >= chunk.end || chunk.graph.kind == kSmall) return;
  const int top = block % tiles % down * kTile, left = block % tiles / down * kTile;
  const int rows = int(chunk.end - chunk.begin), depth = job.base.cols;
  const auto column = [&](const View& view, int j, bool is_present) {
    const Dense matrix = rows_in(view, chunk.graph, chunk.begin, rows);
    return Line<A>::column(is_present ? matrix : Dense{}, j, rows);
  };
  const auto shift = [&](Flag flag, int j, int cols) {
    return j < cols ? get<A>(shift_in(job.shift, job.flags, flag, chunk.graph), 0, j, 0) : 0;
  };
  // Beyond the last row the factor is zero, since its scales are.
  const Fetch own = Fetch::own(false);
  const int i = top + own.i;
  const View& source = i < depth ? job.base : i == depth ? job.lead : job.extra;
  const auto factor = [line = column(source, i < depth ? i : 0, i < job.out.rows),
                       scales = column(job.scale, 0, i <= depth),
                       less = shift(kShiftsBase, i, depth)](int k) {
    return [values = line.get(k), by = scales.get(k), less] {
      Pack<A, 4> scaled{};
      scaled.add(by, values.minus({{less, less, less, less}}));
      return scaled;
    };
  };
  const auto values_of = [&](int j) {
    return [line = column(job.right, j, j < job.right.cols),
            less = shift(kShiftsRight, j, job.right.cols)](int k) {
      return [values = line.get(k), less] { return values.minus({{less, less, less, less}}); };
    };
  };
  A* partial = static_cast<A*>(job.partials) + (chunk.number + chunk.graph.rank) * job.size();
  if constexpr (kThin) {
    const decltype(values_of(0)) values[] = {values_of(0), values_of(1), values_of(2)};
    static_assert(sizeof values / sizeof *values == kMostThinColumns + 1);
    sum_thin(rows, job.out.cols, own, factor, values,
             i < job.out.rows ? partial + i * job.stride : nullptr);
  } else {
    const Tile<A> tile(job.out.rows - top, job.out.cols - left, rows, own, factor, own,
                       values_of(left + own.i));
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      const int row = top + tile.row() + k / 4, j = left + tile.column() + k % 4;
      if (row < job.out.rows && j < job.out.cols)
        partial[row * job.stride + j] = tile.sums[k / 4][k % 4];
    }
  }
}

// Lanes take entries, and warps share out the chunks.
template <class A>
__global__ void __launch_bounds__(kThreads)
    total_kernel(const __grid_constant__ Jobs<Summary> jobs, Graphs graphs) {
  const int number = jobs.own(), block = jobs.block_in(number);
  const Summary& job = jobs.list[number];
  const int blocks = int(ceil_div(job.out.rows * job.out.cols, kWarpSize));
  const Graph graph = large_graph(graphs_of(job, graphs), block / blocks);
  const int entry = block % blocks * kWarpSize + threadIdx.x;
  const int i = entry / job.out.cols, j = entry % job.out.cols, depth = job.base.cols;
  double sum = 0;
  if (i < job.out.rows) {
    const int row = (i < depth ? i : i - depth + job.product_rows) * job.stride;
    const int column = j < job.right.cols ? j : job.product_cols;
    const int64_t end = ceil_div(graph.first + graph.size, job.chunk_rows);
#pragma unroll 8
    for (int64_t chunk = graph.first / job.chunk_rows + threadIdx.y; chunk < end;
         chunk += blockDim.y) {
      sum += static_cast<A*>(job.partials)[(chunk + graph.rank) * job.size() + row + column];
    }
  }
  double* shares = shared<double>() + threadIdx.x;
  shares[threadIdx.y * kWarpSize] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || i >= job.out.rows) return;
  for (int share = kWarpSize; share < kThreads; share += kWarpSize) sum += shares[share];
  put(matrix_in(job.out, graph), i, j, sum);
}

}  // namespace

void summarize(const Stage& stage, const std::vector<Step>& steps, bool tensor_cores,
               const Launch& launch) {
  if (steps.empty()) return;
  const Graphs& graphs = stage.graphs;
  const int64_t blocks =
      kBlocksPerMultiprocessor * attribute(cudaDevAttrMultiProcessorCount, launch.device);
  std::vector<Summary> all, plain, thin;
  std::vector<Summary*> fast;
  all.reserve(steps.size());
  for (const Step& step : steps) {
    const View* views = stage.views;
    const int depth = views[step.base].cols, width = views[step.right].cols;
    Summary& job = all.emplace_back(Summary{
        views[step.out], views[step.base], views[step.scale], views[step.lead], views[step.extra],
        views[step.right], views[step.shift], nullptr, 0, depth, width, width + 1, step.flags});
    const int64_t rows =
        greater(lesser(depth, width), ceil_div(graphs.nodes * tiles_of(job), blocks));
    job.chunk_rows = int(lesser(kLongestChunk, ceil_div(rows, kTile) * kTile));
    const bool fits = fast.empty() || fast[0]->base.cols == depth;
    if (tensor_cores && fits && width_on_tensor_cores(stage, step)) fast.push_back(&job);
  }
  lay_out_for_tensor_cores(fast, graphs.nodes, launch);

  with_accumulator(launch, [&](auto zero) {
    using A = decltype(zero);
    const auto room = [&](const Summary& job) {
      const int64_t chunks =
          ceil_div(graphs.nodes, job.chunk_rows) + graphs_of(job, graphs).large - 1;
      return ceil_div(chunks * job.size(), 4) * 4;
    };
    int64_t size = 0;
    for (const Summary& job : all) size += room(job);
    A* space = static_cast<A*>(stage.workspace(stage.owner, size * sizeof(A)));
    for (Summary& job : all) {
      job.partials = space, space += room(job);
      if (!std::count(fast.begin(), fast.end(), &job))
        (job.right.cols > kMostThinColumns ? plain : thin).push_back(job);
    }
    sum_on_tensor_cores(fast, graphs.nodes, launch);
    const auto chunks = [&](const Summary& job, int) {
      return chunk_places(graphs_of(job, graphs), job.chunk_rows) * tiles_of(job);
    };
    Jobs<Summary>::of(plain, chunks, [&](const auto& jobs, int64_t count) {
      enqueue("summary", chunk_kernel<A, false>, Tile<A>::shape(count), launch, jobs, graphs);
    });
    Jobs<Summary>::of(thin, chunks, [&](const auto& jobs, int64_t count) {
      enqueue("summary", chunk_kernel<A, true>, Tile<A>::shape(count), launch, jobs, graphs);
    });
    const auto entries = [&](const Summary& job, int) {
      return graphs_of(job, graphs).large * ceil_div(job.out.rows * job.out.cols, kWarpSize);
    };
    Jobs<Summary>::of(all, entries, [&](const auto& jobs, int64_t count) {
      enqueue("summary", total_kernel<A>,
              {count, dim3(kWarpSize, kThreads / kWarpSize), kThreads * sizeof(double)}, launch,
              jobs, graphs);
    });
  });
}

}  // namespace fastdiff::cuda
