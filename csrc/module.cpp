// The Python module: it unpacks arguments and dispatches, and holds no arithmetic.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "cpu/locality.h"
#include "cpu/structure.h"
#include "steps_binding.h"

#ifdef FASTDIFF_WITH_cuda
#include "cuda/kernels.h"
#endif

namespace fastdiff::binding {
namespace {

template <class Args>
void launch(const Target& target, const Args& args) {
  py::gil_scoped_release release;
  dispatch(std::get<0>(target), args, settings(target));
}

using FluxSettings = std::tuple<double, double, double, int64_t>;

FluxArgs flux_args(const py::tuple& matrices, const py::tuple& buffers, Object divisors,
                   const FluxSettings& settings) {
  const auto [alpha, beta, gamma, steps] = settings;
  return {csr(matrices[0]),
          csr(matrices[1]),
          csr(matrices[2]),
          matrix(buffers[0]),
          matrix(buffers[1]),
          {matrix(buffers[2]), matrix(buffers[3])},
          pointer(divisors),
          alpha,
          beta,
          gamma,
          steps};
}

void bind_sparse(py::module_& module) {
  module.def("recurrence", [](const Target& on, Object sparse, const std::vector<Object>& buffers,
                              Object program) {
    if (buffers.size() > kMaxBuffers) throw py::value_error("too many buffers");
    const std::vector<Sweep> steps = sweeps(program);
    RecurrenceArgs args{csr(sparse), {}, steps.data(), int64_t(steps.size())};
    for (size_t i = 0; i < buffers.size(); ++i) args.buffers[i] = matrix(buffers[i]);
    launch(on, args);
  });
  module.def("program", [](const Target& on, Object plan, Object x, Object out) {
    launch(on, ProgramArgs{OwnedPlan(plan), matrix(x), matrix(out)});
  });
  module.def("move_rows", [](const Target& on, Object x, Object from, Object out) {
    launch(on, MoveRowsArgs{matrix(x), matrix(out), pointer<int32_t>(from)});
  });
  module.def("edge_dots", [](const Target& on, Object layout, Object left, Object right,
                             double scale, Object out) {
    launch(on,
           EdgeDotsArgs{csr(layout, py::none()), matrix(left), matrix(right), scale, pointer(out)});
  });
  module.def("flux", [](const Target& on, py::tuple matrices, py::tuple buffers, Object divisors,
                        const FluxSettings& settings) {
    launch(on, flux_args(matrices, buffers, divisors, settings));
  });
  module.def("flux_backward", [](const Target& on, py::tuple matrices, py::tuple buffers,
                                 Object divisors, const FluxSettings& settings, Object row_sums) {
    launch(on, FluxBackwardArgs{flux_args(matrices, buffers, divisors, settings),
                                matrix(buffers[4]), pointer(row_sums)});
  });
}

EdgeSoftmaxArgs edge_softmax_args(Object by_row, Object scores, Object weights, Object totals) {
  return {edges(by_row),
          matrix(scores.attr("own")),
          matrix(scores.attr("other")),
          matrix(scores.attr("edge")),
          scores.attr("slope").cast<double>(),
          pointer(scores.attr("prior")),
          matrix(weights),
          matrix(totals)};
}

void bind_edge_attention(py::module_& module) {
  module.def("edge_softmax",
             [](const Target& on, Object by_row, Object scores, Object weights, Object totals) {
               launch(on, edge_softmax_args(by_row, scores, weights, totals));
             });
  module.def(
      "edge_softmax_backward", [](const Target& on, Object by_row, Object scores, Object weights,
                                  Object totals, Object by_column, Object grad, py::tuple out) {
        launch(on, EdgeSoftmaxBackwardArgs{edge_softmax_args(by_row, scores, weights, totals),
                                           edges(by_column), matrix(grad), matrix(out[2]),
                                           matrix(out[0]), matrix(out[1])});
      });
  module.def("edge_attention", [](const Target& on, Object listed, Object weights, Object source,
                                  Object out, Object partner, Object dots) {
    launch(on, EdgeAttentionArgs{edges(listed), matrix(weights), matrix(source), matrix(out),
                                 matrix(partner), matrix(dots)});
  });
}

void bind_activation(py::module_& module) {
  module.def("column_moments", [](const Target& on, Object input, Object gated, int64_t chunk_rows,
                                  Object partials, Object first_row) {
    launch(on, ColumnMomentsArgs{centered(input), gate(gated), chunk_rows,
                                 pointer<double>(partials), pointer(first_row)});
  });
  module.def("batch_norm", [](const Target& on, Object sums, Object weight, Object running,
                              Object scales) {
    launch(on, BatchNormArgs{column_sums(sums, size(scales, 1)), pointer(weight),
                             pointer(running.attr("mean")), pointer(running.attr("variance")),
                             pointer<int64_t>(running.attr("batches")),
                             running.attr("momentum").cast<double>(),
                             running.attr("eps").cast<double>(), pointer(scales)});
  });
  module.def("batch_norm_backward", [](const Target& on, Object sums, Object scales, Object out) {
    launch(on, BatchNormBackwardArgs{column_sums(sums, size(scales, 1)), pointer(scales),
                                     pointer(out)});
  });
  module.def("activate", [](const Target& on, Object input, Object scale, Object shift,
                            bool rectify, double dropout, Object seed, Object out) {
    launch(on, ActivateArgs{centered(input), pointer(scale), pointer(shift), rectify, dropout,
                            pointer<int64_t>(seed), matrix(out)});
  });
  module.def("activate_backward", [](const Target& on, Object input, Object gated, Object scale,
                                     Object slope, Object offset, Object out) {
    launch(on, ActivateBackwardArgs{centered(input), gate(gated), pointer(scale), pointer(slope),
                                    pointer(offset), matrix(out)});
  });
}

void bind_batches(py::module_& module) {
  module.def("pool", [](const Target& on, Object x, Object ptr, int reduce, Object out) {
    launch(on, PoolArgs{matrix(x), matrix(out), segments(ptr), Reduce(reduce)});
  });
  module.def("pool_backward", [](const Target& on, Object x, Object ptr, int reduce, Object out,
                                 Object grad_out, Object grad_x) {
    launch(on, PoolBackwardArgs{{matrix(x), matrix(out), segments(ptr), Reduce(reduce)},
                                matrix(grad_out),
                                matrix(grad_x)});
  });
  module.def("embed", [](const Target& on, Object flags, Object table, Object out) {
    launch(on, EmbedArgs{matrix(flags), matrix(table), matrix(out)});
  });
  module.def("embed_backward", [](const Target& on, Object flags, Object grad, int64_t chunk_rows,
                                  Object partials) {
    launch(on, EmbedBackwardArgs{matrix(flags), matrix(grad), chunk_rows, pointer(partials)});
  });
  module.def(
      "copy_runs", [](const Target& on, const std::vector<py::tuple>& copies, int64_t count) {
        if (copies.size() > kMaxRunCopies) throw py::value_error("too many copies");
        CopyRunsArgs args{{}, 0, count, 0};
        for (const py::tuple& copy : copies) {
          const int64_t bytes = copy[1].attr("nbytes").cast<int64_t>();
          if (!bytes) continue;
          args.copies[args.count++] = {pointer(copy[0]), pointer(copy[1]), bytes / size(copy[1], 0),
                                       runs(copy[2]), runs(copy[3])};
          args.bytes += bytes;
        }
        launch(on, args);
      });
}

// Takes the pointers while it holds the GIL, and then calls without it.
template <class Function, class... Arguments>
void call_released(Function function, Arguments... arguments) {
  py::gil_scoped_release release;
  function(arguments...);
}

void bind_host(py::module_& module) {
  module.def("instruction_sets", instruction_sets);
  module.def("sort_entries", [](Object rows, Object columns, int64_t num_columns, Object offsets,
                                Object sorted_columns, Object positions) {
    call_released(cpu::sort_entries, pointer<int32_t>(rows), pointer<int32_t>(columns),
                  size(rows, 0), size(offsets, 0) - 1, num_columns, pointer<int64_t>(offsets),
                  pointer<int32_t>(sorted_columns), pointer<int64_t>(positions));
  });
  module.def("drop_zeros", [](Object entries, Object listed, Object offsets, Object columns,
                              Object values) {
    const py::object layout = entries.attr("layout");
    const cpu::Listed matrix{
        pointer<int64_t>(layout.attr("offsets")), pointer<int64_t>(entries.attr("positions")),
        pointer<int32_t>(layout.attr("columns")), pointer<float>(listed), size(offsets, 0) - 1};
    call_released(cpu::drop_zeros, matrix, pointer<int64_t>(offsets), pointer<int32_t>(columns),
                  pointer<float>(values));
  });
  module.def("locality_order", [](const std::vector<py::tuple>& layouts, Object order) {
    std::vector<cpu::Neighbours> lists;
    for (const py::tuple& layout : layouts) {
      lists.push_back({pointer<int64_t>(layout[0]), pointer<int32_t>(layout[1])});
    }
    call_released(cpu::locality_order, lists, size(order, 0), pointer<int32_t>(order));
  });
}

void bind_cuda(py::module_& module) {
#ifdef FASTDIFF_WITH_cuda
  module.attr("cuda_build") = FASTDIFF_CUDA_BUILD;
  module.def("cuda_obstacle", cuda::obstacle);
#else
  module.attr("cuda_build") = py::none();
  module.def("cuda_obstacle", [](int) { return FASTDIFF_CUDA_ABSENCE; });
#endif
}

}  // namespace
}  // namespace fastdiff::binding

PYBIND11_MODULE(_C, module) {
  using namespace fastdiff::binding;
  bind_sparse(module);
  bind_edge_attention(module);
  bind_steps(module);
  bind_activation(module);
  bind_batches(module);
  bind_host(module);
  bind_cuda(module);
}
