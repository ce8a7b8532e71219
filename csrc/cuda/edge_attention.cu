// Attention along edges. args.h has the equations.
//
// Whatever has a value per edge goes through the list of edges, a thread to each edge and head.
// Sums over a row go through the sorted entries, a thread to each row and pack of columns. As in
// gather.cuh, a first launch sums the pieces of every hub.
#include <cfloat>

#include "cuda/thread_group.cuh"

namespace fastdiff::cuda {
namespace {

constexpr int kInFlight = 4;  // loads issued before the first is needed
constexpr int kRowBlocks = 3;

// ---- Sums over rows ----
//
// A Sum has a type Total, which it can `start`, `merge` and `finish`, and a `term` for each entry.

template <class Sum>
__device__ __forceinline__ typename Sum::Total sum_of_entries(const Edges& edges, const Sum& sum,
                                                              const Task& task, int pack) {
  typename Sum::Total total = Sum::start();
#pragma unroll 1
  for (int first = 0; first < task.count; first += kInFlight) {
    // Past the end, the last entry is loaded again and ignored.
    typename Sum::Total terms[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t entry = task.first + (first + i < task.count ? first + i : task.count - 1);
      terms[i] = sum.term(edges.positions[entry], task.row, edges.sorted.columns[entry], pack);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < task.count) Sum::merge(total, terms[i]);
    }
  }
  return total;
}

template <class Sum>
__global__ void __launch_bounds__(kThreads, kRowBlocks)
    pieces_kernel(Edges edges, Sum sum, int packs) {
  const Hubs& hubs = edges.sorted.hubs;
  const auto [piece, pack] = own_place(packs);
  if (piece >= hubs.count) return;
  const Task task = hubs.pieces[piece];
  static_cast<typename Sum::Total*>(hubs.partials)[piece * packs + pack] =
      sum_of_entries(edges, sum, task, int(pack));
}

template <class Sum>
__global__ void __launch_bounds__(kThreads, kRowBlocks)
    rows_kernel(Edges edges, Sum sum, int packs) {
  using Total = typename Sum::Total;
  const auto [index, pack] = own_place(packs);
  if (index >= edges.sorted.rows) return;
  const int64_t* offsets = edges.sorted.offsets + index;
  const Task task = edges.sorted.hubs.rows
                        ? edges.sorted.hubs.rows[index]
                        : Task{offsets[0], int32_t(offsets[1] - offsets[0]), int32_t(index)};
  Total total = sum_of_entries(edges, sum, task, int(pack));
#pragma unroll 4
  for (int piece = 0; piece < -task.count; ++piece) {
    Sum::merge(total,
               element<Total>(edges.sorted.hubs.partials, (task.first + piece) * packs + pack));
  }
  sum.finish(task.row, int(pack), total);
}

template <class Sum>
void sum_rows(const char* name, const Launch& launch, const Edges& edges, int64_t packs,
              const Sum& sum) {
  const Csr& sorted = edges.sorted;
  if (sorted.order || (packs > 0 && sorted.hubs.count > 0 && !sorted.hubs.partials)) {
    throw std::invalid_argument(std::string(name) + ": the edges are not laid out for CUDA");
  }
  enqueue(name, pieces_kernel<Sum>, threads_for(sorted.hubs.count, packs), launch, edges, sum,
          int(packs));
  enqueue(name, rows_kernel<Sum>, threads_for(sorted.rows, packs), launch, edges, sum, int(packs));
}

template <class P>
struct PlainSum {
  using Total = typename P::Wide;

  Matrix out;

  __device__ __forceinline__ static Total start() { return {}; }
  __device__ __forceinline__ static void merge(Total& total, const Total& term) {
    total.add(1, term);
  }
  __device__ __forceinline__ void finish(int64_t row, int pack, const Total& total) const {
    P::store(out, row, pack * P::kSize, total);
  }
};

// The sum of an array with a row per edge, times another unless that is absent.
template <class A>
struct SumOfEdges : PlainSum<Pack<A, 1>> {
  Matrix terms, factors;

  __device__ __forceinline__ Pack<A, 1> term(int64_t edge, int64_t, int64_t, int head) const {
    return {at<A>(terms, edge, head) * (factors.data ? at<A>(factors, edge, head) : 1)};
  }
};

template <class P>
struct SumOfNeighbours : PlainSum<P> {
  Matrix weights, source;
  int packs_per_head;

  __device__ __forceinline__ typename P::Wide term(int64_t edge, int64_t, int64_t neighbour,
                                                   int pack) const {
    const auto weight = at<typename P::Scalar>(weights, edge, pack / packs_per_head);
    return P::load(source, neighbour, pack * P::kSize).times(weight);
  }
};

// ---- The softmax ----

template <class A>
struct Scores {
  Matrix own, other, edge;
  const A* prior;
  A slope;

  explicit Scores(const EdgeSoftmaxArgs& args)
      : own(args.own),
        other(args.other),
        edge(args.edge),
        prior(static_cast<const A*>(args.prior)),
        slope(A(args.slope)) {}

  __device__ __forceinline__ static A or_zero(const Matrix& array, int64_t row, int head) {
    return array.data ? at<A>(array, row, head) : 0;
  }
  __device__ __forceinline__ A t(int64_t e, int64_t u, int64_t v, int head) const {
    return or_zero(own, u, head) + or_zero(other, v, head) + or_zero(edge, e, head);
  }
};

// A pair (top, sum) stands for sum exp(top), which might not fit a number.
template <class A>
struct SumOfExponentials {
  using Total = Pack<A, 2>;

  Scores<A> scores;
  Matrix totals;

  __device__ __forceinline__ static Total start() {
    return {A(sizeof(A) == sizeof(float) ? -FLT_MAX : -DBL_MAX), 0};
  }
  __device__ __forceinline__ Total term(int64_t edge, int64_t u, int64_t v, int head) const {
    const A t = scores.t(edge, u, v, head), prior = scores.prior ? scores.prior[edge] : 1;
    return {prior == 0 ? start()[0] : t > 0 ? t : scores.slope * t, prior};
  }
  __device__ __forceinline__ static void merge(Total& total, const Total& term) {
    const bool rises = term[0] > total[0];
    const A ratio = exp(-fabs(term[0] - total[0]));
    total[1] = rises ? total[1] * ratio + term[1] : total[1] + term[1] * ratio;
    total[0] = rises ? term[0] : total[0];
  }
  __device__ __forceinline__ void finish(int64_t row, int head, const Total& total) const {
    Total::in(totals, row, 2 * head) = total;
  }
};

template <class A>
__global__ void __launch_bounds__(kThreads)
    weights_kernel(Edges edges, SumOfExponentials<A> sum, Matrix weights) {
  const auto [edge, head] = own_place(int(weights.cols));
  if (edge >= edges.sorted.entries) return;
  const int64_t row = edges.rows[edge];
  const Pack<A, 2> own = sum.term(edge, row, edges.columns[edge], int(head));
  const Pack<A, 2> total = Pack<A, 2>::in(sum.totals, row, 2 * head);
  at<A>(weights, edge, head) = own[1] * exp(own[0] - total[0]) / (total[1] == 0 ? 1 : total[1]);
}

template <class A>
__global__ void __launch_bounds__(kThreads)
    scores_gradient_kernel(Edges edges, Scores<A> scores, Matrix weights, Matrix grad, Matrix means,
                           Matrix out) {
  const auto [edge, head] = own_place(int(weights.cols));
  if (edge >= edges.sorted.entries) return;
  const int64_t row = edges.rows[edge];
  const A ds = at<A>(weights, edge, head) * (at<A>(grad, edge, head) - at<A>(means, row, head));
  const bool positive = scores.t(edge, row, edges.columns[edge], int(head)) > 0;
  at<A>(out, edge, head) = positive ? ds : scores.slope * ds;
}

// ---- The gradient of the weights: a thread group for each edge and head ----

template <class P>
__global__ void __launch_bounds__(kThreads) dots_kernel(EdgeAttentionArgs args, int channels) {
  const int heads = int(args.dots.cols);
  const int64_t edge = group_index() / heads, head = group_index() % heads;
  if (edge >= args.edges.sorted.entries) return;
  const int64_t u = args.edges.rows[edge], v = args.edges.columns[edge], first = head * channels;
  typename P::Scalar dot = 0;
  for_columns<P>(channels, [&](int64_t column) {
    dot += P::load(args.partner, u, first + column).dot(P::load(args.source, v, first + column));
  });
  dot = sum_along_x(dot);
  if (threadIdx.x == 0) at<typename P::Scalar>(args.dots, edge, head) = dot;
}

}  // namespace

void run(const EdgeSoftmaxArgs& args, const Launch& launch) {
  with_accumulator(launch, [&](auto zero) {
    using A = decltype(zero);
    const int64_t heads = args.weights.cols;
    const SumOfExponentials<A> sum{Scores<A>(args), args.totals};
    sum_rows("edge softmax", launch, args.edges, heads, sum);
    enqueue("edge softmax", weights_kernel<A>, threads_for(args.edges.sorted.entries, heads),
            launch, args.edges, sum, args.weights);
  });
}

void run(const EdgeSoftmaxBackwardArgs& backward, const Launch& launch) {
  const char* name = "edge softmax gradient";
  const EdgeSoftmaxArgs& args = backward.forward;
  const int64_t heads = args.weights.cols;
  with_accumulator(launch, [&](auto zero) {
    using A = decltype(zero);
    const auto sum = [&](const Edges& edges, Matrix out, Matrix terms, Matrix factors) {
      if (out.data) sum_rows(name, launch, edges, heads, SumOfEdges<A>{{out}, terms, factors});
    };
    sum(args.edges, args.totals, args.weights, backward.grad);
    enqueue(name, scores_gradient_kernel<A>, threads_for(args.edges.sorted.entries, heads), launch,
            args.edges, Scores<A>(args), args.weights, backward.grad, args.totals,
            backward.grad_edge);
    sum(args.edges, backward.grad_own, backward.grad_edge, {});
    sum(backward.transposed, backward.grad_other, backward.grad_edge, {});
  });
}

void run(const EdgeAttentionArgs& args, const Launch& launch) {
  const int64_t heads = args.weights.cols, channels = args.out.cols / heads;
  const Matrix one_head{args.out.data, 0, channels, 0};  // a pack must not span two heads
  with_pack(launch, {args.source, args.out, args.partner, one_head}, [&](auto pack) {
    using P = decltype(pack);
    const int packs = int(channels / P::kSize);
    sum_rows("edge attention", launch, args.edges, heads * packs,
             SumOfNeighbours<P>{{args.out}, args.weights, args.source, packs});
    if (!args.dots.data) return;
    enqueue("edge attention gradient", dots_kernel<P>,
            thread_groups(args.edges.sorted.entries * heads, ceil_div(packs, kInFlight)), launch,
            args, int(channels));
  });
}

}  // namespace fastdiff::cuda
