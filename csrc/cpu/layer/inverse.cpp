// The Inverse layer. With L = M - Q' T K'^T, W = M^-1 Q' and Y = M^-1 x, a head's solution is
// z = Y + W S, where S = T K'^T z.
//
// The small system is solved for the queries and keys that the factors stand for, Q' Pq and K' Pk
// with P = diag(projection, 1). So its condition number does not depend on the scale of x.
#include <cmath>

#include "cpu/invert.h"
#include "cpu/layer/head_gradient.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// Views of what the layer's arguments hold for one head's solution.
template <class A>
struct Solution {
  Solution(const InverseArgs& args, int64_t h)
      : nodes(args.layer.x.rows),
        d(args.layer.x.cols),
        y(tall<A>(args.solved, args.layer.weights.heads, nodes, d)),
        extras(view_of<A>(args.extras, h, nodes, 2)),
        solved{tall<A>(args.solved, h, nodes, d), nullptr, extras.data, 2},
        small(view_of<double>(args.small, h, 3 * (d + 2) + 1, d + 2)),
        coupling(small.slice(0, d + 2)),
        inverse(small.slice(d + 2, d + 2)),
        summary(small.slice(2 * (d + 2), d + 2).corner(d + 2, d)),
        sums(small.slice(3 * (d + 2), 1).corner(1, d)),
        weight(output_weight<A>(args.layer.weights, h, 0)) {}

  const int64_t nodes, d;
  const Matrix y;
  const View<A> extras;
  const Factor solved;  // W
  // K'^T W, Pq (I - Pk^T K'^T W Pq)^-1 Pk^T, S and 1^T z
  const View<double> small, coupling, inverse, summary, sums;
  const View<A> weight;
};

template <class A>
double norm_of(View<A> column) {
  double sum = 0;
  for (int64_t i = 0; i < column.rows; ++i) sum += double(column(i, 0)) * column(i, 0);
  return std::sqrt(sum);
}

// Solves for W, and leaves K'^T Y in place of S.
template <class A>
void couple(const InverseArgs& args, const Plan& solve, int64_t h, const Passes<A>& passes,
            const Launch& launch) {
  const Head<A> head(args.layer, h);
  const Solution<A> own(args, h);
  const int64_t d = own.d;
  run(ProgramArgs{solve, head.x, own.solved.base, head.query.scale}, launch);
  passes([&](Tile<A>& tile) {
    tile.summarize(0, head.key, own.solved.base);
    tile.summarize(1, head.key, own.y);
    for (int e : {0, 1}) tile.summarize_column(2, e, head.key, own.extras.column(e));
  });
  Arena arena;
  set(own.coupling, passes.total(0, d + 2, d, arena));
  set(own.summary, passes.total(1, d + 2, d, arena));
  set(own.coupling.turned().slice(d, 2), passes.total(2, 2, d + 2, arena));
}

// Returns the condition.
template <class A>
double solve_small(const Head<A>& head, const Solution<A>& own) {
  const int64_t size = own.d + 1;
  Arena arena;
  const auto lifted = [&](View<A> projection) {
    const View<double> result = set(arena.zeros<double>(size + 1, size), projection);
    result(size, size - 1) = 1;
    return result;
  };
  const View<double> to_query = lifted(head.to_query), from_key = lifted(head.to_key).turned();
  const View<double> projected = arena.product(arena.product(from_key, own.coupling), to_query);
  double corner = 0;  // near 1, when L is near singular
  for (int64_t row = 0; row < own.nodes; ++row) corner += own.extras(row, 1);
  projected(size - 1, size - 1) = corner;

  const View<double> system{arena.array<double>(size * size), size, size, size};
  for_each_entry(system, projected, [](double& entry, double value) { entry = -value; });
  for (int64_t i = 0; i < size; ++i) system(i, i) += 1;
  const double condition = invert_and_measure(system.data, size);

  set(own.inverse, arena.product(arena.product(to_query, system), from_key));
  const View<double> summary = arena.product(own.inverse, own.summary);
  set(own.sums,
      add(arena.product(own.coupling.slice(size, 1), summary), own.summary.slice(size, 1)));
  set(own.summary, summary);
  return condition;
}

// Writes the output. `mixed` gets each head's z and then x, their columns mixed into one.
template <class A>
void write_output(const InverseOutputArgs& args, const Passes<A>& passes, const Matrix& mixed) {
  const Layer& layer = args.inverse.layer;
  const int64_t d = layer.x.cols, heads = layer.weights.heads;
  Arena arena;
  const View<A> mixture = arena.matrix<A>(1, d), vectors = arena.matrix<A>(heads, d + 2);
  for (int64_t j = 0; j < d; ++j) mixture(0, j) = A(std::cos(double(j * j)));
  Packed<A>* folded = arena.array<Packed<A>>(heads);
  for (int64_t h = 0; h < heads; ++h) {
    const Solution<A> own(args.inverse, h);
    folded[h] =
        arena.pack(arena.copy<A>(arena.product(own.summary, arena.copy<double>(own.weight))));
    set(vectors.slice(h, 1), arena.product(arena.copy<double>(mixture), own.summary.turned()));
  }
  const Packed<A> shared = arena.pack(shared_weight<A>(layer.weights, 0, arena));
  const Matrix y = Solution<A>(args.inverse, 0).y;
  passes([&](Tile<A>& tile) {
    tile.expand(args.out, with_ones(y), shared, false);
    tile.touch({layer.x});
    for (int64_t row = tile.begin; row < tile.end; ++row) {
      const A mixed_y = dot(row_of<A>(y, row), mixture.data, d);
      for (int64_t h = 0; h < heads; ++h) row_of<A>(mixed, row)[h] = mixed_y;
      row_of<A>(mixed, row)[heads] = dot(row_of<A>(layer.x, row), mixture.data, d);
    }
    for (int64_t h = 0; h < heads; ++h) {
      const Factor solved = Solution<A>(args.inverse, h).solved;
      tile.expand(args.out, solved, folded[h], true);
      for (int64_t row = tile.begin; row < tile.end; ++row) {
        row_of<A>(mixed, row)[h] += row_times<A>(solved, row, vectors.row(h));
      }
    }
  });
}

template <class A>
void measure_residuals(const InverseOutputArgs& args, const Passes<A>& passes, const Matrix& mixed,
                       const Matrix& residual, const Launch& launch) {
  const Layer& layer = args.inverse.layer;
  const int64_t nodes = mixed.rows, heads = layer.weights.heads;
  const Sweep sweep{1, 0, 0, -1, args.beta, -args.diagonal, 0};
  const Matrix z{mixed.data, nodes, heads, mixed.stride};
  run(RecurrenceArgs{args.adjacency, {z, residual}, &sweep, 1}, launch);
  const auto column = [](const Matrix& matrix, int64_t j) {
    return View<A>{row_of<A>(matrix, 0), matrix.rows, matrix.cols, matrix.stride}.column(j);
  };
  const View<A> x = column(mixed, heads);
  const double x_norm = norm_of(x);
  for (int64_t h = 0; h < heads; ++h) {
    Arena arena;
    const Head<A> head(layer, h);
    passes([&](Tile<A>& tile) { tile.summarize_column(0, 0, head.key, column(z, h)); });
    const View<A> summary = arena.copy<A>(passes.total(0, 1, head.mixing.rows, arena));
    const View<A> vector = arena.product(summary, head.mixing.turned());
    passes([&](Tile<A>& tile) {
      for (int64_t row = tile.begin; row < tile.end; ++row) {
        row_of<A>(residual, row)[h] += x(row, 0) + row_times<A>(head.query, row, vector.data);
      }
    });
    double* norms = args.norms + 3 * h;
    norms[0] = norm_of(column(residual, h)), norms[1] = norm_of(column(z, h)), norms[2] = x_norm;
  }
}

template <class A>
void inverse_solve(const InverseSolveArgs& args, const Launch& launch) {
  const InverseArgs& inverse = args.inverse;
  const Layer& layer = inverse.layer;
  const int64_t nodes = layer.x.rows, d = layer.x.cols, heads = layer.weights.heads;
  const Passes<A> passes(layer, launch);
  prepare_heads(layer, passes, launch);
  bool too_sharp = false;
  for (int64_t h = 0; h < heads; ++h) {
    const double norm = norm_of(Head<A>(layer, h).query_extras().column(1));
    args.sharpness[h] = norm == norm ? norm * std::sqrt(double(nodes)) : 0;
    too_sharp |= args.sharpness[h] > args.sharpest;
  }
  if (too_sharp) return;

  // All heads' extra columns share one solve.
  const Matrix given = tall<A>(args.scratch, 0, nodes, 2 * heads);
  const Matrix solved = tall<A>(args.scratch, 1, nodes, 2 * heads);
  const auto of_head = [&](const Matrix& all, int64_t h) {
    return View<A>{row_of<A>(all, 0) + 2 * h, nodes, 2, all.stride};
  };
  for (int64_t h = 0; h < heads; ++h) set(of_head(given, h), Head<A>(layer, h).query_extras());
  run(ProgramArgs{args.solve_extras, given, solved, nullptr}, launch);
  for (int64_t h = 0; h < heads; ++h) set(Solution<A>(inverse, h).extras, of_head(solved, h));

  run(ProgramArgs{args.solve, layer.x, Solution<A>(inverse, 0).y, nullptr}, launch);
  for (int64_t h = 0; h < heads; ++h) couple(inverse, args.solve, h, passes, launch);
  parallel_for(launch, heads, 8 * d * d * d, [&](int64_t h) {
    args.conditions[h] = solve_small(Head<A>(layer, h), Solution<A>(inverse, h));
  });
}

template <class A>
void inverse_output(const InverseOutputArgs& args, const Launch& launch) {
  const int64_t nodes = args.out.rows, heads = args.inverse.layer.weights.heads;
  const Passes<A> passes(args.inverse.layer, launch);
  const Matrix mixed = tall<A>(args.scratch, 0, nodes, heads + 1);
  write_output(args, passes, mixed);
  measure_residuals(args, passes, mixed, tall<A>(row_of<A>(mixed, nodes), 0, nodes, heads), launch);
}

// With b = grad W_out^T: x gets a = M^-T (b + K' R), where R = inverse^T W^T b, and C gets a z^T.
template <class A>
void head_backward(const InverseLayerBackwardArgs& args, int64_t h, const Passes<A>& passes,
                   const Launch& launch) {
  const Layer& layer = args.inverse.layer;
  const LayerGradients& grad = args.grad;
  const Matrix &rows = args.scratch[0], &adjoint = args.scratch[1];
  const Head<A> head(layer, h);
  const Solution<A> own(args.inverse, h);
  const int64_t d = own.d;
  Arena arena;
  passes([&](Tile<A>& tile) {
    tile.summarize(0, own.solved, grad.out);
    if (h == 0) tile.summarize(1, with_ones(own.y), grad.out);
  });
  if (h == 0) set_shared_gradient<A>(grad.weights, 0, passes.total(1, d + 1, d, arena));
  const View<double> seen = passes.total(0, d + 2, d, arena);
  add(output_weight<A>(grad.weights, h, 0), arena.product(own.summary.turned(), seen));
  const View<double> direct = arena.product(seen, arena.copy<double>(own.weight).turned());
  const View<double> exact_right = arena.product(own.inverse.turned(), direct);
  // Q'^T a = W^T (b + K' R)
  const View<A> queried =
      arena.copy<A>(add(arena.product(own.coupling.turned(), exact_right), direct));
  const View<A> right = arena.copy<A>(exact_right);

  const Packed<A> weight = arena.pack(own.weight.turned()), keyed = arena.pack(right);
  passes([&](Tile<A>& tile) {
    tile.expand(rows, plain(grad.out), weight, false);
    tile.expand(rows, head.key, keyed, true);
  });
  run(ProgramArgs{args.solve, rows, adjoint, nullptr}, launch);

  // z is summarized anew without its mean, which would only cancel, and take digits along.
  HeadGradient<A> gradient(layer, grad, h, passes, arena);
  A* mean = arena.array<A>(d);
  for (int64_t j = 0; j < d; ++j) mean[j] = A(own.sums(0, j) / own.nodes);
  const Packed<A> summary = arena.pack(arena.copy<A>(own.summary));
  const auto of_keys = gradient.pulled(right);
  passes([&](Tile<A>& tile) {
    const Matrix z = tile.local_rows(d);
    for (int64_t row = tile.begin; row < tile.end; ++row) {
      const auto minus = [](auto y, auto m) { return y - m; };
      assign(row_of<A>(z, row), d, minus, row_of<A>(own.y, row), mean);
    }
    tile.expand(z, own.solved, summary, true);
    tile.touch({own.y});
    tile.summarize(0, head.key, z);
    tile.write(grad.x, adjoint, h > 0);
    gradient.pull_keys(tile, z, of_keys);
  });
  const View<A> centered = arena.copy<A>(passes.total(0, d + 2, d, arena));
  gradient.add_mixing(queried, centered);
  const auto of_queries = gradient.pulled(arena.product(head.mixing, centered));
  gradient.finish_queries([&](Tile<A>& tile) { gradient.pull_queries(tile, adjoint, of_queries); });
  gradient.finish_keys([](Tile<A>&) {});
}

template <class A>
void inverse_layer_backward(const InverseLayerBackwardArgs& args, const Launch& launch) {
  const Passes<A> passes(args.inverse.layer, launch);
  for (int64_t h = 0; h < args.inverse.layer.weights.heads; ++h)
    head_backward(args, h, passes, launch);
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(InverseSolveArgs, inverse_solve)
FASTDIFF_DEFINE_WIDE_KERNEL(InverseOutputArgs, inverse_output)
FASTDIFF_DEFINE_WIDE_KERNEL(InverseLayerBackwardArgs, inverse_layer_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
