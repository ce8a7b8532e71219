// Square matrices: their inverses, and a sparse matrix as dense blocks.
#include <cmath>

#include "cpu/dense.h"
#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// Not std::swap, whose one copy the linker would share between the instruction sets.
void exchange(double& a, double& b) {
  const double kept = a;
  a = b;
  b = kept;
}

// In place, by Gauss-Jordan elimination with row pivoting. The rows are padded to whole vectors. A
// singular matrix ends with entries that are not finite.
void invert(const Rows<double>& a, int64_t n) {
  int32_t* pivots = scratch<int32_t>(1, n);
  const int64_t width = round_up(n, kLanes<double>);
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (std::fabs(a[i][k]) > std::fabs(a[pivot][k])) pivot = i;
    }
    pivots[k] = int32_t(pivot);
    double* row = a[k];
    for (int64_t j = 0; pivot != k && j < n; ++j) exchange(row[j], a[pivot][j]);
    const double inverse = 1 / row[k];
    assign(row, width, [inverse](auto entry) { return inverse * entry; }, row);
    for (int64_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const double factor = a[i][k];
      add_scaled(a[i], -factor, row, width);
      a[i][k] = -factor * inverse;
    }
    row[k] = inverse;
  }
  // Exchanging rows of a matrix exchanges columns of its inverse.
  for (int64_t k = n - 1; k >= 0; --k) {
    for (int64_t i = 0; pivots[k] != k && i < n; ++i) exchange(a[i][k], a[i][pivots[k]]);
  }
}

void invert(const Stage& stage, const Step& step, const Graph& graph) {
  const Dense base = matrix_in(stage.views[step.base], graph);
  const int64_t n = base.rows;
  const Rows<double> a = spare_rows<double>(0, n, n);
  std::memset(a.data, 0, n * a.stride * sizeof(double));
  convert(a.dense(n, n), base, -1);
  for (int64_t i = 0; i < n; ++i) a[i][i] += step.weight;
  invert(a, n);
  convert(matrix_in(stage.views[step.out], graph), a.dense(n, n));
  double largest = 0;
  for (int64_t i = 0; i < n; ++i) {
    const double sum = l1_norm(a[i], n);
    if (sum > largest || sum != sum) largest = sum;
  }
  const Dense condition = matrix_in(stage.views[step.dots], graph);
  convert(condition, Rows<double>{&largest, 0}.dense(condition.rows, 1));
}

template <class A>
void densify(const DensifyArgs& args, const Launch& launch) {
  const Csr& matrix = args.matrix;
  parallel_rows(launch, matrix.rows, 1024, matrix.entries, [&](int64_t begin, int64_t end) {
    Graph graph{};
    for (int64_t stored = begin; stored < end; ++stored) {
      const int64_t row = row_at(matrix, stored);
      if (row < graph.first || row >= graph.first + graph.size) {
        graph = graph_at(args.graphs, graph_of_row(args.graphs, row));
      }
      A* own = reinterpret_cast<A*>(args.out.data) + row * args.out.row_stride;
      for (int64_t e = matrix.offsets[stored];
           graph.kind == kSmall && e < matrix.offsets[stored + 1]; ++e) {
        own[matrix.columns[e] - graph.first] +=
            A(args.weight) * static_cast<const A*>(matrix.values)[e];
      }
    }
  });
}

}  // namespace

void run(const InvertArgs& stage, const Launch& launch) {
  const Graphs& graphs = stage.graphs;
  const int64_t size = larger(graphs.block_nodes, stage.views[stage.steps->base].rows);
  parallel_for(launch, stage.count * graphs.count, graphs.count * size * size * size,
               [&](int64_t task) {
                 const Step& step = stage.steps[task % stage.count];
                 const Graph graph = graph_at(graphs, task / stage.count);
                 if (step.domain & graph.kind) invert(stage, step, graph);
               });
}

FASTDIFF_DEFINE_WIDE_KERNEL(DensifyArgs, densify)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
