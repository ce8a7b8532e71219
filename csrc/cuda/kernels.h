// The CUDA back end. Every kernel is queued on the launch's stream; none waits.
#pragma once

#include <string>

#include "common/args.h"

namespace fastdiff::cuda {

// Two kernels that only CUDA has. They work row by row, and leave the large dense product of a tall
// factor with a summary to cuBLAS. `product` has the accumulator type, and the summary is
// contiguous.

// The ADiT step, attention and advection in one pass over the rows:
//   out_v = factor_v summary[graph of v] + weight (matrix source)_v + addend_v
struct StepArgs {
  Factor factor;
  Stack summary;
  Segments segments;
  Matrix out;
  Matrix addend;   // may be absent, or `out` itself
  Matrix product;  // base times its rows of the summary; if absent, the kernel multiplies
  Csr matrix;
  Matrix source;  // if absent, there is no sparse term
  double weight;
};

// What is left of the pullback of one graph, given product = z (the base's rows of the summary)^T.
struct FinishPullbackArgs {
  PullbackArgs pullback;
  Matrix product;
};

FASTDIFF_FOR_EACH_KERNEL(FASTDIFF_DECLARE_KERNEL)
FASTDIFF_DECLARE_KERNEL(StepArgs)
FASTDIFF_DECLARE_KERNEL(FinishPullbackArgs)

// Why these kernels cannot run on a device, such as an old driver or an architecture that was not
// compiled. Empty if they can.
std::string obstacle(int device);

}  // namespace fastdiff::cuda
