// Sums over the rows of two tall matrices, by chunks, so that the order of every sum is fixed.
#include "cpu/pass.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

enum Slot { kBase, kRight, kSpare, kFactor, kScale, kLead, kExtra, kSums };

// A multiple of the register tile. Summing more rows at a time would lose more to rounding.
constexpr int64_t kSummedRows = 60;

// The factor's rows as a transposed left operand. The column of ones, if any, gains their sum.
template <class A>
Rows<A> factor_of(const Piece<A>& piece, const Partial<A>& partial) {
  const Step& step = piece.step;
  const int64_t depth = piece.stage.views[step.base].cols, height = partial.height;
  const Rows<A> base = read<A>(piece.shifted(step.base, kShiftsBase, kBase), kBase);
  const bool is_close = base.stride * int64_t{sizeof(A)} <= kLongestStrideBytes;
  const bool has_ones = piece.stage.views[step.out].cols > partial.width;
  if (!step.scale && height == depth && !has_ones && is_close) return base;
  const Rows<A> factor = spare_rows<A>(kFactor, piece.rows, depth + 2);
  const A *scale = piece.list(step.scale, kScale), *lead = piece.list(step.lead, kLead);
  const A* extra = piece.list(step.extra, kExtra);
  for (int64_t i = 0; i < piece.rows; ++i) {
    assign(factor[i], depth, [by = scale[i]](auto base) { return by * base; }, base[i]);
    factor[i][depth] = scale[i] * lead[i], factor[i][depth + 1] = extra[i];
  }
  if (has_ones) {
    for_each_vector<A>(0, height, [&](int64_t j, auto lanes) {
      constexpr int kCount = decltype(lanes)::value;
      Vec<A, kCount> sums[4] = {};
      for (int64_t i = 0; i < piece.rows; i += 4) {
        for (int k = 0; k < 4; ++k) {
          if (i + k < piece.rows) sums[k] += load<kCount>(factor[i + k] + j);
        }
      }
      A* own = partial.sums() + j;
      store(own, load<kCount>(own) + ((sums[0] + sums[1]) + (sums[2] + sums[3])));
    });
  }
  return factor;
}

// Rows that are added after a far larger one lose their low bits, so a partial sum ends with it.
template <class A>
int64_t rows_through_peak(const A* scale, int64_t rows) {
  constexpr A kPeak = 64;
  const A usual = scale[0] < scale[rows - 1] ? scale[0] : scale[rows - 1];
  for (int64_t i = 0; usual > 0 && i < rows; ++i) {
    if (scale[i] > kPeak * usual) return i + 1;
  }
  return rows;
}

// A weighted Gram matrix is symmetric, which saves almost half the arithmetic.
bool is_symmetric(const Step& step) {
  return step.base == step.right && !(step.flags & kShiftsBase) == !(step.flags & kShiftsRight);
}

template <class A>
void summarize_columns(const Rows<A>& factor, const Rows<A>& right, int64_t rows,
                       const Partial<A>& partial) {
  double* __restrict sums = scratch<double>(kSums, partial.height);
  for (int64_t j = 0; j < partial.width; ++j) {
    std::memset(sums, 0, partial.height * sizeof(double));
    for (int64_t i = 0; i < rows; i += 4) {
      const auto row = [&](int64_t n) { return factor[smaller(i + n, rows - 1)]; };
      const auto by = [&](int64_t n) { return i + n < rows ? double(right[i + n][j]) : 0; };
      const A *a = row(0), *b = row(1), *c = row(2), *d = row(3);
      const double u = by(0), v = by(1), w = by(2), x = by(3);
      for (int64_t k = 0; k < partial.height; ++k)
        sums[k] += (u * a[k] + v * b[k]) + (w * c[k] + x * d[k]);
    }
    for (int64_t k = 0; k < partial.height; ++k)
      partial.rows[k][j] = A(partial.rows[k][j] + sums[k]);
  }
}

}  // namespace

template <class A>
void summarize(const Piece<A>& whole, const Partial<A>& partial, bool first, const NextRows& next) {
  const Step& step = whole.step;
  const bool overwrites =
      first && whole.rows > 0 && partial.width > kMostThinColumns && !is_symmetric(step);
  A* zeros = overwrites ? partial.sums() : partial.rows.data;
  if (first) std::memset(zeros, 0, (partial.sums() + partial.height - zeros) * sizeof(A));
  const int64_t width = partial.width,
                even = ceil_div(whole.rows, larger(1, ceil_div(whole.rows, kSummedRows)));
  for (int64_t begin = 0, rows; begin < whole.rows; begin += rows) {
    rows = smaller(even, whole.rows - begin);
    if (step.flags & kUneven)
      rows = rows_through_peak(whole.list(step.scale, kScale) + begin, rows);
    const Piece<A> piece{whole.stage, step, whole.graph, whole.begin + begin, rows};
    const Rows<A> factor = factor_of(piece, partial);
    const Dense right = piece.shifted(step.right, kShiftsRight, kSpare);
    if (width <= kMostThinColumns) {
      summarize_columns(factor, read<A>(right, kSpare), rows, partial);
      continue;
    }
    TileProduct<A> tile{partial.height, width, rows, factor.data, factor.stride, true, {}, {}, {}};
    tile.b = panels_of<A>(right, kRight, kSpare);
    tile.c = partial.rows.data, tile.c_stride = partial.stride;
    tile.accumulate = begin || !overwrites;
    tile.symmetric_rows = is_symmetric(step) ? width : 0;
    multiply(tile, begin ? NextRows{} : next);
  }
}

template <class A>
void total(const Stage& stage, const Step& step, A* partials, int64_t chunk_rows, int64_t rank,
           int64_t top, int64_t bottom) {
  const View& view = stage.views[step.out];
  const Graph graph =
      view.per == Per::kGraph ? large_graph(stage.graphs, rank) : all_rows(stage.graphs);
  const Rows<double> sums = spare_rows<double>(kSums, bottom - top, view.cols + 1);
  std::memset(sums.data, 0, (bottom - top) * sums.stride * sizeof(double));
  const int64_t mirrored = is_symmetric(step) ? stage.views[step.right].cols : 0;
  const int64_t end = ceil_div(graph.first + graph.size, chunk_rows);
  for (int64_t chunk = graph.first / chunk_rows; chunk < end; ++chunk) {
    const Partial<A> partial(stage, step, partials, chunk + rank);
    for (int64_t i = top; i < bottom; ++i) {
      double* __restrict own = sums[i - top];
      const A* __restrict part = partial.rows[i];
      for (int64_t j = i < mirrored ? top : 0; j < partial.width; ++j) own[j] += part[j];
      own[partial.width] += partial.sums()[i];
    }
  }
  // The rows of a symmetric sum start at their diagonal, and also fill the columns below it.
  const Dense out = matrix_in(view, graph);
  for (int64_t i = top; i < bottom; ++i) {
    const int64_t from = i < mirrored ? i : 0;
    const auto own = [&](int64_t count) {
      return Rows<double>{sums[i - top] + from, 0}.dense(1, count);
    };
    convert(transposed(rows_of(transposed(rows_of(out, i, 1)), from, view.cols - from)),
            own(view.cols - from));
    if (i < mirrored)
      convert(rows_of(transposed(rows_of(out, i, mirrored - i)), i, 1), own(mirrored - i));
  }
}

#define FASTDIFF_INSTANTIATE(A)                                                       \
  template void summarize(const Piece<A>&, const Partial<A>&, bool, const NextRows&); \
  template void total(const Stage&, const Step&, A*, int64_t, int64_t, int64_t, int64_t);
FASTDIFF_INSTANTIATE(float)
FASTDIFF_INSTANTIATE(double)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
