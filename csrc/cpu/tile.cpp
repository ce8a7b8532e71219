#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// The part of b that is in use at a time, sized for the second-level cache.
constexpr int64_t kBlockDepth = 288, kBlockCols = 192;
// The rows of a panel that are transposed at a time, sized for the first-level cache.
constexpr int64_t kTransposedRows = 64;

// Steps of the depth between prefetches. A longer burst would stall the arithmetic behind it.
constexpr int kStepsPerFetch = 64 / kTileVectors;

// Spreads the prefetching of the next rows evenly over `steps` calls of step().
class Prefetcher {
 public:
  Prefetcher(const NextRows& next, int64_t steps) : steps_(steps) {
    int64_t end = next.end;
    for (const Matrix& matrix : next.matrices) {
      if (!matrix.data || next.begin >= matrix.rows) continue;
      streams_[count_++] = {static_cast<const char*>(matrix.data) + next.begin * matrix.stride,
                            matrix.stride, matrix.cols};
      end = smaller(end, matrix.rows);
    }
    rows_ = count_ ? end - next.begin : 0;
  }

  __attribute__((always_inline)) void step() {
    for (credit_ += rows_; credit_ >= steps_ && row_ < rows_; credit_ -= steps_, ++row_) {
      for (int i = 0; i < count_; ++i) {
        prefetch(streams_[i].start + row_ * streams_[i].stride, streams_[i].bytes);
      }
    }
  }

 private:
  struct Stream {
    const char* start;
    int64_t stride, bytes;
  } streams_[3];
  int count_ = 0;
  int64_t steps_, rows_, row_ = 0, credit_ = 0;
};

// The part of `product` that starts at row i, column j and depth p, and stays within one panel.
template <class A, int Rows, int Vectors, bool Transposed>
inline __attribute__((always_inline)) void register_tile(const TileProduct<A>& product, int64_t i,
                                                         int64_t j, int64_t p, int64_t depth,
                                                         Prefetcher& prefetcher) {
  constexpr int L = kLanes<A>;
  const RowTerms<A>& terms = product.terms;
  const int64_t zeros = !Transposed && product.triangular ? smaller(depth, larger(0, j - p)) : 0;
  const int64_t b_stride = product.b.row_stride;
  const A* b = product.b.start + j / kPanelWidth<A> * product.b.panel_stride +
               (p + zeros) * b_stride + j % kPanelWidth<A>;
  Vec<A> sums[Rows][Vectors];
  const auto each = [&](auto body) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) body(sums[row][vector], row, vector * L);
    }
  };
  const auto add_products = [&](const A* a, int64_t row_stride, int64_t step, int64_t count,
                                int vectors = Vectors) {
#pragma GCC unroll 4
    for (int64_t done = 0; done < count; ++done, a += step, b += b_stride) {
      each([&](Vec<A>& sum, int row, int col) {
        if (col < vectors * L) sum += a[row * row_stride] * load<L>(b + col);
      });
    }
  };
  each([](Vec<A>& sum, int, int) { sum = Vec<A>{}; });
  const int64_t row_stride = Transposed ? 1 : product.a_stride;
  const int64_t step = Transposed ? product.a_stride : 1;
  const A* a = product.a + i * row_stride + (p + zeros) * step;
  int64_t left = depth - zeros;
  const auto advance = [&](int64_t count, int vectors = Vectors) {
    prefetcher.step();
    add_products(a, row_stride, step, count, vectors);
    a += count * step, left -= count;
  };
  // Down b's diagonal, one more vector has entries after each L steps.
  if (!Transposed && product.triangular && j >= p) {
#pragma GCC unroll 4
    for (int vectors = 1; vectors < Vectors; ++vectors) advance(smaller(left, L), vectors);
  }
  while (left >= kStepsPerFetch) advance(kStepsPerFetch);
  if (left) advance(left);
  if (terms.scale) each([&](Vec<A>& sum, int row, int) { sum *= terms.scale[i + row]; });
  if constexpr (!Transposed) {
    for (int64_t e = 0; p + depth == product.depth && e < terms.extras; ++e) {
      add_products(terms.extra + i * kMostExtras + e, kMostExtras, 1, 1);
    }
  }
  const int64_t stride = product.c_stride;
  A* c = product.c + i * stride + j;
  if (product.accumulate || p > 0) {
    each([&](Vec<A>& sum, int row, int col) { sum += load<L>(c + row * stride + col); });
  }
  each([&](Vec<A>& sum, int row, int col) { store(c + row * stride + col, sum); });
}

// The register tiles from column j to `end`, which are all of one width.
template <class A, int Rows, int Vectors, bool Transposed>
__attribute__((noinline, flatten)) void strip(const TileProduct<A>& __restrict product, int64_t i,
                                              int64_t j, int64_t end, int64_t p, int64_t depth,
                                              Prefetcher& __restrict prefetcher) {
  for (; j < end; j += Vectors * kLanes<A>) {
    register_tile<A, Rows, Vectors, Transposed>(product, i, j, p, depth, prefetcher);
  }
}

template <class A, bool Transposed>
void multiply_blocks(const TileProduct<A>& product, const NextRows& next) {
  constexpr int L = kLanes<A>;
  constexpr int64_t kWidth = kPanelWidth<A>;
  const int64_t depth_blocks = product.depth ? ceil_div(product.depth, kBlockDepth) : 1;
  const int64_t tiles = ceil_div(product.rows, kTileRows) * ceil_div(product.cols, kWidth);
  const int64_t steps = tiles * ceil_div(product.depth, kStepsPerFetch);
  Prefetcher prefetcher(next, product.triangular ? (steps + 1) / 2 : steps);
  for (int64_t first_col = 0; first_col < product.cols; first_col += kBlockCols) {
    const int64_t end_col = smaller(product.cols, first_col + kBlockCols);
    for (int64_t block = 0; block < depth_blocks; ++block) {
      const int64_t p = product.depth * block / depth_blocks;
      const int64_t depth = product.depth * (block + 1) / depth_blocks - p;
      for (int64_t i = 0; i < product.rows; i += kTileRows) {
        const int64_t rows = smaller(kTileRows, product.rows - i);
        const int64_t first_needed = i + rows <= product.symmetric_rows ? i / L * L : 0;
        for (int64_t j = larger(first_col, first_needed), right; j < end_col; j = right) {
          const int64_t panel_end = smaller(end_col, (j / kWidth + 1) * kWidth);
          right = panel_end - j == kWidth ? end_col / kWidth * kWidth : panel_end;
          with_count<kTileRows>(rows, [&](auto tile_rows) {
            with_count<kTileVectors>(ceil_div(panel_end - j, L), [&](auto vectors) {
              strip<A, decltype(tile_rows)::value, decltype(vectors)::value, Transposed>(
                  product, i, j, right, p, depth, prefetcher);
            });
          });
        }
      }
    }
  }
}

// Writes the transpose of a 4 x 4 block. Compilers turn these lists into shuffles.
template <class A>
inline void transpose_block(const A* source, int64_t stride, A* target, int64_t target_stride) {
  using V = Vec<A, 4>;
  const V a = load<4>(source), b = load<4>(source + stride);
  const V c = load<4>(source + 2 * stride), d = load<4>(source + 3 * stride);
  const V ab0{a[0], b[0], a[1], b[1]}, ab2{a[2], b[2], a[3], b[3]};
  const V cd0{c[0], d[0], c[1], d[1]}, cd2{c[2], d[2], c[3], d[3]};
  store(target, V{ab0[0], ab0[1], cd0[0], cd0[1]});
  store(target + target_stride, V{ab0[2], ab0[3], cd0[2], cd0[3]});
  store(target + 2 * target_stride, V{ab2[0], ab2[1], cd2[0], cd2[1]});
  store(target + 3 * target_stride, V{ab2[2], ab2[3], cd2[2], cd2[3]});
}

}  // namespace

template <class A>
void multiply(const TileProduct<A>& product, const NextRows& next) {
  if (product.transposed) {
    multiply_blocks<A, true>(product, next);
  } else {
    multiply_blocks<A, false>(product, next);
  }
}

template <class A>
Panels<A> pack_panels(const A* source, int64_t row_stride, int64_t col_stride, int64_t depth,
                      int64_t cols, A* panels) {
  constexpr int L = kLanes<A>;
  constexpr int64_t kWidth = kPanelWidth<A>;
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
    A* panel = panels + j * depth;
    for (int64_t p = 0; width % L && p < depth; ++p)
      store(panel + p * kWidth + width / L * L, Vec<A>{});
    const A* part = source + j * col_stride;
    if (col_stride == 1) {
      for (int64_t p = 0; p < depth; ++p) {
        assign(panel + p * kWidth, width, [](auto value) { return value; }, part + p * row_stride);
      }
      continue;
    }
    const int64_t block_width = L >= 4 && row_stride == 1 ? width / 4 * 4 : 0;
    const int64_t block_depth = depth / 4 * 4;
    for (int64_t top = 0; top < block_depth; top += kTransposedRows) {
      for (int64_t i = 0; i < block_width; i += 4) {
        for (int64_t p = top; p < smaller(block_depth, top + kTransposedRows); p += 4) {
          if constexpr (L >= 4)
            transpose_block(part + i * col_stride + p, col_stride, panel + p * kWidth + i, kWidth);
        }
      }
    }
    for (int64_t i = 0; i < width; ++i) {
      for (int64_t p = i < block_width ? block_depth : 0; p < depth; ++p) {
        panel[p * kWidth + i] = part[i * col_stride + p * row_stride];
      }
    }
  }
  return {panels, kWidth, depth * kWidth};
}

#define FASTDIFF_INSTANTIATE(A)                                      \
  template void multiply<A>(const TileProduct<A>&, const NextRows&); \
  template Panels<A> pack_panels(const A*, int64_t, int64_t, int64_t, int64_t, A*);
FASTDIFF_INSTANTIATE(float)
FASTDIFF_INSTANTIATE(double)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
