// Sums over the rows of two tall matrices, graph by graph. args.h has the equation.
#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// The rows that are summed at a time, sized for the first-level cache.
constexpr int64_t kSummedRows = 64;

// One task of summarize: a block of the summary, from the rows of one chunk.
template <class T>
void summarize_block(const SummarizeArgs& args, int64_t chunk, int64_t top, int64_t bottom,
                     int64_t left, int64_t right, bool gram) {
  using A = Acc<T>;
  const Matrix& z = args.z;
  const int64_t height = bottom - top, width = right - left;
  A* a = scratch<A>(0, kSummedRows * padded<A>(height));
  A* b = scratch<A>(1, kSummedRows * padded<A>(width));
  A* c = scratch<A>(2, height * padded<A>(width));
  Matrix base = args.factor.base;
  base.cols = smaller(bottom, base.cols) - top;
  base.data = base.cols > 0 && !(gram && top == left) ? row_of<T>(base, 0) + top : nullptr;
  const int64_t symmetric_rows = gram ? z.cols - top : 0;
  const Matrix z_block{row_of<T>(z, 0) + left, z.rows, width, z.stride};
  const auto piece = [&](int64_t graph, int64_t first, int64_t stop) {
    for (int64_t begin = first; begin < stop; begin += kSummedRows) {
      const int64_t end = smaller(stop, begin + kSummedRows);
      pack_factor<T>(args.factor, begin, end, top, bottom, a, padded<A>(height));
      const Panels<A> panels = panels_of<T>(z_block, begin, end, b);
      multiply<T>({height,
                   width,
                   end - begin,
                   a,
                   padded<A>(height),
                   true,
                   panels,
                   c,
                   padded<A>(width),
                   begin > first,
                   {symmetric_rows, top - left}},
                  {{base, z_block, {}}, end, 2 * end - begin});
    }
    A* partial = static_cast<A*>(args.partials) + (chunk + graph) * width_of(args.factor) * z.cols;
    for (int64_t i = 0; i < height; ++i) {
      write_row(partial + (top + i) * z.cols + left, c + i * padded<A>(width), width, false);
    }
  };
  for_each_piece(args.segments, chunk * args.chunk_rows,
                 smaller(z.rows, (chunk + 1) * args.chunk_rows), piece);
}

// One chunk of summarize for a single column, which would fill one lane of a tile.
template <class T>
void summarize_column(const SummarizeArgs& args, int64_t chunk) {
  using A = Acc<T>;
  const Factor& factor = args.factor;
  const int64_t height = width_of(factor);
  A* sums = scratch<A>(0, height);
  const auto piece = [&](int64_t graph, int64_t first, int64_t stop) {
    A* partial = static_cast<A*>(args.partials) + (chunk + graph) * height;
    for (int64_t begin = first; begin < stop; begin += kSummedRows) {
      const auto z = [&](int64_t row) -> A { return *row_of<T>(args.z, row); };
      sum_rows<T>(factor, begin, smaller(stop, begin + kSummedRows), z, sums);
      write_row(partial, sums, height, begin > first);
    }
  };
  for_each_piece(args.segments, chunk * args.chunk_rows,
                 smaller(args.z.rows, (chunk + 1) * args.chunk_rows), piece);
}

// Adds each graph's partial summaries, in double.
template <class A>
void add_partials(const SummarizeArgs& args, int64_t size, const Launch& launch) {
  constexpr int64_t kSpan = 1024;
  const Segments& segments = args.segments;
  const int64_t spans = ceil_div(size, kSpan);
  const int64_t work = (args.z.rows / args.chunk_rows + segments.count) * size;
  parallel_for(launch, segments.count * spans, work, [&](int64_t task) {
    const int64_t graph = task / spans, first = task % spans * kSpan;
    const int64_t begin = segments.ptr[graph], end = segments.ptr[graph + 1];
    const int64_t count = smaller(kSpan, size - first);
    const int64_t stop = begin < end ? ceil_div(end, args.chunk_rows) : 0;
    double sums[kSpan] = {};
    for (int64_t chunk = begin / args.chunk_rows; chunk < stop; ++chunk) {
      const A* partial = static_cast<A*>(args.partials) + (chunk + graph) * size + first;
      for (int64_t i = 0; i < count; ++i) sums[i] += partial[i];
    }
    A* out = static_cast<A*>(args.out) + graph * size + first;
    for (int64_t i = 0; i < count; ++i) out[i] = A(sums[i]);
  });
}

template <class T>
void summarize(const SummarizeArgs& args, const Launch& launch) {
  constexpr int64_t kBlock = 192;
  const Matrix &base = args.factor.base, &z = args.z;
  const int64_t height = width_of(args.factor), width = z.cols;
  const int64_t down = ceil_div(height, kBlock), across = ceil_div(width, kBlock);
  const int64_t block_height = ceil_div(height, down ? down : 1);
  const int64_t block_width = round_up(ceil_div(width, across ? across : 1), kPanelWidth<Acc<T>>);
  // A weighted Gram matrix is symmetric, which saves almost half the arithmetic.
  const bool gram = base.data == z.data && base.cols == z.cols && base.stride == z.stride;
  parallel_for(launch, ceil_div(z.rows, args.chunk_rows) * down * across,
               z.rows * (height + 8) * width / 4, [&](int64_t task) {
                 if (width == 1 && down == 1) return summarize_column<T>(args, task);
                 const int64_t top = task / across % down * block_height;
                 const int64_t left = task % across * block_width;
                 summarize_block<T>(args, task / (down * across), top,
                                    smaller(height, top + block_height), left,
                                    smaller(width, left + block_width), gram);
               });
  add_partials<Acc<T>>(args, height * width, launch);
  for (int64_t graph = 0; gram && graph < args.segments.count; ++graph) {
    Acc<T>* out = static_cast<Acc<T>*>(args.out) + graph * height * width;
    for (int64_t i = 0; i < width; ++i) {
      for (int64_t j = 0; j < i; ++j) out[i * width + j] = out[j * width + i];
    }
  }
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(SummarizeArgs, summarize)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
