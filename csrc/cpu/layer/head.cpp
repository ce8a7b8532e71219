#include "cpu/layer/head.h"

#include <cmath>

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// Reflects the columns until the matrix is zero above its diagonal. The length of any row times it
// stays the same, and takes half the arithmetic.
void make_triangular(View<double> matrix) {
  for (int64_t k = 0; k + 1 < matrix.cols; ++k) {
    const int64_t count = matrix.cols - k;
    double* normal = &matrix(k, k);
    const double length = std::copysign(std::sqrt(dot(normal, normal, count)), normal[0]);
    normal[0] += length;
    const double half_square = length * normal[0];
    for (int64_t i = k + 1; half_square != 0 && i < matrix.rows; ++i) {
      add_scaled(&matrix(i, k), -dot(&matrix(i, k), normal, count) / half_square, normal, count);
    }
    std::memset(normal, 0, count * sizeof(double));
    normal[0] = -length;
  }
}

template <class A>
void set_row(const Factor& factor, int64_t row, RowScale<A> terms) {
  A* extra = const_cast<A*>(static_cast<const A*>(factor.extra)) + 2 * row;
  const_cast<A*>(static_cast<const A*>(factor.scale))[row] = extra[0] = terms.scale;
  extra[1] = terms.weight;
}

template <class A>
void prepare(const Head<A>& head, const View<A>* triangles, const Passes<A>& passes) {
  const int64_t d = head.x.cols;
  Arena arena;
  Packed<A> to_query = arena.pack(triangles[0]), to_key = arena.pack(triangles[1]);
  to_query.triangular = to_key.triangular = true;
  passes([&](Tile<A>& tile) {
    const auto lengths = [&](const Packed<A>& projection, A* norms) {
      const View<A> rows = tile.product(with_ones(head.x), projection);
      for (int64_t i = 0; i < rows.rows; ++i)
        norms[tile.begin + i] = std::sqrt(dot(rows.row(i), rows.row(i), d));
    };
    lengths(to_query, head.query_norms);
    lengths(to_key, head.key_norms);
    for (int64_t row = tile.begin; row < tile.end; ++row)
      set_row<A>(head.key, row, {inverse_length(head.key_norms[row]), 1});
    A one = 1;
    tile.summarize_column(0, 0, head.key, {&one, head.x.rows, 1, 0});
  });
  set(head.key_sums, passes.total(0, 1, d + 2, arena));
  set(head.mixed_sums.turned(), head.mixed(head.key_sums.turned(), arena));
  passes([&](Tile<A>& tile) {
    for (int64_t row = tile.begin; row < tile.end; ++row) {
      head.dots[row] = head.dot_with(row, head.mixed_sums.data);
      set_row(head.query, row, query_scale(head.query_norms[row], head.dots[row], A(head.x.rows)));
    }
  });
}

}  // namespace

template <class A>
void prepare_heads(const Layer& layer, const Passes<A>& passes, const Launch& launch) {
  const int64_t d = layer.x.cols;
  Arena arena;
  View<A>* triangles = arena.array<View<A>>(2 * layer.weights.heads);
  for (int64_t i = 0; i < 2 * layer.weights.heads; ++i) triangles[i] = arena.matrix<A>(d + 1, d);
  parallel_for(launch, 2 * layer.weights.heads, d * d * d, [&](int64_t task) {
    const Head<A> head(layer, task / 2);
    Arena own;
    const View<double> projection = own.copy<double>(task % 2 ? head.to_key : head.to_query);
    make_triangular(projection);
    set(triangles[task], projection);
    if (task % 2) return;
    set(head.mixing, own.zeros<A>(d + 2, d + 2))(d + 1, d + 1) = 1;
    set(head.mixing, own.product(head.to_query, head.to_key.turned()));
  });
  for (int64_t h = 0; h < layer.weights.heads; ++h)
    prepare(Head<A>(layer, h), triangles + 2 * h, passes);
}

template void prepare_heads(const Layer&, const Passes<float>&, const Launch&);
template void prepare_heads(const Layer&, const Passes<double>&, const Launch&);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
