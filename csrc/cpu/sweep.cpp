#include "cpu/sweep.h"

#include <initializer_list>

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int kMaxVectors = 8;
constexpr int64_t kRowsAhead = 16, kStreamedAhead = 512;

// Which cache the gathered rows are fetched into, and how many entries before their use.
struct Lookahead {
  enum { kNone, kToInnermost, kToSecondLevel } cache;
  int64_t entries;
  bool far;  // whether the source is unlikely to be in any cache
};

Lookahead lookahead(int64_t rows, int64_t row_bytes) {
  // Cores with a large L2 cache can have several times more L2 misses in flight. Those with a large
  // L1 cache can keep twice as many prefetched rows until their use.
  static const bool large_l2 = cache_bytes(2) >= 2 << 20,
                    large_l1 = !large_l2 && cache_bytes(1) >= 48 << 10;
  const int64_t bytes = rows * row_bytes;
  if (row_bytes < 16 || bytes < (large_l2 ? 2 << 20 : 256 << 10))
    return {Lookahead::kNone, 0, false};
  const int64_t bytes_ahead = large_l2             ? 24576
                              : large_l1           ? 18432
                              : kVectorBytes == 64 ? 9216
                                                   : 6144;
  const int64_t rows_ahead = bytes_ahead / round_up(row_bytes, kVectorBytes);
  const int64_t entries = larger(large_l2 ? 32 : 24, smaller(large_l1 ? 256 : 128, rows_ahead));
  if (bytes < 4 << 20)
    return {Lookahead::kToInnermost, large_l1 ? smaller(64, entries) : 16, false};
  // Short rows that share their lines, from a source that the last level can hold, arrive soon.
  if (!large_l2 && !large_l1 && row_bytes < 96 && row_bytes != kCacheLine && bytes < 16 << 20) {
    return {Lookahead::kToInnermost, 24, true};
  }
  const bool second = large_l2 || (!large_l1 && row_bytes <= kCacheLine);
  return {second ? Lookahead::kToSecondLevel : Lookahead::kToInnermost, entries, true};
}

// One operand's part of a panel. Unlike the fields of a Matrix, these stay in registers across
// the stores.
template <class T, int Stride>
struct Operand {
  Operand(const Matrix& matrix, int64_t first)
      : start(matrix.data ? row_of<T>(matrix, 0) + first : nullptr), stride(matrix.stride) {}

  T* row(int64_t index) const { return start + index * (Stride ? Stride : stride); }

  T* start;
  int64_t stride;
};

// The columns from `first` to `end` of each row, summed in Count registers. The last register ends
// at `end` and may overlap the one before, which serves any width without masks. A Width other
// than 0 is the width and stride of every operand, which makes the addressing cheaper.
template <class T, int Lanes, int Count, bool Differences, int Width = 0>
__attribute__((noinline)) void sweep_panel(const Csr& matrix, const Product& product, int64_t begin,
                                           int64_t stop, int64_t first, int64_t end) {
  using V = Vec<T, Lanes>;
  using Rows = Operand<T, Width>;
  constexpr int64_t kBytes = Count * Lanes * sizeof(T);
  const int64_t last = Count == 1 ? 0 : (Width ? Width : end - first) - Lanes;
  const int64_t row_bytes = (last + Lanes) * sizeof(T);
  const auto at = [last](int i) { return i == Count - 1 ? last : int64_t{i} * Lanes; };
  const int64_t* offsets = matrix.offsets;
  const int32_t *columns = matrix.columns, *order = matrix.order;
  const bool narrow = product.target.cols <= 8;
  const Lookahead ahead = lookahead(product.source.rows, row_bytes);
  const bool within = offsets[stop] + ahead.entries <= matrix.entries;
  const int32_t* upcoming = columns + (within ? ahead.entries : 0);
  const bool fetches_own_rows = ahead.far && kBytes >= 32 && (kVectorBytes == 64 || order);
  const int64_t last_prefetched_row = fetches_own_rows ? matrix.rows - kRowsAhead : 0;
  const bool finishes = ahead.far && product.finished_with[0].data;
  const int64_t last_streamed_entry = matrix.entries - kStreamedAhead;
  const auto* values = static_cast<const Acc<T>*>(matrix.values);
  const Rows source(product.source, first), target(product.target, first);
  const Rows u(product.u, first), v(product.v, first);
  const Acc<T> a = product.a, b = product.b, c = product.c;
  // Whether a row can reach into one more cache line than its length needs. Packed rows are taken
  // to start with a line, as nearly every array does.
  const uintptr_t bits = Width ? Width * sizeof(T) | kCacheLine
                               : uintptr_t(source.start) | source.stride * sizeof(T) | kCacheLine;
  const int64_t reach = kCacheLine - int64_t(bits & -bits) + row_bytes;
  const bool straddles = reach > round_up(kBytes, kCacheLine);
  const auto fetch = [&](auto cache, const T* row) __attribute__((always_inline)) {
    prefetch<decltype(cache)::value>(row, kBytes);
    if (straddles) prefetch<decltype(cache)::value>(row + last + Lanes - 1, 1);
  };
  constexpr Constant<kSecondLevel> kOuter;
  constexpr Constant<kInnermost> kInner;

  int64_t e = offsets[begin];
  for (int64_t stored = begin; stored < stop; ++stored) {
    const int64_t row = order ? order[stored] : stored;
    if (stored < last_prefetched_row) {
      const int64_t next = order ? order[stored + kRowsAhead] : stored + kRowsAhead;
      fetch(kOuter, target.row(next));
      if (u.start) fetch(kOuter, u.row(next));
      if (v.start && v.start != target.start) fetch(kOuter, v.row(next));
    }
    if (finishes) {
      for (const Matrix& other : product.finished_with) {
        if (other.data) fetch(kOuter, row_of<T>(other, row) + first);
      }
    }
    // Among the gathers, cores with AVX-512 do not keep up with these two streams by themselves.
    if (kVectorBytes == 64 && e < last_streamed_entry) {
      prefetch<kInnermost>(columns + e + kStreamedAhead, 1);
      prefetch<kInnermost>(values + e + kStreamedAhead, 1);
    }
    const auto gather = [&](auto cache, V* sums) __attribute__((always_inline)) {
      if constexpr (decltype(cache)::value) fetch(cache, source.row(upcoming[e]));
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
    const auto gather_row = [&](auto cache) __attribute__((always_inline)) {
      // Two sums hide the latency of the additions. That changes their order, but rows this narrow
      // are never cut into panels, so the result still does not depend on the number of threads.
      if (Count * Lanes <= 8 && narrow) {
        V others[Count] = {};
        while (e + 4 <= row_end) {
          gather(cache, sums), gather(cache, others), gather(cache, sums), gather(cache, others);
        }
        for (int i = 0; i < Count; ++i) sums[i] += others[i];
      }
      while (e < row_end) gather(cache, sums);
    };
    if (kBytes < 16 || ahead.cache == Lookahead::kNone) {
      gather_row(Constant<0>{});
    } else if (ahead.cache == Lookahead::kToInnermost) {
      gather_row(kInner);
    } else {
      gather_row(kOuter);
    }
#pragma GCC unroll 16
    for (int i = 0; i < Count; ++i) sums[i] *= a;
    const auto add = [&](const Rows& operand, Acc<T> scale) {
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

constexpr int widest_vector_within(int width, int lanes = kLanes<float>) {
  return lanes <= width ? lanes : widest_vector_within(width, lanes / 2);
}

// Runs the common case of float rows without gaps, if it applies: at a multiple of 8 columns, or
// at so few that the addressing costs as much as the sums.
template <bool Differences>
bool sweep_packed(const Csr& matrix, const Product& product, int64_t begin, int64_t end) {
  constexpr int kStep = 8, kFew = 15, kWidest = smaller(64, kMaxVectors * kLanes<float>);
  const int64_t width = product.target.cols;
  for (const Matrix* operand : {&product.target, &product.source, &product.u, &product.v}) {
    if (operand->data && operand->stride != width) return false;
  }
  if (!width || width > kWidest || (width > kFew && width % kStep)) return false;
  const auto sweep = [&](auto columns) {
    constexpr int kWidth = decltype(columns)::value, L = widest_vector_within(kWidth);
    sweep_panel<float, L, ceil_div(kWidth, L), Differences, kWidth>(matrix, product, begin, end, 0,
                                                                    kWidth);
  };
  if (width <= kFew) {
    with_count<kFew>(width, sweep);
  } else {
    with_count<kWidest / kStep>(
        width / kStep, [&](auto steps) { sweep(Constant<decltype(steps)::value * kStep>{}); });
  }
  return true;
}

template <class T, bool Differences>
void sweep_any(const Csr& matrix, const Product& product, int64_t begin, int64_t end) {
  if constexpr (std::is_same_v<T, float>) {
    if (sweep_packed<Differences>(matrix, product, begin, end)) return;
  }
  sweep_panels<T, kLanes<T>, Differences>(matrix, product, begin, end);
}

}  // namespace

template <class T>
void sweep_rows(const Csr& matrix, const Product& product, int64_t begin, int64_t end) {
  if constexpr (!kNarrow<T>) {
    if (product.differences) return sweep_any<T, true>(matrix, product, begin, end);
  }
  sweep_any<T, false>(matrix, product, begin, end);
}

template void sweep_rows<float>(const Csr&, const Product&, int64_t, int64_t);
template void sweep_rows<double>(const Csr&, const Product&, int64_t, int64_t);
template void sweep_rows<BFloat16>(const Csr&, const Product&, int64_t, int64_t);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
