#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int kMaxVectors = 8;
// Rows are fetched this far ahead: enough to cover the latency of memory, within these bounds.
constexpr int64_t kBytesAhead = kLargeCache ? 24576 : 6144;
constexpr int64_t kMinEntriesAhead = 32, kMaxEntriesAhead = 128;
constexpr int64_t kRowsAhead = 16;
// A smaller source is likely to be in an outer cache, and is fetched into the innermost instead.
constexpr int64_t kCachedBytes = 4 << 20, kCachedEntriesAhead = 16;
// One that about fits the second level is not worth the instructions.
constexpr int64_t kNearBytes = kLargeCache ? 2 << 20 : 256 << 10;

// One operand's part of a panel. Unlike the fields of a Matrix, these stay in registers across
// the stores.
template <class T>
struct Operand {
  Operand(const Matrix& matrix, int64_t first)
      : start(matrix.data ? row_of<T>(matrix, 0) + first : nullptr), stride(matrix.stride) {}

  T* row(int64_t index) const { return start + index * stride; }

  T* start;
  int64_t stride;
};

// The columns from `first` to `end` of each row, summed in Count registers. The last register ends
// at `end` and may overlap the one before, which serves any width without masks.
template <class T, int Lanes, int Count, bool Differences>
__attribute__((noinline)) void sweep_panel(const Csr& matrix, const Product& product, int64_t begin,
                                           int64_t stop, int64_t first, int64_t end) {
  using V = Vec<T, Lanes>;
  constexpr int64_t kBytes = Count * Lanes * sizeof(T);
  constexpr int64_t kAhead =
      larger(kMinEntriesAhead, smaller(kMaxEntriesAhead, kBytesAhead / kBytes));
  const int64_t last = Count == 1 ? 0 : end - first - Lanes;
  const auto at = [last](int i) { return i == Count - 1 ? last : int64_t{i} * Lanes; };
  const int64_t* offsets = matrix.offsets;
  const int32_t *columns = matrix.columns, *order = matrix.order;
  const bool far = product.source.rows * kBytes >= kCachedBytes;
  const bool narrow = product.target.cols <= 8;
  const bool near = product.source.rows * kBytes < kNearBytes;
  const int64_t ahead = far ? kAhead : kCachedEntriesAhead;
  const int32_t* upcoming = columns + (offsets[stop] + ahead <= matrix.entries ? ahead : 0);
  const bool fetches_own_rows = far && kBytes >= 32 && (kLargeCache || order);
  const int64_t last_prefetched_row = fetches_own_rows ? matrix.rows - kRowsAhead : 0;
  const auto* values = static_cast<const Acc<T>*>(matrix.values);
  const Operand<T> source(product.source, first), target(product.target, first);
  const Operand<T> u(product.u, first), v(product.v, first);
  const Acc<T> a = product.a, b = product.b, c = product.c;
  // Whether a row can reach into one more cache line than its length needs.
  const uintptr_t bits = uintptr_t(source.start) | source.stride * sizeof(T) | kCacheLine;
  const int64_t reach = kCacheLine - int64_t(bits & -bits) + (last + Lanes) * sizeof(T);
  const bool straddles = reach > round_up(kBytes, kCacheLine);
  const auto fetch = [&](const T* row) __attribute__((always_inline)) {
    prefetch(row, kBytes);
    if (straddles) prefetch(row + last + Lanes - 1, 1);
  };

  int64_t e = offsets[begin];
  for (int64_t stored = begin; stored < stop; ++stored) {
    const int64_t row = order ? order[stored] : stored;
    if (stored < last_prefetched_row) {
      const int64_t next = order ? order[stored + kRowsAhead] : stored + kRowsAhead;
      fetch(target.row(next));
      if (u.start) fetch(u.row(next));
      if (v.start) fetch(v.row(next));
      for (const Matrix& other : product.finished_with) {
        if (other.data) fetch(row_of<T>(other, next) + first);
      }
    }
    const auto gather = [&](V* sums) __attribute__((always_inline)) {
      if constexpr (kBytes >= 16) {
        const T* later = source.row(upcoming[e]);
        if (far) {
          fetch(later);
        } else if (!near) {
          prefetch<kInnermost>(later, kBytes);
        }
      }
      const T* neighbour = source.row(columns[e]);
      const Acc<T> value = values[e++];
#pragma GCC unroll 16
      for (int i = 0; i < Count; ++i) {
        V term = load<Lanes>(neighbour + at(i));
        if constexpr (Differences) term -= load<Lanes>(source.row(row) + at(i));
        sums[i] += value * term;
      }
    };
    const int64_t row_end = offsets[stored + 1];
    V sums[Count] = {};
    // So short a step would wait for the one before. Rows this narrow are never cut into panels, so
    // the other order of the sum does not depend on how they would be.
    if (Count * Lanes <= 8 && narrow) {
      V others[Count] = {};
      while (e + 4 <= row_end) gather(sums), gather(others), gather(sums), gather(others);
      for (int i = 0; i < Count; ++i) sums[i] += others[i];
    }
    while (e < row_end) gather(sums);
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) sums[i] *= a;
    const auto add = [&](const Operand<T>& operand, Acc<T> scale) {
#pragma GCC unroll 16
      for (int i = 0; i < Count; ++i) sums[i] += scale * load<Lanes>(operand.row(row) + at(i));
    };
    if (u.start) add(u, b);
    if (v.start) add(v, c);
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) store(target.row(row) + at(i), sums[i]);
  }
}

// Uses the widest vector that the row can fill, in panels of about equal size.
template <class T, int Lanes, bool Differences>
void sweep_panels(const Csr& matrix, const Product& product, int64_t begin, int64_t end) {
  const int64_t width = product.target.cols;
  if constexpr (Lanes > 1) {
    if (width < Lanes) return sweep_panels<T, Lanes / 2, Differences>(matrix, product, begin, end);
  }
  constexpr int kMax = Lanes == kLanes<T> ? kMaxVectors : Lanes > 1 ? 2 : 1;
  const int64_t vectors = ceil_div(width, Lanes), panels = ceil_div(vectors, kMax);
  for (int64_t panel = 0; panel < panels; ++panel) {
    const int64_t from = vectors * panel / panels, to = vectors * (panel + 1) / panels;
    with_count<kMax>(to - from, [&](auto count) {
      sweep_panel<T, Lanes, decltype(count)::value, Differences>(
          matrix, product, begin, end, from * Lanes, smaller(to * Lanes, width));
    });
  }
}

}  // namespace

template <class T>
void sweep_rows(const Csr& matrix, const Product& product, int64_t begin, int64_t end) {
  if constexpr (!kNarrow<T>) {
    if (product.differences) return sweep_panels<T, kLanes<T>, true>(matrix, product, begin, end);
  }
  sweep_panels<T, kLanes<T>, false>(matrix, product, begin, end);
}

template void sweep_rows<float>(const Csr&, const Product&, int64_t, int64_t);
template void sweep_rows<double>(const Csr&, const Product&, int64_t, int64_t);
template void sweep_rows<BFloat16>(const Csr&, const Product&, int64_t, int64_t);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
