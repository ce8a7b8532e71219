#include "cpu/sweep.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int kMaxVectors = 8;
constexpr int64_t kEntriesAhead = 16, kRowsAhead = 4;
// A source smaller than this is in cache already, and prefetching it only costs time.
constexpr int64_t kPrefetchBytes = 1 << 20;

// The columns from `first` to `end` of each row, summed in Count registers. The last register ends
// at `end` and may overlap the one before, which serves any width without masks.
template <class T, int Lanes, int Count, bool Differences>
void sweep_panel(const Csr& matrix, const Product& product, int64_t begin, int64_t stop,
                 int64_t first, int64_t end) {
  using V = Vec<T, Lanes>;
  const int64_t last = end - first - Lanes;
  const auto at = [last](int i) { return i == Count - 1 ? last : int64_t{i} * Lanes; };
  const int32_t* columns = matrix.columns;
  const auto* values = static_cast<const Acc<T>*>(matrix.values);
  const T* source = row_of<T>(product.source, 0) + first;
  const int64_t stride = product.source.stride;
  const bool far = product.source.rows * stride * int64_t{sizeof(T)} > kPrefetchBytes;
  const int64_t prefetch_until = far ? matrix.entries - kEntriesAhead : 0;
  const Acc<T> a = product.a, b = product.b, c = product.c;
  const auto prefetch_panel = [&](const T* start) {
    prefetch(start, Count * sizeof(V));
    if (Count * Lanes > 1) __builtin_prefetch(start + last + Lanes - 1);
  };

  for (int64_t stored = begin; stored < stop; ++stored) {
    const int64_t row = row_at(matrix, stored);
    if (matrix.order && stored + kRowsAhead < matrix.rows) {
      const int64_t next = matrix.order[stored + kRowsAhead];
      prefetch_panel(row_of<T>(product.target, next) + first);
      if (product.u.data) prefetch_panel(row_of<T>(product.u, next) + first);
      if (product.v.data) prefetch_panel(row_of<T>(product.v, next) + first);
    }
    V sums[Count] = {};
    for (int64_t e = matrix.offsets[stored], row_end = matrix.offsets[stored + 1]; e < row_end;
         ++e) {
      if (e < prefetch_until) prefetch_panel(source + columns[e + kEntriesAhead] * stride);
      const T* neighbour = source + columns[e] * stride;
      const Acc<T> value = values[e];
#pragma GCC unroll 16
      for (int i = 0; i < Count; ++i) {
        V term = load<Lanes>(neighbour + at(i));
        if constexpr (Differences) term -= load<Lanes>(source + row * stride + at(i));
        sums[i] += value * term;
      }
    }
    const auto add = [&](const Matrix& operand, Acc<T> scale) {
      if (!operand.data) return;
      const T* start = row_of<T>(operand, row) + first;
#pragma GCC unroll 16
      for (int i = 0; i < Count; ++i) sums[i] += scale * load<Lanes>(start + at(i));
    };
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) sums[i] *= a;
    add(product.u, b);
    add(product.v, c);
    T* target = row_of<T>(product.target, row) + first;
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) store(target + at(i), sums[i]);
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
  if (product.differences) {
    sweep_panels<T, kLanes<T>, true>(matrix, product, begin, end);
  } else {
    sweep_panels<T, kLanes<T>, false>(matrix, product, begin, end);
  }
}

template void sweep_rows<float>(const Csr&, const Product&, int64_t, int64_t);
template void sweep_rows<double>(const Csr&, const Product&, int64_t, int64_t);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
