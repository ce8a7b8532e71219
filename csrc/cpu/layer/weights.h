// A layer's weights, or their gradients, as small matrices.
#pragma once

#include "cpu/small.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// Side 0 is the queries', and side 1 the keys'.
template <class A>
View<A> projection(const LayerWeights& weights, int64_t h, int side) {
  return view_of<A>(side ? weights.to_key : weights.to_query, 0, h, weights.width + 1,
                    weights.width);
}

template <class A>
View<A> output_weight(const LayerWeights& weights, int64_t h, int64_t k) {
  return view_of<A>(weights.to_out, h, k, weights.width, weights.width);
}

// A copy of the weight, in its own layout, with the bias as one more row.
template <class A>
View<A> with_bias(const LayerWeights& weights, View<A> weight, Arena& arena) {
  const int64_t d = weights.width;
  const View<A> both =
      weight.step == 1 ? arena.matrix<A>(d + 1, d) : arena.matrix<A>(d, d + 1).turned();
  set(both.slice(d, 1), view_of<A>(weights.bias, 0, 1, d));
  return set(both, weight);
}

// The sum of the heads' output weights of order k, with the bias.
template <class A>
View<A> shared_weight(const LayerWeights& weights, int64_t k, Arena& arena) {
  const View<A> sum = with_bias(weights, output_weight<A>(weights, 0, k), arena);
  for (int64_t h = 1; h < weights.heads; ++h) add(sum, output_weight<A>(weights, h, k));
  return sum;
}

// Gives the gradient of that sum to every head. The bias's row may be missing.
template <class A, class B>
void set_shared_gradient(const LayerWeights& grad, int64_t k, View<B> sum) {
  const int64_t d = grad.width;
  const View<A> first = set(output_weight<A>(grad, 0, k), sum.slice(0, d));
  for (int64_t h = 1; h < grad.heads; ++h) set(output_weight<A>(grad, h, k), first);
  if (sum.rows > d) set(view_of<A>(grad.bias, 0, 1, d), sum.slice(d, 1));
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
