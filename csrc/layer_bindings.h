// The CPU's kernels for a whole layer. fastdiff/ops/_kernels/layer.py has the tuples that they
// read.
#pragma once

#include "launch.h"

namespace fastdiff::binding {

inline Layer layer(py::handle parts) {
  const py::object partials = parts.attr("partials");
  return {matrix(parts.attr("x")),
          layer_weights(parts.attr("weights")),
          pointer(parts.attr("row_terms")),
          pointer(parts.attr("mixing")),
          pointer<double>(parts.attr("key_sums")),
          pointer(partials),
          size(partials, 0),
          size(partials, 3)};
}

inline LayerGradients layer_gradients(py::handle parts) {
  return {matrix(parts.attr("out")), matrix(parts.attr("x")), layer_weights(parts.attr("weights")),
          pointer(parts.attr("row_terms"))};
}

inline InverseArgs inverse(py::handle parts, py::handle solution) {
  return {layer(parts), pointer(solution.attr("solved")), pointer(solution.attr("extras")),
          pointer<double>(solution.attr("small"))};
}

inline BlockLayerArgs block_layer(py::handle parts, const std::vector<Matrix>& rows) {
  return {matrix(parts.attr("x")),
          layer_weights(parts.attr("weights")),
          blocks(parts.attr("layout"), py::none()),
          rows.data(),
          pointer(parts.attr("blocks")),
          pointer(parts.attr("row_terms"))};
}

inline SeriesArgs series(py::handle parts, const std::vector<Matrix>& terms) {
  return {layer(parts.attr("layer")), csr(parts.attr("adjacency")),
          parts.attr("beta").cast<double>(), terms.data(),
          pointer<double>(parts.attr("summaries"))};
}

inline void bind_layers(py::module_& module) {
  module.def("series_layer", [](const Target& on, Object parts, Object out, Object scratch) {
    const std::vector<Matrix> terms = matrices(parts.attr("terms"));
    launch(on, SeriesLayerArgs{series(parts, terms), matrix(out), matrix(scratch)});
  });
  module.def("series_layer_backward", [](const Target& on, Object parts, Object grad,
                                         Object scratch) {
    const std::vector<Matrix> terms = matrices(parts.attr("terms")), spare = matrices(scratch);
    launch(on, SeriesLayerBackwardArgs{series(parts, terms), layer_gradients(grad), spare.data()});
  });
  module.def("inverse_solve",
             [](const Target& on, Object parts, Object solution, Object solve, Object solve_extras,
                double sharpest, Object scratch, Object findings) {
               double* sharpness = pointer<double>(findings);
               launch(on, InverseSolveArgs{inverse(parts, solution), OwnedPlan(solve),
                                           OwnedPlan(solve_extras), sharpest, pointer(scratch),
                                           sharpness, sharpness + size(findings, 1)});
             });
  module.def(
      "inverse_output", [](const Target& on, Object parts, Object solution, Object adjacency,
                           double beta, double diagonal, Object out, Object scratch, Object norms) {
        launch(on, InverseOutputArgs{inverse(parts, solution), csr(adjacency), beta, diagonal,
                                     matrix(out), pointer(scratch), pointer<double>(norms)});
      });
  module.def("inverse_layer_backward", [](const Target& on, Object parts, Object solution,
                                          Object solve, Object grad, Object rows, Object adjoint) {
    launch(on, InverseLayerBackwardArgs{inverse(parts, solution),
                                        OwnedPlan(solve),
                                        layer_gradients(grad),
                                        {matrix(rows), matrix(adjoint)}});
  });
  module.def("block_layer", [](const Target& on, Object parts, py::tuple edges, double beta,
                               double diagonal, Object out, Object scratch, Object conditions) {
    const std::vector<Matrix> rows = matrices(parts.attr("rows"));
    launch(on, BlockLayerForwardArgs{block_layer(parts, rows), pointer<int32_t>(edges[0]),
                                     pointer<int32_t>(edges[1]), pointer(edges[2]),
                                     size(edges[2], 0), beta, diagonal, matrix(out),
                                     pointer<double>(scratch), pointer<double>(conditions)});
  });
  module.def("block_layer_backward",
             [](const Target& on, Object parts, Object grad, py::tuple scratch, Object blocks,
                int64_t chunk_rows, Object partials, Object summary) {
               const std::vector<Matrix> rows = matrices(parts.attr("rows"));
               launch(on, BlockLayerBackwardArgs{block_layer(parts, rows),
                                                 layer_gradients(grad),
                                                 {matrix(scratch[0]), matrix(scratch[1])},
                                                 pointer(blocks),
                                                 chunk_rows,
                                                 pointer(partials),
                                                 pointer(summary)});
             });
}

}  // namespace fastdiff::binding
