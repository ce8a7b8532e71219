#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// The part of b that is in use at a time, sized for the second-level cache.
constexpr int64_t kBlockDepth = 288, kBlockCols = 192;

// The part of `product` that starts at row i, column j and depth p.
template <class A, int Rows, int Vectors, bool Transposed>
__attribute__((noinline, flatten)) void register_tile(const TileProduct<A>& product, int64_t i,
                                                      int64_t j, int64_t p, int64_t depth) {
  constexpr int L = kLanes<A>;
  const RowTerms<A>& terms = product.terms;
  const A* b = product.b + j * (product.depth + terms.extras) + p * kPanelWidth<A>;
  Vec<A> sums[Rows][Vectors];
  const auto each = [&](auto body) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) body(sums[row][vector], row, vector * L);
    }
  };
  const auto add_products = [&](const A* a, int64_t row_stride, int64_t step, int64_t count) {
#pragma GCC unroll 4
    for (int64_t done = 0; done < count; ++done, a += step, b += kPanelWidth<A>) {
      each([&](Vec<A>& sum, int row, int col) { sum += a[row * row_stride] * load<L>(b + col); });
    }
  };
  each([](Vec<A>& sum, int, int) { sum = Vec<A>{}; });
  if constexpr (Transposed) {
    add_products(product.a + p * product.a_stride + i, 1, product.a_stride, depth);
  } else {
    add_products(product.a + i * product.a_stride + p, product.a_stride, 1, depth);
    if (terms.scale) each([&](Vec<A>& sum, int row, int) { sum *= terms.scale[i + row]; });
    for (int64_t e = 0; p + depth == product.depth && e < terms.extras; ++e) {
      add_products(terms.extra + i * terms.extra_stride + e, terms.extra_stride, 1, 1);
    }
  }
  const int64_t stride = product.c_stride;
  A* c = product.c + i * stride + j;
  if (product.accumulate || p > 0) {
    each([&](Vec<A>& sum, int row, int col) { sum += load<L>(c + row * stride + col); });
  }
  each([&](Vec<A>& sum, int row, int col) { store(c + row * stride + col, sum); });
}

// Spreads the prefetching of the upcoming rows evenly over `steps` calls of step().
template <class T>
class Prefetcher {
 public:
  Prefetcher(const Upcoming& upcoming, int64_t steps)
      : upcoming_(upcoming), steps_(steps), row_(upcoming.begin) {}

  void step() {
    for (credit_ += upcoming_.end - upcoming_.begin; credit_ >= steps_; credit_ -= steps_, ++row_) {
      for (const Matrix& matrix : upcoming_.matrices) {
        if (!matrix.data || row_ >= matrix.rows) continue;
        const char* start = reinterpret_cast<const char*>(row_of<T>(matrix, row_));
        const int64_t bytes = matrix.cols * sizeof(T);
        for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(start + i, 0, 2);
      }
    }
  }

 private:
  const Upcoming& upcoming_;
  const int64_t steps_;
  int64_t row_, credit_ = 0;
};

template <class T, bool Transposed>
void multiply_blocks(const TileProduct<Acc<T>>& product, const Upcoming& upcoming) {
  using A = Acc<T>;
  constexpr int64_t kWidth = kPanelWidth<A>;
  const int64_t depth_blocks = product.depth ? ceil_div(product.depth, kBlockDepth) : 1;
  Prefetcher<T> prefetcher(
      upcoming, depth_blocks * ceil_div(product.rows, kTileRows) * ceil_div(product.cols, kWidth));
  for (int64_t first_col = 0; first_col < product.cols; first_col += kBlockCols) {
    const int64_t end_col = smaller(product.cols, first_col + kBlockCols);
    for (int64_t block = 0; block < depth_blocks; ++block) {
      const int64_t p = product.depth * block / depth_blocks;
      const int64_t depth = product.depth * (block + 1) / depth_blocks - p;
      for (int64_t i = 0; i < product.rows; i += kTileRows) {
        const int64_t rows = smaller(kTileRows, product.rows - i);
        for (int64_t j = first_col; j < end_col; j += kWidth) {
          prefetcher.step();
          if (i >= j + kWidth && i + rows <= product.symmetric_rows) continue;
          with_count<kTileRows>(rows, [&](auto tile_rows) {
            with_count<kTileVectors>(ceil_div(end_col - j, kLanes<A>), [&](auto vectors) {
              register_tile<A, decltype(tile_rows)::value, decltype(vectors)::value, Transposed>(
                  product, i, j, p, depth);
            });
          });
        }
      }
    }
  }
}

}  // namespace

template <class T>
void multiply(const TileProduct<Acc<T>>& product, const Upcoming& upcoming) {
  if (product.transposed) {
    multiply_blocks<T, true>(product, upcoming);
  } else {
    multiply_blocks<T, false>(product, upcoming);
  }
}

template <class T>
void pack_panels(const T* source, int64_t row_stride, int64_t col_stride, int64_t depth,
                 int64_t cols, Acc<T>* panels) {
  constexpr int L = kLanes<T>;
  constexpr int64_t kWidth = kPanelWidth<Acc<T>>;
  const int64_t whole = col_stride == 1 ? cols / kWidth * kWidth : 0;
  for (int64_t p = 0; p < depth; ++p) {
    for (int64_t j = 0; j < whole; j += kWidth) {
      for (int i = 0; i < kWidth; i += L) {
        store(panels + j * depth + p * kWidth + i, load<L>(source + p * row_stride + j + i));
      }
    }
  }
  for (int64_t j = whole; j < cols; j += kWidth) {
    const int64_t width = smaller(kWidth, cols - j);
    Acc<T>* panel = panels + j * depth;
    if (width < kWidth) std::memset(panel, 0, depth * kWidth * sizeof(Acc<T>));
    for (int64_t i = 0; i < width; ++i) {
      const T* column = source + (j + i) * col_stride;
      for (int64_t p = 0; p < depth; ++p) panel[p * kWidth + i] = column[p * row_stride];
    }
  }
}

template void multiply<float>(const TileProduct<float>&, const Upcoming&);
template void multiply<double>(const TileProduct<double>&, const Upcoming&);
template void pack_panels(const float*, int64_t, int64_t, int64_t, int64_t, float*);
template void pack_panels(const double*, int64_t, int64_t, int64_t, int64_t, double*);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
