// One row of RowScalesArgs and of its gradient. args.h has the equations.
#pragma once

#include "common/lengths.h"

namespace fastdiff {

template <class A>
struct RowScale {
  A scale, weight;
};

template <class A>
FASTDIFF_HOST_DEVICE static inline RowScale<A> query_scale(A norm, A dot, A size) {
  const A inverse = inverse_length(norm), sum = size + inverse * dot;
  const bool uniform = is_uniform(sum, size);
  const A weight = 1 / (uniform ? size : sum);
  return {uniform ? 0 : weight * inverse, weight};
}

// The gradient of a query's r dot.
template <class A>
FASTDIFF_HOST_DEVICE static inline A query_gain(RowScale<A> row, A grad_log, A grad_weight) {
  return row.scale == 0 ? 0 : -row.weight * (grad_log + row.weight * grad_weight);
}

template <class A>
struct RowSlope {
  A slope, along;
};

template <class A>
FASTDIFF_HOST_DEVICE static inline RowSlope<A> row_slope(A norm, A dot, A grad_log, A gain) {
  const A along = gain * inverse_length(norm);
  return {length_slope(norm, grad_log + along * dot), along};
}

template <class A>
FASTDIFF_HOST_DEVICE static inline A shifted_dot(const RowScalesArgs& args, int64_t graph,
                                                 int64_t row) {
  const A dot = static_cast<const A*>(args.dots)[row];
  return args.shifts ? dot + static_cast<const A*>(args.shifts)[graph] : dot;
}

template <class A>
FASTDIFF_HOST_DEVICE static inline void compute_row(const RowScalesArgs& args, int64_t graph,
                                                    int64_t row) {
  const A norm = static_cast<const A*>(args.norms)[row];
  const auto [scale, weight] =
      args.sizes ? query_scale(norm, shifted_dot<A>(args, graph, row), A(args.sizes[graph]))
                 : RowScale<A>{inverse_length(norm), 1};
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
  const A norm = static_cast<const A*>(args.norms)[row];
  const A scale = static_cast<const A*>(args.scale)[row];
  const A grad_scale = static_cast<const A*>(backward.grad_scale)[row];
  const A grad_log = scale * (first < last ? grad_scale + grad_extra[first] : grad_scale);
  const RowScale<A> own{scale, static_cast<const A*>(args.extra)[last]};
  const A gain = args.sizes ? query_gain(own, grad_log, grad_extra[last]) : A(1);
  const auto [slope, along] = row_slope(norm, shifted_dot<A>(args, graph, row), grad_log, gain);
  static_cast<A*>(backward.slope)[row] = slope;
  static_cast<A*>(backward.along)[row] = along;
  A* thin = static_cast<A*>(backward.thin) + row * backward.thin_width;
  thin[0] = slope, thin[1] = along;
  if (backward.thin_width > 2) thin[2] = 1;
}

}  // namespace fastdiff
