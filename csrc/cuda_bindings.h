// The part of the Python module that concerns CUDA alone.
#pragma once

#include "casters.h"

#ifdef FASTDIFF_WITH_cuda
#include "cuda/kernels.h"
#endif

namespace fastdiff::binding {

#ifdef FASTDIFF_WITH_cuda

template <class Args>
void launch_on_cuda(const Target& target, const Args& args) {
  py::gil_scoped_release release;
  cuda::run(args, settings(target));
}

inline void bind_cuda(py::module_& module) {
  using Object = py::handle;
  module.attr("cuda_build") = FASTDIFF_CUDA_BUILD;
  module.def("cuda_obstacle", cuda::obstacle);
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
