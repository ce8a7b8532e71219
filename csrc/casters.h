// Reads the argument structs of args.h from Python objects, by duck typing and without torch's
// headers. Python has checked devices, types and sizes, and keeps the tensors alive.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <tuple>
#include <vector>

#include "cpu/args.h"

namespace fastdiff::binding {

namespace py = pybind11;
using Object = py::handle;

// Back end, DType, threads, stream and device.
using Target = std::tuple<std::string, int, int, uintptr_t, int>;

inline Launch settings(const Target& target) {
  const auto& [backend, dtype, threads, stream, device] = target;
  return {DType(dtype), threads, reinterpret_cast<void*>(stream), device};
}

template <class T = void>
T* pointer(py::handle tensor) {
  if (tensor.is_none()) return nullptr;
  return reinterpret_cast<T*>(tensor.attr("data_ptr")().cast<uintptr_t>());
}

inline int64_t item(py::handle tuple, int index) {
  return py::reinterpret_borrow<py::tuple>(tuple)[index].cast<int64_t>();
}

inline int64_t size(py::handle tensor, int axis) { return item(tensor.attr("shape"), axis); }

inline Matrix matrix(py::handle tensor) {
  if (tensor.is_none()) return {};
  const py::object shape = tensor.attr("shape"), strides = tensor.attr("stride")();
  if (item(shape, 0) > 0 && item(shape, 1) > 1 && item(strides, 1) != 1) {
    throw py::value_error("a kernel was given a matrix whose columns are not adjacent");
  }
  return {pointer(tensor), item(shape, 0), item(shape, 1), item(strides, 0)};
}

inline Segments segments(py::handle ptr) { return {pointer<int64_t>(ptr), size(ptr, 0) - 1}; }

inline Csr csr(py::handle layout, py::handle values) {
  const py::object offsets = layout.attr("offsets"), columns = layout.attr("columns");
  return {
      pointer<int64_t>(offsets), pointer<int32_t>(columns), pointer<int32_t>(layout.attr("order")),
      pointer(values),           size(offsets, 0) - 1,      size(columns, 0)};
}

inline Csr csr(py::handle layout, py::handle values, py::handle partials) {
  Csr result = csr(layout, values);
  if (const py::object hubs = layout.attr("hubs"); !hubs.is_none()) {
    const py::object pieces = hubs.attr("pieces");
    result.hubs = {pointer<Task>(pieces), pointer<Task>(hubs.attr("rows")), size(pieces, 0),
                   pointer(partials)};
  }
  return result;
}

inline Edges edges(py::handle parts) {
  return {csr(parts.attr("layout"), py::none(), parts.attr("partials")),
          pointer<int64_t>(parts.attr("positions")), pointer<int32_t>(parts.attr("rows")),
          pointer<int32_t>(parts.attr("columns"))};
}

inline Csr csr(py::handle sparse) {
  return csr(sparse.attr("layout"), sparse.attr("values"), sparse.attr("partials"));
}

inline std::vector<Sweep> sweeps(py::handle program) {
  std::vector<Sweep> result;
  for (const py::handle step : program) {
    const auto [target, source, u, v, a, b, c] =
        step.cast<std::tuple<int, int, int, int, double, double, double>>();
    result.push_back({target, source, u, v, a, b, c});
  }
  return result;
}

// Holds the lists that its Plan points to.
class OwnedPlan {
 public:
  explicit OwnedPlan(py::handle parts)
      : parts_(parts),
        sweeps_(sweeps(parts.attr("program"))),
        bounds_(parts.attr("bounds").cast<std::vector<int64_t>>()) {}

  operator Plan() const {
    const int buffers = parts_.attr("buffers").cast<int>();
    if (buffers > kMaxBuffers) throw py::value_error("too many buffers");
    return {csr(parts_.attr("matrix")),
            pointer<int32_t>(parts_.attr("nodes")),
            pointer<int32_t>(parts_.attr("places")),
            sweeps_.data(),
            int64_t(sweeps_.size()),
            buffers,
            bounds_.data(),
            int64_t(bounds_.size()) - 1,
            matrix(parts_.attr("space"))};
  }

 private:
  const py::handle parts_;
  const std::vector<Sweep> sweeps_;
  const std::vector<int64_t> bounds_;
};

inline Centered centered(py::handle parts) {
  return {matrix(parts.attr("x")), matrix(parts.attr("residual")), pointer(parts.attr("center"))};
}

inline ColumnSums column_sums(py::handle parts, int64_t width) {
  if (parts.is_none()) return {nullptr, 0, width, 0, nullptr};
  const py::object partials = parts.attr("partials");
  return {pointer<double>(partials), size(partials, 0), width, parts.attr("rows").cast<int64_t>(),
          pointer<double>(parts.attr("all_rows"))};
}

inline Runs runs(py::handle parts) {
  if (parts.is_none()) return {};
  const int64_t* table = pointer<int64_t>(parts.attr("table"));
  return {table, table + parts.attr("count").cast<int64_t>()};
}

inline Gate gate(py::handle parts) {
  if (parts.is_none()) return {};
  return {matrix(parts.attr("grad")), matrix(parts.attr("out")), parts.attr("gain").cast<double>()};
}

}  // namespace fastdiff::binding
