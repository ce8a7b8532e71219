#include "cpu/layer/passes.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// Whole register tiles. A sum over more rows at a time would round worse.
constexpr int64_t kPassRows = 60;
constexpr int kSlots = 3;

template <class A>
View<A> partial_of(const Layer& layer, int64_t chunk, int slot) {
  return view_of<A>(layer.partials, chunk * kSlots + slot, layer.x.cols + 2, layer.partial_stride);
}

}  // namespace

template <class A>
void Tile<A>::expand(const Matrix& out, const Factor& factor, const Packed<A>& right,
                     bool accumulate) {
  multiply_into<A>(into_scratch(factor, right), out, begin, accumulate,
                   unfetched({factor.base, out}));
}

template <class A>
View<A> Tile<A>::product(const Factor& factor, const Packed<A>& right,
                         std::initializer_list<Matrix> touched) {
  const TileProduct<A> tile = into_scratch(factor, right);
  touch({factor.base});
  multiply<A>(tile, unfetched(touched));
  return {tile.c, tile.rows, tile.cols, tile.c_stride};
}

template <class A>
Matrix Tile<A>::local_rows(int64_t cols) const {
  const auto first = reinterpret_cast<uintptr_t>(scratch<A>(3, kPassRows * cols));
  return {reinterpret_cast<void*>(first - begin * cols * sizeof(A)), end, cols, cols};
}

template <class A>
void Tile<A>::write(const Matrix& target, const Matrix& source, bool accumulate) {
  touch({target, source});
  for (int64_t row = begin; row < end; ++row) {
    write_row(row_of<A>(target, row), row_of<A>(source, row), source.cols, accumulate);
  }
}

template <class A>
void Tile<A>::summarize(int slot, const Factor& factor, const Matrix& z, bool upper_half) {
  const int64_t cols = factor.base.cols, height = width_of(factor);
  const A* a = row_of<A>(factor.base, begin);
  int64_t stride = factor.base.stride;
  if (factor.scale || factor.extras || stride * int64_t{sizeof(A)} > kLongestStrideBytes) {
    stride = padded<A>(height);
    A* packed = scratch<A>(0, kPassRows * stride);
    pack_factor<A>(factor, begin, end, 0, factor.extra ? height : cols, packed, stride);
    for (int64_t i = 0; factor.extras && !factor.extra && i < end - begin; ++i)
      packed[i * stride + cols] = 1;
    a = packed;
  }
  const Panels<A> b = panels_of<A>(z, begin, end, scratch<A>(1, kPassRows * padded<A>(z.cols)));
  const View<A> c = partial_of<A>(layer_, chunk_, slot);
  TileProduct<A> tile{height, z.cols, end - begin, a, stride, true, b, c.data, c.stride, !first_};
  if (upper_half) tile.symmetric = {cols, 0};
  multiply<A>(tile, unfetched({factor.base, z}));
}

template <class A>
void Tile<A>::summarize_column(int slot, int64_t index, const Factor& factor, View<A> column) {
  A* sums = scratch<A>(0, width_of(factor));
  sum_rows<A>(factor, begin, end, [&](int64_t row) { return column(row, 0); }, sums);
  write_row(partial_of<A>(layer_, chunk_, slot).row(index), sums, width_of(factor), !first_);
}

template <class A>
void Tile<A>::touch(std::initializer_list<Matrix> matrices) {
  for (const Matrix& matrix : matrices) {
    bool seen = touched_count_ == kMostTouched;
    for (int i = 0; i < touched_count_; ++i) seen |= touched_[i].data == matrix.data;
    if (!seen) touched_[touched_count_++] = matrix;
  }
}

template <class A>
TileProduct<A> Tile<A>::into_scratch(const Factor& factor, const Packed<A>& right) const {
  static constexpr A kOne = 1;
  const Matrix& base = factor.base;
  const int64_t stride = padded<A>(right.cols);
  TileProduct<A> tile{end - begin, right.cols, base.cols,    row_of<A>(base, begin),
                      base.stride, false,      right.panels, scratch<A>(2, kPassRows * stride),
                      stride};
  tile.triangular = right.triangular;
  tile.terms = {nullptr, &kOne, factor.extras, 0};
  if (factor.scale) tile.terms.scale = static_cast<const A*>(factor.scale) + begin;
  if (factor.extra)
    tile.terms.extra = extras_of<A>(factor, begin), tile.terms.extra_stride = factor.extras;
  return tile;
}

template <class A>
Upcoming Tile<A>::unfetched(std::initializer_list<Matrix> touched) {
  touch(touched);
  Upcoming upcoming{{}, end, 2 * end - begin};
  for (Matrix& matrix : upcoming.matrices) {
    if (fetched_ < touched_count_) matrix = touched_[fetched_++];
  }
  return upcoming;
}

template <class A>
Passes<A>::Passes(const Layer& layer, const Launch& launch)
    : layer_(layer),
      launch_(launch),
      chunk_rows_(round_up(ceil_div(layer.x.rows, layer.chunks), kTileRows)),
      chunks_(ceil_div(layer.x.rows, chunk_rows_)) {}

template <class A>
void Passes<A>::run(void (*call)(const void*, Tile<A>&), const void* body) const {
  const Matrix& x = layer_.x;
  parallel_rows(launch_, x.rows, chunk_rows_, 4 * x.rows * x.cols, [&](int64_t top, int64_t end) {
    for (int64_t begin = top; begin < end; begin += kPassRows) {
      Tile<A> tile(layer_, top / chunk_rows_, begin == top, begin, smaller(end, begin + kPassRows));
      call(body, tile);
    }
  });
}

template <class A>
View<double> Passes<A>::total(int slot, int64_t rows, int64_t cols, Arena& arena) const {
  const View<double> sums = arena.matrix<double>(rows, cols);
  parallel_rows(launch_, rows, 8, chunks_ * rows * cols, [&](int64_t top, int64_t end) {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      const View<A> part = partial_of<A>(layer_, chunk, slot).slice(top, end - top);
      (chunk ? add<double, A> : set<double, A>)(sums.slice(top, part.rows),
                                                part.corner(part.rows, cols));
    }
  });
  return sums;
}

template <class A>
View<double> Passes<A>::gram(int slot, Arena& arena) const {
  const View<double> sums = total(slot, layer_.x.cols + 2, layer_.x.cols, arena);
  for (int64_t i = 0; i < sums.cols; ++i) {
    for (int64_t j = 0; j < i; ++j) sums(i, j) = sums(j, i);
  }
  return sums;
}

template class Tile<float>;
template class Tile<double>;
template class Passes<float>;
template class Passes<double>;

}  // namespace fastdiff::cpu::FASTDIFF_ISA
