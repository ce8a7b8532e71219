// Reads the steps that fastdiff/kernels/steps/schedule.py encodes, and runs them stage by stage.
#pragma once

#include <cstring>
#include <map>
#include <string_view>

#include "casters.h"
#include "dispatch.h"

namespace fastdiff::binding {

struct EncodedView {
  int64_t offset;  // in bytes for each node, for each large graph, or in all
  int32_t slot, pitch, height, per, dtype, is_block, transposed, is_diagonal, top, left, rows, cols;
};

struct EncodedStep {
  double constant, per_beta, per_theta, share;
  int32_t stage, verb, domain, flags, index, operands[10];
};

// A call's Graphs, the rows that an arena has for their nodes, and beta and theta.
using Batch = std::tuple<Object, int64_t, double, double>;

template <class Item>
std::vector<Item> decoded(const py::bytes& code) {
  const std::string_view bytes(code);
  std::vector<Item> items(bytes.size() / sizeof(Item));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

class StepRunner {
 public:
  StepRunner(const py::bytes& views, const py::bytes& steps, const std::vector<Object>& tensors,
             const Batch& batch, const py::dict& matrices, const py::dict& plans, Object allocate)
      : allocate_(allocate) {
    const auto& [graphs, padded_nodes, beta, theta] = batch;
    graphs_ = {pointer<int64_t>(graphs.attr("ptr")),
               pointer<int64_t>(graphs.attr("ranks")),
               item(graphs, 2),
               item(graphs, 3),
               item(graphs, 4),
               item(graphs, 5),
               item(graphs, 6)};
    std::vector<Slot> slots;
    for (const Object tensor : tensors) {
      const py::object strides = tensor.attr("stride")();
      const int last = int(py::len(strides)) - 1;
      slots.push_back({pointer<char>(tensor), last ? item(strides, 0) : 0, item(strides, last)});
    }
    const int64_t units[] = {1, graphs_.large, padded_nodes};
    for (const EncodedView& view : decoded<EncodedView>(views)) {
      views_.push_back(resolved(view, slots[view.slot], units[view.per]));
    }
    for (const EncodedStep& step : decoded<EncodedStep>(steps)) {
      const int32_t* of = step.operands;
      steps_.push_back({step.constant + step.per_beta * beta + step.per_theta * theta, step.share,
                        of[0], of[1], of[2], of[3], of[4], of[5], of[6], of[7], of[8], of[9],
                        step.index, Verb(step.verb), uint8_t(step.domain), uint16_t(step.flags)});
      stages_.push_back(step.stage);
    }
    for (const auto& [index, matrix] : matrices) matrices_[index.cast<int>()] = csr(matrix);
    for (const auto& [index, plan] : plans) {
      const int number = index.cast<int>();
      plans_[number] = owned_plans_.try_emplace(number, plan).first->second;
    }
  }

  void run(const Target& target, int first_stage, int end_stage) {
    py::gil_scoped_release release;
    const std::string& backend = std::get<0>(target);
    Launch launch = settings(target);
    if (launch.dtype != DType::kFloat64) launch.dtype = DType::kFloat32;
    for (size_t begin = 0, end; begin < steps_.size(); begin = end) {
      for (end = begin; end < steps_.size() && stages_[end] == stages_[begin];) ++end;
      if (stages_[begin] < first_stage || stages_[begin] >= end_stage) continue;
      const Stage stage{views_.data(), &steps_[begin], int(end - begin), graphs_, workspace, this};
      const Verb verb = steps_[begin].verb;
      if (verb <= Verb::kSummary) {
        dispatch(backend, PassArgs{stage}, launch);
      } else if (verb <= Verb::kShift) {
        dispatch(backend, EquationsArgs{stage}, launch);
      } else if (verb == Verb::kInvert) {
        dispatch(backend, InvertArgs{stage}, launch);
      } else {
        for (size_t i = begin; i < end; ++i) run_sparse(backend, steps_[i], launch);
      }
    }
  }

 private:
  struct Slot {
    char* data;
    int64_t row_stride, col_stride;
  };

  static View resolved(const EncodedView& code, const Slot& slot, int64_t unit) {
    const int64_t down = code.pitch ? code.pitch : slot.row_stride;
    const int64_t across = code.pitch ? 1 : slot.col_stride;
    if (down > INT32_MAX || across > INT32_MAX) throw py::value_error("a stride is too long");
    const Per per = Per(code.per);
    const DType dtype = DType(code.dtype);
    View view{
        slot.data + code.offset * unit + (code.top * down + code.left * across) * bytes_of(dtype),
        int32_t(per == Per::kNode    ? down
                : per == Per::kGraph ? code.height * down
                                     : 0),
        int32_t(down),
        int32_t(across),
        per == Per::kNode ? kGraphSize : code.rows,
        code.is_block ? kGraphSize : code.cols,
        dtype,
        per};
    if (code.is_diagonal) view.rows = 1, view.col_stride += view.row_stride;
    if (code.transposed)
      std::swap(view.rows, view.cols), std::swap(view.row_stride, view.col_stride);
    return view;
  }

  static void* workspace(void* owner, int64_t bytes) {
    StepRunner& self = *static_cast<StepRunner*>(owner);
    if (bytes > self.workspace_bytes_) {
      const py::gil_scoped_acquire acquire;
      self.workspace_ = py::none();  // freed before its successor is made
      self.workspace_ = self.allocate_(self.workspace_bytes_ = bytes);
      self.workspace_data_ = pointer(self.workspace_);
    }
    return self.workspace_data_;
  }

  void run_sparse(const std::string& backend, const Step& step, Launch launch) const {
    const auto tall = [&](int index) {
      const View& view = views_[index];
      return Matrix{view.data, graphs_.nodes, view.cols, view.row_stride};
    };
    const Matrix out = tall(step.out), base = tall(step.base);
    if (step.verb == Verb::kDensify) {
      const DensifyArgs args{matrices_.at(step.index), graphs_, views_[step.out], step.weight};
      return dispatch(backend, args, launch);
    }
    launch.dtype = views_[step.base].dtype;
    if (step.verb == Verb::kSweep) {
      const Sweep sweep{0, 1, step.start ? 2 : -1, -1, step.weight, step.share, 0};
      const RecurrenceArgs args{matrices_.at(step.index), {out, base, tall(step.start)}, &sweep, 1};
      dispatch(backend, args, launch);
    } else if (step.verb == Verb::kEntryDots) {
      const Csr& matrix = matrices_.at(step.index);
      dispatch(backend, EdgeDotsArgs{matrix, base, tall(step.right), step.weight, out.data},
               launch);
    } else if (const Plan& plan = plans_.at(step.index); backend == "cuda") {
      const Matrix spare{plan.space.data, out.rows, out.cols, out.cols};
      dispatch(backend, RecurrenceArgs{plan.matrix, {base, out, spare}, plan.sweeps, plan.count},
               launch);
    } else {
      dispatch(backend, ProgramArgs{plan, base, out}, launch);
    }
  }

  Graphs graphs_;
  std::vector<View> views_{View{}};
  std::vector<Step> steps_;
  std::vector<int> stages_;
  std::map<int, Csr> matrices_;
  std::map<int, OwnedPlan> owned_plans_;
  std::map<int, Plan> plans_;
  const Object allocate_;
  py::object workspace_;
  void* workspace_data_ = nullptr;
  int64_t workspace_bytes_ = 0;
};

inline void bind_steps(py::module_& module) {
  module.def("run_steps",
             [](const Target& on, const py::bytes& views, const py::bytes& steps,
                std::pair<int, int> stages, const std::vector<Object>& tensors, const Batch& batch,
                const py::dict& matrices, const py::dict& plans, Object allocate) {
               StepRunner(views, steps, tensors, batch, matrices, plans, allocate)
                   .run(on, stages.first, stages.second);
             });
}

}  // namespace fastdiff::binding
