// One row of RowScalesArgs and of its gradient. args.h has the equations.
#pragma once

#include "common/lengths.h"

namespace fastdiff {

template <class A>
FASTDIFF_HOST_DEVICE static inline A shifted_dot(const RowScalesArgs& args, int64_t graph,
                                                 int64_t row) {
  const A dot = static_cast<const A*>(args.dots)[row];
  return args.shifts ? dot + static_cast<const A*>(args.shifts)[graph] : dot;
}

template <class A>
FASTDIFF_HOST_DEVICE static inline void compute_row(const RowScalesArgs& args, int64_t graph,
                                                    int64_t row) {
  A scale = inverse_length(static_cast<const A*>(args.norms)[row]), weight = 1;
  if (args.sizes) {
    const A size = A(args.sizes[graph]), sum = size + scale * shifted_dot<A>(args, graph, row);
    const bool uniform = is_uniform(sum, size);
    weight = 1 / (uniform ? size : sum);
    scale = uniform ? 0 : weight * scale;
  }
  A* extra = static_cast<A*>(args.extra) + row * args.extras;
  static_cast<A*>(args.scale)[row] = extra[0] = scale;
  extra[args.extras - 1] = weight;
}

template <class A>
FASTDIFF_HOST_DEVICE static inline void compute_row(const RowScalesBackwardArgs& backward,
                                                    int64_t graph, int64_t row) {
  const RowScalesArgs& args = backward.forward;
  const int64_t first = row * args.extras, last = first + args.extras - 1;
  const A* grad_extra = static_cast<const A*>(backward.grad_extra);
  const A norm = static_cast<const A*>(args.norms)[row], inverse = inverse_length(norm);
  const A scale = static_cast<const A*>(args.scale)[row];
  const A grad_scale = static_cast<const A*>(backward.grad_scale)[row];
  const A grad_log = scale * (first < last ? grad_scale + grad_extra[first] : grad_scale);
  A gain = 1;
  if (args.sizes) {
    const A weight = static_cast<const A*>(args.extra)[last];
    gain = scale == 0 ? 0 : -weight * (grad_log + weight * grad_extra[last]);
  }
  const A along = gain * inverse;
  const A slope = length_slope(norm, grad_log + along * shifted_dot<A>(args, graph, row));
  static_cast<A*>(backward.slope)[row] = slope;
  static_cast<A*>(backward.along)[row] = along;
  A* thin = static_cast<A*>(backward.thin) + row * backward.thin_width;
  thin[0] = slope, thin[1] = along;
  if (backward.thin_width > 2) thin[2] = 1;
}

}  // namespace fastdiff
