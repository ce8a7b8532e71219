// The kernels that only the CPU has. The rules of common/args.h hold here too.
#pragma once

#include "common/steps.h"

namespace fastdiff {

// out_v = x[from_v]. A null `from` keeps the order.
struct MoveRowsArgs {
  Matrix x, out;
  const int32_t* from;
};

// out = flags table, where flags are [N, F] booleans and the table is [F, d].
struct EmbedArgs {
  Matrix flags, table, out;
};

// Per chunk of rows, flags^T grad.
struct EmbedBackwardArgs {
  Matrix flags, grad;
  int64_t chunk_rows;
  void* partials;  // [chunks, F, d], uninitialized
};

// Sweeps on a matrix whose nodes are named by their places in the node order, or by themselves
// where `nodes` and `places` are null. Buffer 0 is their input, and buffer 1 their output.
//
// The columns go through all sweeps a panel at a time. Each row of `space` is the scratch of one
// thread, which takes whole panels. If it has only one row, all threads share each panel.
struct Plan {
  Csr matrix;
  const int32_t *nodes, *places;
  const Sweep* sweeps;
  int64_t count;
  int buffers;
  const int64_t* bounds;  // [panels + 1]
  int64_t panels;
  Matrix space;  // [lanes, buffers N widest], less buffer 0 where that is the result (see below)
};

// out = the plan's output for x. It may be x. If it is not, a single panel uses it as buffer 0.
struct ProgramArgs {
  Plan plan;
  Matrix x, out;
};

// Those of this file that read no 16-bit node arrays.
#define FASTDIFF_FOR_EACH_WIDE_CPU_KERNEL(X) \
  X(EmbedArgs)                               \
  X(EmbedBackwardArgs)

#define FASTDIFF_FOR_EACH_CPU_KERNEL(X) \
  FASTDIFF_FOR_EACH_KERNEL(X)           \
  FASTDIFF_FOR_EACH_WIDE_CPU_KERNEL(X)  \
  X(MoveRowsArgs)                       \
  X(ProgramArgs)

}  // namespace fastdiff
