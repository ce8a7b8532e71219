// Attention along edges. args.h has the equations.
#include <limits>

#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int64_t kEntriesAhead = 16;

// Calls visit(edge, column) on the entries of a stored row. Meanwhile it fetches what later entries
// will need: their rows of the arrays `per_edge`, and of `per_column`.
template <class A, class T = A, class Visit>
inline __attribute__((always_inline)) void for_each_entry(const Edges& edges, int64_t stored,
                                                          std::initializer_list<Matrix> per_edge,
                                                          const Matrix& per_column, Visit visit) {
  const Csr& sorted = edges.sorted;
  for (int64_t e = sorted.offsets[stored], end = sorted.offsets[stored + 1]; e < end; ++e) {
    const int64_t later = smaller(e + kEntriesAhead, sorted.entries - 1);
    for (const Matrix& array : per_edge) {
      if (array.data) prefetch<kInnermost>(row_of<A>(array, edges.positions[later]), 1);
    }
    if (per_column.data) {
      prefetch<kInnermost>(row_of<T>(per_column, sorted.columns[later]),
                           per_column.cols * sizeof(T));
    }
    visit(edges.positions[e], sorted.columns[e]);
  }
}

// Calls body(head, Constant<lanes>{}, stored row) for vectors of heads, whose sums over a row then
// stay in registers.
template <class A, class Body>
void for_rows_and_heads(const Edges& edges, int64_t heads, const Launch& launch, Body body) {
  parallel_sweep(edges.sorted, 8 * heads, launch, false, [&](int64_t begin, int64_t end) {
    for_each_vector<A>(0, heads, [&](int64_t head, auto lanes) {
      for (int64_t stored = begin; stored < end; ++stored) body(head, lanes, stored);
    });
  });
}

template <class A, int Lanes>
inline Vec<A, Lanes> heads_of(const Matrix& array, int64_t row, int64_t head) {
  return array.data ? load<Lanes>(row_of<A>(array, row) + head) : Vec<A, Lanes>{};
}

template <class A, int Lanes>
inline Vec<A, Lanes> term(const EdgeSoftmaxArgs& args, Vec<A, Lanes> own, int64_t edge,
                          int64_t column, int64_t head) {
  return own + heads_of<A, Lanes>(args.other, column, head) +
         heads_of<A, Lanes>(args.edge, edge, head);
}

template <class A>
void exponentiate(A* values, int64_t count) {
  if constexpr (std::is_same_v<A, float>) {
    // Whole vectors, into the room that the caller leaves behind the values.
    for (int64_t i = 0; i < count; i += kLanes<A>) {
      store(values + i, exp_of_negative<kLanes<A>>(load<kLanes<A>>(values + i)));
    }
  } else {
    for (int64_t i = 0; i < count; ++i) values[i] = __builtin_exp(values[i]);
  }
}

// Lanes heads of a run of rows. Its exponentials are taken together, since most rows are short.
template <class A, int Lanes>
void softmax_of_rows(const EdgeSoftmaxArgs args, int64_t begin, int64_t end, int64_t head) {
  using V = Vec<A, Lanes>;
  constexpr A kLowest = std::numeric_limits<A>::lowest();
  constexpr A kNever = -std::numeric_limits<A>::infinity();
  const Csr& sorted = args.edges.sorted;
  const int64_t *offsets = sorted.offsets, *positions = args.edges.positions;
  const int64_t count = (offsets[end] - offsets[begin]) * Lanes;
  A* const scores = scratch<A>(0, count + kLanes<A>);
  const auto of = [&](int64_t e) { return scores + (e - offsets[begin]) * Lanes; };
  const auto* prior = static_cast<const A*>(args.prior);
  const A slope = args.slope;

  for (int64_t stored = begin; stored < end; ++stored) {
    const V own = heads_of<A, Lanes>(args.own, row_at(sorted, stored), head);
    V top = V{} + kLowest;
    A *const first = of(offsets[stored]), *next = first;
    for_each_entry<A>(args.edges, stored, {args.edge, args.weights}, args.other,
                      [&](int64_t edge, int64_t column) {
                        const V t = term<A, Lanes>(args, own, edge, column, head);
                        V s = t > 0 ? t : slope * t;
                        if (prior && prior[edge] == 0) s = V{} + kNever;
                        top = s > top ? s : top;
                        store(next, s);
                        next += Lanes;
                      });
    for (A* s = first; s < next; s += Lanes) store(s, load<Lanes>(s) - top);
  }
  exponentiate(scores, count);
  for (int64_t stored = begin; stored < end; ++stored) {
    V sum{};
    for (int64_t e = offsets[stored]; e < offsets[stored + 1]; ++e) {
      if (prior) store(of(e), prior[positions[e]] * load<Lanes>(of(e)));
      sum += load<Lanes>(of(e));
    }
    sum = sum == 0 ? V{} + 1 : sum;
    for (int64_t e = offsets[stored]; e < offsets[stored + 1]; ++e) {
      store(row_of<A>(args.weights, positions[e]) + head, load<Lanes>(of(e)) / sum);
    }
  }
}

template <class A>
void edge_softmax(const EdgeSoftmaxArgs& args, const Launch& launch) {
  const int64_t heads = args.weights.cols;
  parallel_sweep(args.edges.sorted, 8 * heads, launch, false, [&](int64_t begin, int64_t end) {
    for_each_vector<A>(0, heads, [&](int64_t head, auto lanes) {
      softmax_of_rows<A, decltype(lanes)::value>(args, begin, end, head);
    });
  });
}

template <class A>
void edge_softmax_backward(const EdgeSoftmaxBackwardArgs& backward, const Launch& launch) {
  const EdgeSoftmaxArgs& args = backward.forward;
  const Matrix &grad = backward.grad, &grad_edge = backward.grad_edge;
  const int64_t heads = args.weights.cols;
  const A slope = args.slope;
  for_rows_and_heads<A>(args.edges, heads, launch, [&](int64_t head, auto lanes, int64_t stored) {
    constexpr int L = decltype(lanes)::value;
    using V = Vec<A, L>;
    const auto of = [&](const Matrix& array, int64_t row) {
      return heads_of<A, L>(array, row, head);
    };
    const int64_t row = row_at(args.edges.sorted, stored);
    const V own = of(args.own, row);
    V mean{}, sum{};
    for_each_entry<A>(
        args.edges, stored, {args.weights, grad, grad_edge, args.edge}, args.other,
        [&](int64_t edge, int64_t) { mean += of(args.weights, edge) * of(grad, edge); });
    for_each_entry<A>(args.edges, stored, {}, {}, [&](int64_t edge, int64_t column) {
      const V ds = of(args.weights, edge) * (of(grad, edge) - mean);
      const V dt = term<A, L>(args, own, edge, column, head) > 0 ? ds : slope * ds;
      store(row_of<A>(grad_edge, edge) + head, dt);
      sum += dt;
    });
    if (backward.grad_own.data) store(row_of<A>(backward.grad_own, row) + head, sum);
  });
  if (!backward.grad_other.data) return;
  const Edges& transposed = backward.transposed;
  for_rows_and_heads<A>(transposed, heads, launch, [&](int64_t head, auto lanes, int64_t stored) {
    constexpr int L = decltype(lanes)::value;
    Vec<A, L> sum{};
    for_each_entry<A>(transposed, stored, {grad_edge}, {},
                      [&](int64_t edge, int64_t) { sum += heads_of<A, L>(grad_edge, edge, head); });
    store(row_of<A>(backward.grad_other, row_at(transposed.sorted, stored)) + head, sum);
  });
}

// A Channels other than 0 is the width of a head, which unrolls its loops.
template <class T, int Channels>
void attend_rows(const EdgeAttentionArgs args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const int64_t heads = args.weights.cols, width = args.out.cols;
  const int64_t channels = Channels ? Channels : width / heads;
  A* const sums = scratch<A>(0, width);
  for (int64_t stored = begin; stored < end; ++stored) {
    const int64_t row = row_at(args.edges.sorted, stored);
    std::memset(sums, 0, width * sizeof(A));
    for_each_entry<A, T>(args.edges, stored, {args.weights, args.dots}, args.source,
                         [&](int64_t edge, int64_t column) __attribute__((always_inline)) {
                           const T* source = row_of<T>(args.source, column);
                           const A* weights = row_of<A>(args.weights, edge);
                           for (int64_t head = 0, i = 0; head < heads; ++head, i += channels) {
                             add_scaled(sums + i, weights[head], source + i, channels);
                           }
                           if (!args.dots.data) return;
                           const T* partner = row_of<T>(args.partner, row);
                           A* dots = row_of<A>(args.dots, edge);
                           for (int64_t head = 0, i = 0; head < heads; ++head, i += channels) {
                             dots[head] = dot(partner + i, source + i, channels);
                           }
                         });
    assign(row_of<T>(args.out, row), width, [](auto sum) { return sum; }, sums);
  }
}

template <class T>
void edge_attention(const EdgeAttentionArgs& args, const Launch& launch) {
  const int64_t width = args.out.cols, channels = width / args.weights.cols;
  const auto attend = channels == 8    ? attend_rows<T, 8>
                      : channels == 16 ? attend_rows<T, 16>
                      : channels == 32 ? attend_rows<T, 32>
                                       : attend_rows<T, 0>;
  parallel_sweep(args.edges.sorted, width, launch, false,
                 [&](int64_t begin, int64_t end) { attend(args, begin, end); });
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(EdgeSoftmaxArgs, edge_softmax)
FASTDIFF_DEFINE_WIDE_KERNEL(EdgeSoftmaxBackwardArgs, edge_softmax_backward)
FASTDIFF_DEFINE_KERNEL(EdgeAttentionArgs, edge_attention)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
