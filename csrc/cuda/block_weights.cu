// Attention weights within small graphs, from their blocks of dots. args.h has the equations.
#include "common/lengths.h"
#include "cuda/team.cuh"

namespace fastdiff::cuda {
namespace {

template <class A>
__device__ __forceinline__ A inverse_of(const void* norms, int64_t node) {
  return inverse_length(static_cast<const A*>(norms)[node]);
}

template <class A>
__device__ __forceinline__ A slope_of(const void* norms, int64_t node, A grad_log) {
  return length_slope(static_cast<const A*>(norms)[node], grad_log);
}

// The node of this team, and where its row and its column start in the blocks.
struct Place {
  int64_t node, first, size, row, column;

  __device__ __forceinline__ explicit Place(const Blocks& blocks) : node(team_index()) {
    const int64_t* ptr = blocks.segments.ptr;
    const int64_t graph =
        first_where(blocks.segments.count, [&](int64_t g) { return ptr[g + 1] > node; });
    first = ptr[graph];
    size = ptr[graph + 1] - first;
    row = blocks.offsets[graph] + (node - first) * size;
    column = blocks.offsets[graph] + node - first;
  }

  // Calls visit(v) for this lane's share of the graph's nodes, counted from its first.
  template <class Visit>
  __device__ __forceinline__ void for_nodes(Visit visit) const {
    for (int64_t v = threadIdx.x; v < size; v += blockDim.x) visit(v);
  }

  template <class A, class Term>
  __device__ __forceinline__ A sum(Term term) const {
    A own = 0;
    for_nodes([&](int64_t v) { own += term(v); });
    return sum_along_x(own);
  }
};

template <class A>
__global__ void weights_kernel(BlockWeightsArgs args) {
  if (team_index() >= args.nodes) return;
  const Place place(args.dots);
  const A* dots = static_cast<const A*>(args.dots.values) + place.row;
  A* weights = static_cast<A*>(args.weights) + place.row;
  const A query = inverse_of<A>(args.query_norms, place.node);
  const A sum = place.sum<A>([&](int64_t v) {
    return weights[v] = 1 + query * dots[v] * inverse_of<A>(args.key_norms, place.first + v);
  });
  const bool uniform = is_uniform(sum, A(place.size));
  const A scale = uniform ? 0 : 1 / sum, share = uniform ? A(1) / place.size : 0;
  place.for_nodes([&](int64_t v) { weights[v] = scale * weights[v] + share; });
  if (threadIdx.x == 0) static_cast<A*>(args.scales)[place.node] = scale;
}

template <class A>
__global__ void rows_backward_kernel(BlockWeightsBackwardArgs backward) {
  const BlockWeightsArgs& args = backward.forward;
  if (team_index() >= args.nodes) return;
  const Place place(args.dots);
  const A* dots = static_cast<const A*>(args.dots.values) + place.row;
  const A* weights = static_cast<const A*>(args.weights) + place.row;
  A* grad = static_cast<A*>(backward.grad) + place.row;
  const A gain =
      static_cast<const A*>(args.scales)[place.node] * inverse_of<A>(args.query_norms, place.node);
  const A mean = place.sum<A>([&](int64_t v) { return grad[v] * weights[v]; });
  const A grad_log = place.sum<A>([&](int64_t v) {
    grad[v] = (grad[v] - mean) * gain * inverse_of<A>(args.key_norms, place.first + v);
    return grad[v] * dots[v];
  });
  if (threadIdx.x != 0) return;
  static_cast<A*>(backward.query_slopes)[place.node] =
      slope_of(args.query_norms, place.node, grad_log);
}

template <class A>
__global__ void columns_backward_kernel(BlockWeightsBackwardArgs backward) {
  const BlockWeightsArgs& args = backward.forward;
  if (team_index() >= args.nodes) return;
  const Place place(args.dots);
  const A* dots = static_cast<const A*>(args.dots.values) + place.column;
  const A* grad = static_cast<const A*>(backward.grad) + place.column;
  const A grad_log =
      place.sum<A>([&](int64_t u) { return grad[u * place.size] * dots[u * place.size]; });
  if (threadIdx.x != 0) return;
  static_cast<A*>(backward.key_slopes)[place.node] = slope_of(args.key_norms, place.node, grad_log);
}

}  // namespace

void run(const BlockWeightsArgs& args, const Launch& launch) {
  with_type(launch, [&](auto zero) {
    enqueue("block weights", weights_kernel<Accumulator<decltype(zero)>>,
            teams(args.nodes, args.dots.largest), launch, args);
  });
}

void run(const BlockWeightsBackwardArgs& args, const Launch& launch) {
  const Shape shape = teams(args.forward.nodes, args.forward.dots.largest);
  with_type(launch, [&](auto zero) {
    using A = Accumulator<decltype(zero)>;
    enqueue("block weights' rows", rows_backward_kernel<A>, shape, launch, args);
    enqueue("block weights' columns", columns_backward_kernel<A>, shape, launch, args);
  });
}

}  // namespace fastdiff::cuda
