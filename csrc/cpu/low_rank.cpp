// Products of a tall matrix with small ones, graph by graph. args.h has the equations.
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int64_t kRowsPerTile = 96;

template <class A>
RowTerms<A> terms_of(const Factor& factor) {
  return {static_cast<const A*>(factor.scale), static_cast<const A*>(factor.extra), factor.extras,
          factor.extras};
}

// Calls consume(product, graph, begin) for each tile of the rows, to run [scale base, extra]
// right[graph]. The product is aimed at scratch memory, which has `cols` columns.
template <class T, class Consume>
void for_each_tile(const Matrix& base, const RowTerms<Acc<T>>& terms, const Stack& right,
                   int64_t cols, const Segments& segments, const Launch& launch, Consume consume) {
  using A = Acc<T>;
  const int64_t rows = base.rows, depth = base.cols + terms.extras;
  const int64_t step =
      smaller(16 * kRowsPerTile, round_up(ceil_div(rows + 1, 4 * launch.threads), 12));
  parallel(launch, ceil_div(rows, step), rows * (depth + 8) * (cols + 8) / 4, [&](Tasks& tasks) {
    Panels<A> b{};
    A* c = scratch<A>(2, kRowsPerTile * padded<A>(cols));
    int64_t packed = -1;
    const auto piece = [&](int64_t graph, int64_t begin, int64_t stop) {
      if (const int64_t offset = graph * right.graph_stride; offset != packed) {
        const A* matrix = static_cast<const A*>(right.data) + (packed = offset);
        b = pack_panels(matrix, right.row_stride, right.col_stride, depth, cols,
                        scratch<A>(1, depth * padded<A>(cols)));
      }
      for (; begin < stop; begin += kRowsPerTile) {
        const RowTerms<A> own{terms.scale ? terms.scale + begin : nullptr,
                              terms.extra + begin * terms.extra_stride, terms.extras,
                              terms.extra_stride};
        TileProduct<A> tile{smaller(kRowsPerTile, stop - begin),
                            cols,
                            base.cols,
                            nullptr,
                            0,
                            false,
                            b,
                            c,
                            padded<A>(cols),
                            false,
                            {},
                            own};
        read_rows<T>(tile, base, begin);
        consume(tile, graph, begin);
      }
    };
    for (int64_t task; tasks.take(task);) {
      for_each_piece(segments, task * step, smaller(rows, (task + 1) * step), piece);
    }
  });
}

// Runs a tile's product, and calls finish(row, result) on each row. `touched` is fetched meanwhile.
template <class T, class Finish>
void finish_rows(const TileProduct<Acc<T>>& tile, int64_t begin, const Matrix (&touched)[3],
                 Finish finish) {
  const int64_t end = begin + tile.rows;
  multiply<T>(tile, {{touched[0], touched[1], touched[2]}, end, end + tile.rows});
  for (int64_t i = 0; i < tile.rows; ++i) finish(begin + i, tile.c + i * tile.c_stride);
}

// Expands a single column, which would fill one lane of a tile.
template <class T>
void expand_column(const ExpandArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const Factor& factor = args.factor;
  const int64_t rows = factor.base.rows, cols = factor.base.cols, extras = factor.extras;
  const auto piece = [&](int64_t graph, int64_t begin, int64_t end) {
    const A* summary = static_cast<const A*>(args.summary.data) + graph * args.summary.graph_stride;
    A* column = scratch<A>(0, cols + extras);
    for (int64_t i = 0; i < cols + extras; ++i) column[i] = summary[i * args.summary.row_stride];
    for (int64_t row = begin; row < end; ++row) {
      const A sum = row_times<T>(factor, row, column);
      write_row(row_of<T>(args.out, row), &sum, 1, args.accumulate);
    }
  };
  parallel_rows(launch, rows, 1024, rows * cols, [&](int64_t first, int64_t stop) {
    for_each_piece(args.segments, first, stop, piece);
  });
}

template <class T>
void expand(const ExpandArgs& args, const Launch& launch) {
  using A = Acc<T>;
  if (args.out.cols == 1) return expand_column<T>(args, launch);
  const Matrix &base = args.factor.base, &out = args.out;
  const auto consume = [&](const TileProduct<A>& tile, int64_t, int64_t begin) {
    const int64_t end = begin + tile.rows;
    multiply_into<T>(tile, out, begin, args.accumulate, {{base, out, {}}, end, end + tile.rows});
  };
  for_each_tile<T>(base, terms_of<A>(args.factor), args.summary, out.cols, args.segments, launch,
                   consume);
}

template <class T>
void pullback(const PullbackArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const Factor& factor = args.factor;
  const Stack& summary = args.summary;
  const Stack transposed{summary.data, summary.graph_stride, summary.col_stride,
                         summary.row_stride};
  const int64_t cols = factor.base.cols, width = args.z.cols;
  const auto consume = [&](const TileProduct<A>& tile, int64_t graph, int64_t begin) {
    // The few extra columns would waste most of a vector in the tile, so they are dot products.
    const A* rows = static_cast<const A*>(summary.data) + graph * summary.graph_stride;
    A* extras = scratch<A>(0, factor.extras * width);
    for (int64_t e = 0; e < factor.extras; ++e) {
      const A* row = rows + (cols + e) * summary.row_stride;
      for (int64_t i = 0; i < width; ++i) extras[e * width + i] = row[i * summary.col_stride];
    }
    const auto finish = [&](int64_t row, const A* result) {
      static_cast<A*>(args.grad_scale)[row] += dot(row_of<T>(factor.base, row), result, cols);
      add_scaled(row_of<T>(args.grad_base, row), scale_of<T>(factor, row), result, cols);
      A* grad_extra = static_cast<A*>(args.grad_extra) + row * factor.extras;
      for (int64_t e = 0; e < factor.extras; ++e) {
        grad_extra[e] += dot(row_of<T>(args.z, row), extras + e * width, width);
      }
    };
    finish_rows<T>(tile, begin, {args.z, factor.base, args.grad_base}, finish);
  };
  for_each_tile<T>(args.z, {}, transposed, cols, args.segments, launch, consume);
}

template <class T>
void row_norms(const RowNormsArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const Matrix& x = args.x;
  const Stack& projection = args.projection;
  A* out = static_cast<A*>(args.out);
  if (!projection.data) {
    return parallel_rows(launch, x.rows, 512, x.rows * x.cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        out[row] = std::sqrt(dot(row_of<T>(x, row), row_of<T>(x, row), x.cols));
      }
    });
  }
  const A one = 1;
  const int64_t whole[] = {0, x.rows};
  const auto finish = [&](int64_t row, const A* result) {
    out[row] = std::sqrt(dot(result, result, args.width));
  };
  for_each_tile<T>(x, {nullptr, &one, 1, 0}, projection, args.width, {whole, 1}, launch,
                   [&](TileProduct<A> tile, int64_t, int64_t begin) {
                     tile.triangular = args.triangular;
                     finish_rows<T>(tile, begin, {x, {}, {}}, finish);
                   });
}

template <class T>
void row_dots(const RowDotsArgs& args, const Launch& launch) {
  const Matrix& x = args.x;
  parallel_rows(launch, x.rows, 1024, x.rows * x.cols, [&](int64_t first, int64_t stop) {
    for_each_piece(args.segments, first, stop, [&](int64_t graph, int64_t begin, int64_t end) {
      const auto* vector = static_cast<const Acc<T>*>(args.vectors) + graph * x.cols;
      for (int64_t row = begin; row < end; ++row) {
        static_cast<Acc<T>*>(args.out)[row] = dot(row_of<T>(x, row), vector, x.cols);
      }
    });
  });
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(ExpandArgs, expand)
FASTDIFF_DEFINE_KERNEL(PullbackArgs, pullback)
FASTDIFF_DEFINE_KERNEL(RowNormsArgs, row_norms)
FASTDIFF_DEFINE_KERNEL(RowDotsArgs, row_dots)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
