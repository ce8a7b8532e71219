// Sums of products of small matrices, in double. common/steps.h has the equations.
#include <cmath>

#include "cpu/dense.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int64_t kRowsPerTask = 96;

// The L of an LQ decomposition, by Householder reflections.
void triangle(const Dense& out, const Dense& base) {
  const Rows<double> matrix = spare_rows<double>(0, base.rows, base.cols);
  convert(matrix.dense(base.rows, base.cols), base);
  for (int64_t k = 0; k + 1 < base.cols; ++k) {
    const int64_t count = base.cols - k;
    double* normal = matrix[k] + k;
    const double length = std::copysign(std::sqrt(dot(normal, normal, count)), normal[0]);
    normal[0] += length;
    const double half_square = length * normal[0];
    for (int64_t i = k + 1; half_square != 0 && i < base.rows; ++i) {
      add_scaled(matrix[i] + k, -dot(matrix[i] + k, normal, count) / half_square, normal, count);
    }
    std::memset(normal, 0, count * sizeof(double));
    normal[0] = -length;
  }
  convert(out, matrix.dense(base.rows, base.cols));
}

void shift(const Dense& out, const Dense& base, double share) {
  double *means = scratch<double>(0, base.cols), excess = 0;
  for (int64_t j = 0; j < base.cols; ++j) {
    const Moments moments =
        sampled_moments(base.rows, [&](int64_t i) { return entry_of(base, i, j); });
    means[j] = moments.mean, excess += moments.mean * moments.mean - moments.variance;
  }
  if (!(excess > 0)) std::memset(means, 0, base.cols * sizeof(double));
  convert(out, Rows<double>{means, 0}.dense(1, base.cols), share);
}

// One term, in the rows of `out` from `top` on.
void add_term(const Stage& stage, const Step& step, const Graph& graph, const Dense& out,
              int64_t top, bool accumulate) {
  const double weight = weight_in(step.weight, step.flags, stage.graphs, graph);
  const Dense left = rows_of(matrix_in(stage.views[step.base], graph), top, out.rows);
  if (step.base && !step.right) return convert(out, left, weight, accumulate);
  const Rows<double> term = spare_rows<double>(0, out.rows, out.cols);
  if (step.base) {
    TileProduct<double> product = product_of<double>(left, out.cols, 1);
    product.b = panels_of<double>(matrix_in(stage.views[step.right], graph), 2, 3);
    product.c = term.data, product.c_stride = term.stride;
    multiply(product);
  } else {
    std::memset(term.data, 0, out.rows * term.stride * sizeof(double));
    for (int64_t i = 0; i < out.rows && top + i < out.cols; ++i) term[i][top + i] = 1;
  }
  convert(out, term.dense(out.rows, out.cols), weight, accumulate);
}

void evaluate(const Stage& stage, const Step* terms, int64_t rank, int64_t part) {
  const View& result = stage.views[terms->out];
  const bool by_graph = result.per == Per::kGraph;
  const Graph own = by_graph ? large_graph(stage.graphs, rank) : all_rows(stage.graphs);
  const Dense whole = matrix_in(result, own);
  const int64_t parts = terms->verb == Verb::kTriangle ? 1 : ceil_div(whole.rows, kRowsPerTask);
  if (part >= parts || (rank > 0 && !by_graph)) return;
  if (terms->verb == Verb::kTriangle)
    return triangle(whole, matrix_in(stage.views[terms->base], own));
  if (terms->verb == Verb::kShift)
    return shift(whole, matrix_in(stage.views[terms->base], own), share_of(stage.graphs));
  const int64_t rows = round_up(ceil_div(whole.rows, parts), kTileRows), top = part * rows;
  const Dense out = rows_of(whole, top, smaller(rows, whole.rows - top));
  for (const Step* step = terms; step < stage.steps + stage.count && step->out == terms->out;
       ++step) {
    const bool sums = !by_graph && step->domain != kAnyRow;
    for (int64_t g = 0; g < (sums ? stage.graphs.large : 1); ++g) {
      add_term(stage, *step, sums ? large_graph(stage.graphs, g) : own, out, top, step->start || g);
    }
  }
}

}  // namespace

void run(const EquationsArgs& stage, const Launch& launch) {
  int64_t ranks = 1, parts = 1, work = 0;
  for (int i = 0; i < stage.count; ++i) {
    const Step& step = stage.steps[i];
    const View& out = stage.views[step.out];
    const int64_t graphs = step.domain == kAnyRow ? 1 : stage.graphs.large;
    const bool is_cubic = step.right || step.verb == Verb::kTriangle;
    ranks = larger(ranks, graphs), parts = larger(parts, ceil_div(out.rows, kRowsPerTask));
    work += graphs * out.rows * out.cols * (1 + is_cubic * stage.views[step.base].cols / 4);
  }
  parallel_for(launch, stage.count * ranks * parts, work, [&](int64_t task) {
    const Step* step = stage.steps + task % stage.count;
    if (step > stage.steps && step[-1].out == step->out) return;
    evaluate(stage, step, task / stage.count / parts, task / stage.count % parts);
  });
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
