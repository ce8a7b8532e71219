// Dense n x n blocks, one per small graph. args.h has the equations.
#include "cpu/invert.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int64_t kRowsPerTask = 96;

// Calls body(block, n, first row of the graph, begin, end) on ranges of each graph's rows.
template <class A, class Body>
void parallel_blocks(const Blocks& blocks, int64_t width, const Launch& launch, Body body) {
  const Segments& segments = blocks.segments;
  const int64_t parts = ceil_div(blocks.largest, kRowsPerTask);
  const int64_t work = blocks.offsets[segments.count] * width / 4;
  parallel_for(launch, segments.count * parts, work, [&](int64_t task) {
    const int64_t graph = task / parts, begin = task % parts * kRowsPerTask;
    const int64_t first = segments.ptr[graph], n = segments.ptr[graph + 1] - first;
    A* block = static_cast<A*>(blocks.values) + blocks.offsets[graph];
    if (begin < n) body(block, n, first, begin, smaller(n, begin + kRowsPerTask));
  });
}

template <class T>
void block_outer(const BlockOuterArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const int64_t depth = args.left.cols;
  const auto body = [&](A* block, int64_t n, int64_t first, int64_t begin, int64_t end) {
    A* spare = scratch<A>(1, depth * padded<A>(n));
    A* c = scratch<A>(2, kRowsPerTask * padded<A>(n));
    const Panels<A> b =
        pack_panels(row_of<T>(args.right, first), 1, args.right.stride, depth, n, spare);
    TileProduct<A> product{end - begin, n, depth, nullptr, 0, false, b, c, padded<A>(n)};
    read_rows<T>(product, args.left, first + begin);
    multiply<T>(product, {{args.left, args.right, {}}, first + end, first + 2 * end - begin});
    for (int64_t u = begin; u < end; ++u) {
      write_row(block + u * n, c + (u - begin) * padded<A>(n), n, args.accumulate);
    }
  };
  parallel_blocks<A>(args.blocks, depth, launch, body);
}

template <class T>
void block_product(const BlockProductArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const int64_t width = args.x.cols;
  const auto body = [&](A* block, int64_t n, int64_t first, int64_t begin, int64_t end) {
    const Panels<A> b = panels_of<T>(args.x, first, first + n, scratch<A>(1, n * padded<A>(width)));
    A* c = scratch<A>(2, kRowsPerTask * padded<A>(width));
    const A* a = block + begin * (args.transpose ? 1 : n);
    multiply_into<T>({end - begin, width, n, a, n, args.transpose, b, c, padded<A>(width)},
                     args.out, first + begin, args.accumulate,
                     {{args.x, args.out, {}}, first + end, first + 2 * end - begin});
  };
  parallel_blocks<A>(args.blocks, width, launch, body);
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(BlockOuterArgs, block_outer)
FASTDIFF_DEFINE_KERNEL(BlockProductArgs, block_product)

void run(const BlockInverseArgs& args, const Launch& launch) {
  const Blocks& blocks = args.blocks;
  const int64_t* ptr = blocks.segments.ptr;
  const int64_t work = blocks.offsets[blocks.segments.count] * blocks.largest;
  parallel_for(launch, blocks.segments.count, work, [&](int64_t graph) {
    const int64_t n = ptr[graph + 1] - ptr[graph];
    if (n > blocks.largest) return;
    invert(static_cast<double*>(blocks.values) + blocks.offsets[graph], n,
           args.pivots + ptr[graph]);
  });
}

}  // namespace fastdiff::cpu::FASTDIFF_ISA
