#include "cpu/layer/head_gradient.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

template <class A>
HeadGradient<A>::HeadGradient(const Layer& layer, const LayerGradients& grad, int64_t index,
                              const Passes<A>& passes, Arena& arena)
    : head_(layer, index),
      passes_(passes),
      arena_(arena),
      x_(grad.x),
      to_query_(projection<A>(grad.weights, index, 0)),
      to_key_(projection<A>(grad.weights, index, 1)),
      mixing_(arena.zeros<A>(x_.cols + 2, x_.cols + 2)),
      key_sums_(arena.zeros<A>(1, x_.cols + 2)),
      query_logs_(static_cast<A*>(grad.row_terms)),
      key_logs_(query_logs_ + x_.rows),
      weights_(key_logs_ + x_.rows),
      slopes_(weights_ + x_.rows),
      thin_(slopes_ + x_.rows) {
  std::memset(query_logs_, 0, 3 * x_.rows * sizeof(A));
}

template <class A>
auto HeadGradient<A>::pulled(View<A> summary) const -> Pulled {
  const int64_t d = x_.cols;
  return {arena_.pack(summary.slice(0, d).turned()), summary.row(d), summary.row(d + 1)};
}

template <class A>
auto HeadGradient<A>::pulled_twice(View<A> summary) const -> Pulled {
  return pulled(add(arena_.copy<A>(summary), summary.slice(0, x_.cols).turned()));
}

template <class A>
void HeadGradient<A>::pull_queries(Tile<A>& tile, const Matrix& z, const Pulled& summary) const {
  pull(tile, z, summary, head_.query, query_logs_);
  for (int64_t row = tile.begin; row < tile.end; ++row) {
    weights_[row] += dot(row_of<A>(z, row), summary.of_last, z.cols);
  }
}

template <class A>
void HeadGradient<A>::pull_keys(Tile<A>& tile, const Matrix& z, const Pulled& summary) const {
  pull(tile, z, summary, head_.key, key_logs_);
}

template <class A>
void HeadGradient<A>::pull(Tile<A>& tile, const Matrix& z, const Pulled& summary,
                           const Factor& factor, A* logs) const {
  const auto both = [](auto p, auto x, auto z, auto s) { return p * x + z * s; };
  const View<A> products = tile.product(plain(z), summary.turned, {head_.x, x_});
  for (int64_t row = tile.begin; row < tile.end; ++row) {
    const A* product = products.row(row - tile.begin);
    const A scale = scale_of<A>(factor, row), *x = row_of<A>(head_.x, row);
    logs[row] += scale * sum_of<A>(z.cols, both, product, x, row_of<A>(z, row), summary.of_scale);
    add_scaled(row_of<A>(x_, row), scale, product, z.cols);
  }
}

template <class A>
void HeadGradient<A>::pull_keys_and_values(Tile<A>& tile, const Pulled& summary) const {
  const auto form = [](auto p, auto x, auto s) { return (A(0.5) * p + s) * x; };
  const View<A> products = tile.product(plain(head_.x), summary.turned, {x_});
  for (int64_t row = tile.begin; row < tile.end; ++row) {
    const A* product = products.row(row - tile.begin);
    const A scale = scale_of<A>(head_.key, row), *x = row_of<A>(head_.x, row);
    key_logs_[row] += scale * sum_of<A>(x_.cols, form, product, x, summary.of_scale);
    const auto step = [scale](auto own, auto p, auto s, auto t) {
      return own + (scale * (p + s) + t);
    };
    A* own = row_of<A>(x_, row);
    assign(own, x_.cols, step, own, product, summary.of_scale, summary.of_last);
  }
}

template <class A>
void HeadGradient<A>::add_mixing(View<A> queried, View<A> summary) const {
  add(mixing_, arena_.product(queried, summary.turned()));
}

// A projected row gets slope [x, 1] P. So x gets slope [x, 1] P P^T, and along times the vector of
// its dots: the mixed sum of the keys for a query, and the gradient of that sum for a key.
template <class A>
Packed<A> HeadGradient<A>::begin_side(Side side) const {
  const int64_t d = x_.cols;
  const View<A> projection = side == Side::kQueries ? head_.to_query : head_.to_key;
  const View<A> vector = side == Side::kQueries ? head_.mixed_sums : key_sums_;
  const View<A> square = arena_.matrix<A>(d + 2, d);
  set(square, arena_.product(projection, projection.slice(0, d).turned()));
  set(square.slice(d + 1, 1), vector.corner(1, d));
  return arena_.pack(square);
}

template <class A>
void HeadGradient<A>::through_lengths(Side side, Tile<A>& tile, const Packed<A>& square) const {
  for (int64_t row = tile.begin; row < tile.end; ++row) {
    RowSlope<A> found;
    if (side == Side::kQueries) {
      const RowScale<A> own{scale_of<A>(head_.query, row), head_.weight(row)};
      const A gain = query_gain(own, query_logs_[row], weights_[row]);
      found = row_slope(head_.query_norms[row], head_.dots[row], query_logs_[row], gain);
    } else {
      const A dot = head_.dot_with(row, key_sums_.data);
      found = row_slope(head_.key_norms[row], dot, key_logs_[row], A(1));
    }
    slopes_[row] = thin_[2 * row] = found.slope;
    thin_[2 * row + 1] = found.along;
  }
  const Factor sloped{head_.x, slopes_, thin_, 2};
  tile.expand(x_, sloped, square, true);
  tile.gram(0, sloped);
}

// P gets G P, where G = [x, 1]^T slope [x, 1], and its part of the gradient of T.
template <class A>
void HeadGradient<A>::end_side(Side side) const {
  const int64_t d = x_.cols;
  const View<A> sums = set(arena_.zeros<A>(d + 2, d + 2), passes_.gram(0, arena_));
  double slopes = 0, alongs = 0;
  for (int64_t row = 0; row < x_.rows; ++row)
    slopes += thin_[2 * row], alongs += thin_[2 * row + 1];
  for (int64_t i = 0; i < d; ++i) sums(i, d) = sums(d, i);
  sums(d, d) = A(slopes), sums(d + 1, d) = A(alongs);
  const View<A> gram = sums.corner(d + 1, d + 1), mixing = mixing_.corner(d + 1, d + 1);
  if (side == Side::kQueries) {
    // w = 1 / (n + r q . T K'^T 1), through which the sum of the keys has a gradient.
    const View<A> mixed_sums = sums.slice(d + 1, 1);
    add_mixing(mixed_sums.turned(), arena_.copy<A>(head_.key_sums).turned());
    add(key_sums_, arena_.product(mixed_sums, head_.mixing));
    set(to_query_, add(arena_.product(gram, head_.to_query), arena_.product(mixing, head_.to_key)));
  } else {
    const View<A> own = arena_.product(gram, head_.to_key);
    set(to_key_, add(own, arena_.product(mixing.turned(), head_.to_query)));
  }
}

template class HeadGradient<float>;
template class HeadGradient<double>;

}  // namespace fastdiff::cpu::FASTDIFF_ISA
