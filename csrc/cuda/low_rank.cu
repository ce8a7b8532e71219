// Tall products, graph by graph. args.h has the equations.
#include "cuda/low_rank.cuh"
#include "cuda/tile.cuh"

namespace fastdiff::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads) summarize_kernel(SummarizeArgs args) {
  using Scalar = Accumulator<T>;
  const int64_t rank = width_of(args.factor), width = args.z.cols;
  const TileIndex index = tile_index(rank, width);
  const Part part(args.segments, args.chunk_rows, index.result);
  if (part.rows <= 0) return;
  const auto left = operand(rank - index.row, false, [&](int64_t i, int64_t k) {
    return entry<T>(args.factor, part.first + k, index.row + i);
  });
  const auto right = operand(width - index.column, false, [&](int64_t j, int64_t k) {
    return widen(at<T>(args.z, part.first + k, index.column + j));
  });
  const Tile<Scalar> tile(part.rows, left, right);
  const Matrix partials{args.partials, 0, width, width};
  tile.for_each([&](int slot, int j, Scalar value) {
    at<Scalar>(partials, index.result * rank + index.row + tile.row(slot), index.column + j) =
        value;
  });
}

// A thread adds up one entry of one graph's summary.
template <class Scalar>
__global__ void __launch_bounds__(kThreads) add_parts_kernel(SummarizeArgs args) {
  const int64_t size = width_of(args.factor) * args.z.cols;
  const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x, graph = index / size;
  if (graph >= args.segments.count) return;
  const int64_t begin = args.segments.ptr[graph], end = args.segments.ptr[graph + 1];
  const int64_t last = begin < end ? (end - 1) / args.chunk_rows : -1;
  double sum = 0;
#pragma unroll 8
  for (int64_t chunk = begin / args.chunk_rows; chunk <= last; ++chunk) {
    sum += element<Scalar>(args.partials, chunk * size + index);
  }
  static_cast<Scalar*>(args.out)[index] = Scalar(sum);
}

template <class T>
__global__ void __launch_bounds__(kThreads) expand_kernel(ExpandArgs args) {
  using Scalar = Accumulator<T>;
  const TileIndex index = tile_index(kTile, args.out.cols);
  const Part part(args.segments, kTile, index.result);
  if (part.rows <= 0) return;
  const auto left = operand(part.rows, true, [&](int64_t i, int64_t k) {
    return entry<T>(args.factor, part.first + i, k);
  });
  const auto right = operand(args.out.cols - index.column, args.summary.row_stride == 1,
                             [&](int64_t j, int64_t k) {
                               return entry<Scalar>(args.summary, part.graph, k, index.column + j);
                             });
  const Tile<Scalar> tile(width_of(args.factor), left, right);
  tile.for_each([&](int slot, int j, Scalar value) {
    put(at<T>(args.out, part.first + tile.row(slot), index.column + j), value, args.accumulate);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) pullback_kernel(PullbackArgs args) {
  using Scalar = Accumulator<T>;
  const Factor& factor = args.factor;
  const Part part(args.segments, kTile, blockIdx.x);
  if (part.rows <= 0) return;
  const auto left = operand(part.rows, true, [&](int64_t i, int64_t k) {
    return widen(at<T>(args.z, part.first + i, k));
  });
  Scalar dots[kPerLane] = {};
  for (int64_t first = 0; first < width_of(factor); first += kTile) {
    const auto right =
        operand(width_of(factor) - first, args.summary.col_stride == 1, [&](int64_t j, int64_t k) {
          return entry<Scalar>(args.summary, part.graph, first + j, k);
        });
    const Tile<Scalar> tile(args.z.cols, left, right);
    tile.for_each([&](int slot, int j, Scalar value) {
      const int64_t row = part.first + tile.row(slot), column = first + j;
      if (column < factor.base.cols) {
        dots[slot] += value * widen(at<T>(factor.base, row, column));
        put(at<T>(args.grad_base, row, column), scale_of<Scalar>(factor, row) * value, true);
      } else {
        static_cast<Scalar*>(args.grad_extra)[row * factor.extras + column - factor.base.cols] +=
            value;
      }
    });
  }
  Tile<Scalar>::for_row_totals(part.rows, dots, [&](int row, Scalar dot) {
    static_cast<Scalar*>(args.grad_scale)[part.first + row] += dot;
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads) projected_norms_kernel(RowNormsArgs args) {
  using Scalar = Accumulator<T>;
  const int64_t top = int64_t(blockIdx.x) * kTile, depth = args.x.cols;
  const auto left = operand(args.x.rows - top, true,
                            [&](int64_t i, int64_t k) { return widen(at<T>(args.x, top + i, k)); });
  Scalar squares[kPerLane] = {};
  for (int64_t first = 0; first < args.width; first += kTile) {
    const auto weight = [&](int64_t j, int64_t k) {
      return entry<Scalar>(args.projection, 0, k, first + j);
    };
    const Tile<Scalar> tile(depth, left,
                            operand(args.width - first, args.projection.row_stride == 1, weight));
    tile.for_each([&](int slot, int j, Scalar value) {
      value += weight(j, depth);
      squares[slot] += value * value;
    });
  }
  Tile<Scalar>::for_row_totals(left.size, squares, [&](int row, Scalar sum) {
    static_cast<Scalar*>(args.out)[top + row] = sqrt(sum);
  });
}

// Without vectors, the norm of each row.
template <class P>
__global__ void __launch_bounds__(kThreads) row_dots_kernel(RowDotsArgs args) {
  using Scalar = typename P::Scalar;
  const int64_t row = team_index();
  if (row >= args.x.rows) return;
  const int64_t start = args.vectors ? graph_of(args.segments, row) * args.x.cols : 0;
  Scalar sum = 0;
  for_columns<P>(args.x.cols, [&](int64_t column) {
    const auto x = P::load(args.x, row, column);
    sum += x.dot(args.vectors ? P::Wide::from(args.vectors, start + column) : x);
  });
  sum = sum_along_x(sum);
  if (threadIdx.x == 0) static_cast<Scalar*>(args.out)[row] = args.vectors ? sum : sqrt(sum);
}

}  // namespace

void run(const SummarizeArgs& args, const Launch& launch) {
  const int64_t rank = width_of(args.factor), width = args.z.cols;
  const int64_t parts = Part::count(args.segments, args.chunk_rows, args.z.rows);
  with_type(launch, [&](auto zero) {
    using T = decltype(zero);
    using Scalar = Accumulator<T>;
    enqueue("summarize", summarize_kernel<T>, Tile<Scalar>::shape(parts * tile_count(rank, width)),
            launch, args);
    enqueue("summarize", add_parts_kernel<Scalar>,
            {ceil_div(args.segments.count * rank * width, kThreads)}, launch, args);
  });
}

void run(const ExpandArgs& args, const Launch& launch) {
  const int64_t parts = Part::count(args.segments, kTile, args.out.rows);
  with_type(launch, [&](auto zero) {
    using T = decltype(zero);
    enqueue("expand", expand_kernel<T>,
            Tile<Accumulator<T>>::shape(parts * tile_count(kTile, args.out.cols)), launch, args);
  });
}

void run(const PullbackArgs& args, const Launch& launch) {
  const int64_t parts = Part::count(args.segments, kTile, args.z.rows);
  with_type(launch, [&](auto zero) {
    using T = decltype(zero);
    enqueue("pullback", pullback_kernel<T>, Tile<Accumulator<T>>::shape(parts), launch, args);
  });
}

void run(const RowNormsArgs& args, const Launch& launch) {
  if (!args.projection.data) return run(RowDotsArgs{args.x, nullptr, {}, args.out}, launch);
  with_type(launch, [&](auto zero) {
    using T = decltype(zero);
    enqueue("row norms", projected_norms_kernel<T>,
            Tile<Accumulator<T>>::shape(ceil_div(args.x.rows, kTile)), launch, args);
  });
}

void run(const RowDotsArgs& args, const Launch& launch) {
  with_pack(launch, {args.x, array(args.vectors)}, [&](auto pack) {
    using P = decltype(pack);
    enqueue("row dots", row_dots_kernel<P>, teams(args.x.rows, args.x.cols / P::kSize), launch,
            args);
  });
}

}  // namespace fastdiff::cuda
