// The steps of a pass, on the rows that a thread has in its cache. common/steps.h has the
// equations.
#pragma once

#include "cpu/dense.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// A step on some rows of one graph.
template <class A>
struct Piece {
  const Stage& stage;
  const Step& step;
  Graph graph;
  int64_t begin, rows;

  Dense of(int view) const { return rows_in(stage.views[view], graph, begin, rows); }
  Dense whole(int view) const { return matrix_in(stage.views[view], graph); }
  A weight() const { return A(weight_in(step.weight, step.flags, stage.graphs, graph)); }

  // An operand less the step's shift if `flag` is set. It is copied only if the shift is not zero.
  Dense shifted(int view, Flag flag, int slot) const {
    const Dense own = of(view);
    const A* shift = reinterpret_cast<const A*>(whole(step.shift).data);
    if (!(step.flags & flag) || l1_norm(shift, own.cols) == 0) return own;
    const Rows<A> source = read<A>(own, slot), less = spare_rows<A>(slot, rows, own.cols);
    for (int64_t i = 0; i < rows; ++i) {
      assign(less[i], own.cols, [](auto x, auto by) { return x - by; }, source[i], shift);
    }
    return less.dense(rows, own.cols);
  }

  // An operand of one column as a contiguous array, which is a copy in scratch if need be.
  const A* list(int view, int slot, A absent = 1) const {
    const Dense own = of(view);
    if (view && own.dtype == kTypeOf<A> && own.row_stride == 1)
      return reinterpret_cast<A*>(own.data);
    A* copy = scratch<A>(slot, rows);
    if (view) convert(Rows<A>{copy, 1}.dense(rows, 1), own);
    for (int64_t i = 0; !view && i < rows; ++i) copy[i] = absent;
    return copy;
  }
};

// A thread's packed copy of a product's small operand, for one graph at a time.
template <class A>
struct Packed {
  A* space;
  int64_t rank;  // -1 at first
};

template <class A>
int64_t packed_size(const View& right) {
  const int64_t stride = padded<A>(right.cols);
  return right.per == Per::kNode ? 0 : (right.rows + 1) * stride + padded<A>(right.rows);
}

template <class A>
void product(const Piece<A>& piece, Packed<A>& packed, const NextRows& next);

// Any other step that works row by row.
template <class A>
void row_step(const Piece<A>& piece);

// A chunk's share of a summary in one graph: the product, and the factor's column sums.
template <class A>
struct Partial {
  Partial(const Stage& stage, const Step& step, A* first, int64_t index)
      : height(stage.views[step.out].rows),
        width(stage.views[step.right].cols),
        stride(round_up(width, kLanes<A>)),
        size(round_up(height * stride + height, kCacheLine)),
        rows{first ? first + index * size : nullptr, stride} {}

  A* sums() const { return rows[height]; }

  const int64_t height, width, stride, size;
  const Rows<A> rows;
};

template <class A>
void summarize(const Piece<A>& piece, const Partial<A>& partial, bool first, const NextRows& next);

// Adds up the partials of one summary's rows, from `top` to `bottom`.
template <class A>
void total(const Stage& stage, const Step& step, A* partials, int64_t chunk_rows, int64_t rank,
           int64_t top, int64_t bottom);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
