// Attention weights within small graphs, from their blocks of dots. args.h has the equations.
#include "common/lengths.h"
#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// Calls body(first node, n, offset of the block, r of the keys) for each graph.
template <class A, class Body>
void for_each_graph(const BlockWeightsArgs& args, const Launch& launch, Body body) {
  const Segments& segments = args.dots.segments;
  parallel_for(launch, segments.count, 8 * args.dots.offsets[segments.count], [&](int64_t graph) {
    const int64_t first = segments.ptr[graph], n = segments.ptr[graph + 1] - first;
    const A* norms = static_cast<const A*>(args.key_norms) + first;
    A* inverses = scratch<A>(0, n);
    for (int64_t v = 0; v < n; ++v) inverses[v] = inverse_length(norms[v]);
    body(first, n, args.dots.offsets[graph], inverses);
  });
}

template <class T>
void block_weights(const BlockWeightsArgs& args, const Launch& launch) {
  using A = Acc<T>;
  for_each_graph<A>(args, launch, [&](int64_t first, int64_t n, int64_t offset, const A* keys) {
    for (int64_t u = first; u < first + n; ++u, offset += n) {
      const A* dots = static_cast<const A*>(args.dots.values) + offset;
      A* weights = static_cast<A*>(args.weights) + offset;
      const A query = inverse_length(static_cast<const A*>(args.query_norms)[u]);
      assign(weights, n, [query](auto dot, auto key) { return 1 + query * dot * key; }, dots, keys);
      const A sum = sum_of<A>(n, [](auto weight) { return weight; }, weights);
      const bool uniform = is_uniform(sum, A(n));
      const A scale = uniform ? 0 : 1 / sum, share = uniform ? A(1) / n : 0;
      assign(weights, n, [=](auto weight) { return scale * weight + share; }, weights);
      static_cast<A*>(args.scales)[u] = scale;
    }
  });
}

template <class T>
void block_weights_backward(const BlockWeightsBackwardArgs& backward, const Launch& launch) {
  using A = Acc<T>;
  const BlockWeightsArgs& args = backward.forward;
  for_each_graph<A>(args, launch, [&](int64_t first, int64_t n, int64_t offset, const A* keys) {
    A* key_slopes = static_cast<A*>(backward.key_slopes) + first;
    for (int64_t v = 0; v < n; ++v) key_slopes[v] = 0;
    for (int64_t u = first; u < first + n; ++u, offset += n) {
      const A* dots = static_cast<const A*>(args.dots.values) + offset;
      A* grad = static_cast<A*>(backward.grad) + offset;
      const A norm = static_cast<const A*>(args.query_norms)[u];
      const A gain = static_cast<const A*>(args.scales)[u] * inverse_length(norm);
      const A mean = dot(grad, static_cast<const A*>(args.weights) + offset, n);
      assign(grad, n, [=](auto g, auto key) { return (g - mean) * gain * key; }, grad, keys);
      static_cast<A*>(backward.query_slopes)[u] = length_slope(norm, dot(grad, dots, n));
      const auto add = [](auto sum, auto g, auto dot) { return sum + g * dot; };
      assign(key_slopes, n, add, key_slopes, grad, dots);
    }
    const A* norms = static_cast<const A*>(args.key_norms) + first;
    for (int64_t v = 0; v < n; ++v) key_slopes[v] = length_slope(norms[v], key_slopes[v]);
  });
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(BlockWeightsArgs, block_weights)
FASTDIFF_DEFINE_WIDE_KERNEL(BlockWeightsBackwardArgs, block_weights_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
