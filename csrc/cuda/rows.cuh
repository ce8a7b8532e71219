// The steps of a pass that multiply no matrices, on operands of any type and layout.
#pragma once

#include "cuda/line.cuh"

namespace fastdiff::cuda {

constexpr int kLanesPerRow = 4;  // which then read whole sectors

// One row of a dot, or of a combination: `other` is then its start, and `last` its result.
template <class A>
struct RowLines {
  Line<A> base, other, last, shift;
  int flags;

  __device__ __forceinline__ bool are_vectors() const {
    return base.is_vectors() && other.is_vectors() && last.is_vectors() && shift.is_vectors();
  }

  // Returns this lane's share of the dot, or writes that of the combination.
  template <Known known>
  __device__ __forceinline__ A run(bool is_dot, A by, int first, int cols) const {
    using Quad = Pack<A, 4>;
    constexpr int kStride = 4 * kLanesPerRow;
    constexpr int kInFlight = known == Known::kVectors ? 16 / sizeof(A) : 1;
    constexpr Known kOfShift = known == Known::kVectors ? known : Known::kType;
    A sum = 0;
#pragma unroll 1
    for (; first < cols; first += kInFlight * kStride) {
      Quad a[kInFlight], b[kInFlight], c[kInFlight];
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        a[n] = base.template get<known>(first + n * kStride);
        b[n] = other.template get<known>(first + n * kStride);
        c[n] = is_dot ? last.template get<known>(first + n * kStride) : Quad{};
      }
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        const int j = first + n * kStride;
        if (j >= cols) break;
        const Quad less = shift.template get<kOfShift>(j);
        if (flags & kShiftsBase) a[n].add(-1, less);
        if (is_dot) {
          if (flags & kShiftsRight) b[n].add(-1, less);
          if (flags & kShiftsPartner) c[n].add(-1, less);
#pragma unroll
          for (int k = 0; k < 4; ++k) sum += a[n][k] * b[n][k] * c[n][k];
        } else {
          b[n].add(by, a[n]);
          last.template put<known>(j, b[n]);
        }
      }
    }
    return sum;
  }
};

// The result of a step that works entry by entry, given read(view, its value if absent).
template <class A, class Read>
__device__ __forceinline__ A entry_of(const Step& step, A weight, A scale, Read read) {
  const A base = read(step.base, 1), start = read(step.start, 0);
  const A factor = scale * weight * read(step.right, 1) * read(step.partner, 1);
  if (step.verb == Verb::kReciprocal) return reciprocal(base, factor);
  if (step.verb == Verb::kInverseRoot) return inverse_root(base, A(sqrt(base)), factor);
  return start + factor * base;
}

// By one whole warp, on `rows` rows from `begin` on.
template <class A>
__device__ __forceinline__ void row_step(const PassSteps& pass, const Step& step,
                                         const Graph& graph, int64_t begin, int rows, int lane) {
  const auto of = [&](int view) { return rows_in(pass.views[view], graph, begin, rows); };
  const A weight = A(weight_in(step.weight, step.flags, pass.graphs, graph));
  const bool is_dot = step.verb == Verb::kDot;
  const int cols = int(of(is_dot ? step.base : step.out).cols);
  const int spread = cols > 4 ? kLanesPerRow : 1;
#pragma unroll 1
  for (int top = 0; top < rows; top += cols > 4 ? kWarpSize / kLanesPerRow : kWarpSize) {
    const int i = top + (cols > 4 ? lane / kLanesPerRow : lane), place = lane & (spread - 1);
    const int size = i < rows ? cols : 0;
    const A scale = size ? get<A>(of(step.scale), i, 0) : 0;
    if ((cols == 1 && !step.shift) || (!is_dot && step.verb != Verb::kCombine)) {
#pragma unroll 1
      for (int j = place; j < size; j += spread) {
        const auto read = [&](int view, A absent) {
          return view ? get<A>(of(view), i, j) : absent;
        };
        put(of(step.out), i, j, entry_of(step, weight, scale, read));
      }
      continue;
    }
    const RowLines<A> lines{Line<A>::row(of(step.base), i, size),
                            Line<A>::row(of(is_dot ? step.right : step.start), i, size, is_dot),
                            Line<A>::row(of(is_dot ? step.partner : step.out), i, size),
                            Line<A>::row(matrix_in(pass.views[step.shift], graph), 0, size, 0),
                            step.flags};
    A sum = cols % 4 == 0 && lines.are_vectors()
                ? lines.template run<Known::kVectors>(is_dot, weight * scale, 4 * place, size)
                : lines.template run<Known::kNothing>(is_dot, weight * scale, 4 * place, size);
    if (!is_dot) continue;
    for (int other = 1; other < spread; other *= 2) sum += __shfl_xor_sync(0xffffffffu, sum, other);
    if (i < rows && place == 0) {
      put(of(step.out), i, 0, get<A>(of(step.start), i, 0, 0) + weight * sum);
    }
  }
}

}  // namespace fastdiff::cuda
