// Runs of sweeps in the node order, and the moves of rows into it and back.
#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class T>
void move_rows(const MoveRowsArgs& args, const Launch& launch) {
  constexpr int64_t kRowsAhead = 16;
  const Matrix &x = args.x, &out = args.out;
  parallel_rows(launch, out.rows, 1024, out.rows * x.cols / 2, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (args.from && row + kRowsAhead < out.rows) {
        const T* upcoming = row_of<T>(x, args.from[row + kRowsAhead]);
        prefetch(upcoming, x.cols * sizeof(T));
        prefetch(upcoming + x.cols - 1, 1);
      }
      const int64_t from = args.from ? args.from[row] : row;
      assign(row_of<T>(out, row), x.cols, [](auto value) { return value; }, row_of<T>(x, from));
    }
  });
}

template <class T>
void run_panel(const ProgramArgs& args, int64_t panel, T* space, const Launch& launch) {
  const Plan& plan = args.plan;
  const int64_t first = plan.bounds[panel], width = plan.bounds[panel + 1] - first;
  const auto columns_of = [&](const Matrix& matrix) {
    return Matrix{row_of<T>(matrix, 0) + first, matrix.rows, width, matrix.stride};
  };
  RecurrenceArgs sweeps{plan.matrix, {args.out}, plan.sweeps, plan.count};
  const bool uses_out = plan.panels == 1 && args.out.data != args.x.data;
  for (int i = uses_out; i < plan.buffers; ++i, space += args.x.rows * width) {
    sweeps.buffers[i] = {space, args.x.rows, width, width};
  }
  move_rows<T>({columns_of(args.x), sweeps.buffers[0], plan.nodes}, launch);
  run(sweeps, launch);
  move_rows<T>({sweeps.buffers[1], columns_of(args.out), plan.places}, launch);
}

template <class T>
void program(const ProgramArgs& args, const Launch& launch) {
  const Plan& plan = args.plan;
  const int64_t lanes = plan.space.rows;
  Launch each = launch;
  if (lanes > 1) each.threads = 1;
  parallel_for(launch, lanes, kParallelWork, [&](int64_t lane) {
    for (int64_t panel = lane; panel < plan.panels; panel += lanes) {
      run_panel(args, panel, row_of<T>(plan.space, lane), each);
    }
  });
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(MoveRowsArgs, move_rows)
FASTDIFF_DEFINE_KERNEL(ProgramArgs, program)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
