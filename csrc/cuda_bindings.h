// The part of the Python module that concerns CUDA alone.
#pragma once

#include "casters.h"

#ifdef FASTDIFF_WITH_cuda
#include "cuda/kernels.h"
#include "cuda/layer/args.h"
#endif

namespace fastdiff::binding {

#ifdef FASTDIFF_WITH_cuda

template <class Args>
void launch_on_cuda(const Target& target, const Args& args) {
  py::gil_scoped_release release;
  cuda::run(args, settings(target));
}

// Scratch memory from torch, for as long as it lives.
class Scratch {
 public:
  explicit Scratch(py::handle like) : new_floats_(like.attr("new_empty")) {}

  void* operator()(int64_t bytes) {
    const py::gil_scoped_acquire acquire;
    return pointer(taken_.emplace_back(new_floats_(bytes / sizeof(float))));
  }

 private:
  const py::object new_floats_;
  std::vector<py::object> taken_;
};

// fastdiff/ops/_layer/cuda.py has the tuples that these read.
inline cuda::LayerArgs cuda_layer(py::handle parts, Scratch& scratch) {
  const py::object x = parts.attr("x");
  const LayerWeights weights = layer_weights(parts.attr("weights"));
  return {pointer<float>(x),
          size(x, 0),
          int(weights.width),
          int(weights.heads),
          weights,
          pointer<float>(parts.attr("row_terms")),
          pointer<double>(parts.attr("mixing")),
          std::ref(scratch)};
}

inline cuda::LayerGradients cuda_gradients(py::handle parts) {
  return {pointer<float>(parts.attr("out")), pointer<float>(parts.attr("x")),
          layer_weights(parts.attr("weights"))};
}

// Launches Args{the series, last}.
template <class Args, class Last>
void launch_series(const Target& on, py::handle parts, const Last& last) {
  Scratch scratch(parts.attr("layer").attr("x"));
  std::vector<float*> terms;
  for (const py::handle term : parts.attr("terms")) terms.push_back(pointer<float>(term));
  launch_on_cuda(on, Args{{cuda_layer(parts.attr("layer"), scratch), csr(parts.attr("adjacency")),
                           parts.attr("beta").cast<double>(), terms.data(),
                           pointer<double>(parts.attr("summaries"))},
                          last});
}

// Launches Args{the inverse, rest...}.
template <class Args, class... Rest>
void launch_inverse(const Target& on, py::handle parts, const Rest&... rest) {
  Scratch scratch(parts.attr("layer").attr("x"));
  const std::vector<Sweep> program = sweeps(parts.attr("program"));
  const py::object solution = parts.attr("solution");
  launch_on_cuda(
      on, Args{{cuda_layer(parts.attr("layer"), scratch), csr(parts.attr("adjacency")),
                program.data(), int64_t(program.size()), pointer<float>(solution.attr("solved")),
                pointer<float>(solution.attr("extras")), pointer<double>(solution.attr("small"))},
               rest...});
}

inline void bind_cuda_layers(py::module_& module) {
  using Object = py::handle;
  module.def("cuda_suits_whole_layers", cuda::suits_whole_layers);
  module.def("cuda_series", [](const Target& on, Object parts, Object out) {
    launch_series<cuda::SeriesLayerArgs>(on, parts, pointer<float>(out));
  });
  module.def("cuda_series_backward", [](const Target& on, Object parts, Object grad) {
    launch_series<cuda::SeriesLayerBackwardArgs>(on, parts, cuda_gradients(grad));
  });
  module.def("cuda_inverse", [](const Target& on, Object parts, double beta, double diagonal,
                                Object out, Object findings) {
    launch_inverse<cuda::InverseLayerArgs>(on, parts, beta, diagonal, pointer<float>(out),
                                           pointer<double>(findings));
  });
  module.def("cuda_inverse_backward", [](const Target& on, Object parts, Object grad) {
    launch_inverse<cuda::InverseLayerBackwardArgs>(on, parts, cuda_gradients(grad));
  });
}

inline void bind_cuda(py::module_& module) {
  using Object = py::handle;
  module.attr("cuda_build") = FASTDIFF_CUDA_BUILD;
  module.def("cuda_obstacle", cuda::obstacle);
  bind_cuda_layers(module);
  module.def(
      "step", [](const Target& on, Object parts, Object summary, Object ptr, Object out,
                 Object addend, Object product, Object sparse, Object source, double weight) {
        const Segments graphs = ptr.is_none() ? Segments{nullptr, 1} : segments(ptr);
        const Csr adjacency = sparse.is_none() ? Csr{} : csr(sparse);
        launch_on_cuda(
            on, cuda::StepArgs{factor(parts), stack(summary), graphs, matrix(out), matrix(addend),
                               matrix(product), adjacency, matrix(source), weight});
      });
  module.def("finish_pullback", [](const Target& on, Object parts, Object summary, Object ptr,
                                   Object z, Object grad, Object product) {
    launch_on_cuda(
        on, cuda::FinishPullbackArgs{pullback(parts, summary, ptr, z, grad), matrix(product)});
  });
}

#else

inline void bind_cuda(py::module_& module) {
  module.attr("cuda_build") = py::none();
  module.def("cuda_obstacle", [](int) { return FASTDIFF_CUDA_ABSENCE; });
}

#endif

}  // namespace fastdiff::binding
