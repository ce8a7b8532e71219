// The steps that work row by row.
#include <cmath>

#include "cpu/pass.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

enum Slot {
  kBase,
  kRight,
  kSpare,
  kOut,
  kStart,
  kPartner,
  kScale,
  kLead,
  kExtra,
  kTerms,
  kResult,
  kSums
};

// Where to compute `out`: in place, or else in scratch until `finish`.
template <class A>
struct Result {
  Result(const Piece<A>& piece, bool in_whole_vectors = false)
      : out(piece.of(piece.step.out)),
        room(piece.stage.views[piece.step.out].cols == kGraphSize ? round_up(out.cols, kLanes<A>)
                                                                  : out.cols),
        is_direct(is_plain<A>(out) && (!in_whole_vectors || room % kLanes<A> == 0)),
        rows(is_direct ? read<A>(out, kOut) : spare_rows<A>(kOut, out.rows, out.cols)) {}

  void finish() const {
    if (!is_direct) convert(out, rows.dense(out.rows, out.cols));
  }

  const Dense out;
  const int64_t room;  // a block's rows have whole vectors
  const bool is_direct;
  const Rows<A> rows;
};

// Writes value(i) to row i of a matrix of one column.
template <class A, class Value>
void write_list(const Piece<A>& piece, int view, Value value) {
  const Dense out = piece.of(view);
  const bool is_direct = out.dtype == kTypeOf<A> && out.row_stride == 1;
  A* list = is_direct ? reinterpret_cast<A*>(out.data) : scratch<A>(kResult, piece.rows);
  for (int64_t i = 0, rows = piece.rows; i < rows; ++i) list[i] = value(i);
  if (!is_direct) convert(out, Rows<A>{list, 1}.dense(piece.rows, 1));
}

// An operand's rows, or one row of a constant in place of an absent one.
template <class A>
Rows<A> rows_or(const Piece<A>& piece, int view, int slot, int64_t cols, A absent, Flag flag = {}) {
  if (view) return read<A>(piece.shifted(view, flag, slot), slot);
  A* row = scratch<A>(slot, cols);
  for (int64_t j = 0; j < cols; ++j) row[j] = absent;
  return {row, 0};
}

template <class A>
void combine(const Piece<A>& piece) {
  const Step& step = piece.step;
  const A weight = piece.weight(), *scale = piece.list(step.scale, kScale);
  if (piece.stage.views[step.out].cols == 1) {
    const A *base = piece.list(step.base, kBase), *start = piece.list(step.start, kStart, 0);
    return write_list(piece, step.out,
                      [=](int64_t i) { return start[i] + weight * scale[i] * base[i]; });
  }
  const Result<A> result(piece);
  const int64_t cols = result.room;
  const Rows<A> base = rows_or<A>(piece, step.base, kBase, cols, 1, kShiftsBase);
  const Rows<A> start = rows_or<A>(piece, step.start, kStart, cols, 0);
  for (int64_t i = 0; i < piece.rows; ++i) {
    const auto sum = [by = weight * scale[i]](auto start, auto base) { return start + by * base; };
    assign(result.rows[i], cols, sum, start[i], base[i]);
  }
  result.finish();
}

// sums[i] += the sum along row i of the operands' product. Several rows at a time share the loop,
// and do not wait for one another's additions.
template <class A, class... Operands>
void add_row_sums(A* sums, int64_t rows, int64_t cols, const Operands&... operands) {
  constexpr int L = kLanes<A>, kRows = 4;
  const int64_t whole = cols / L * L;
  int64_t i = 0;
  for (; i + kRows <= rows && whole; i += kRows) {
    Vec<A> parts[kRows] = {};
    for (int64_t j = 0; j < whole; j += L) {
#pragma GCC unroll 4
      for (int k = 0; k < kRows; ++k) parts[k] += (load<L>(operands[i + k] + j) * ...);
    }
#pragma GCC unroll 4
    for (int k = 0; k < kRows; ++k) sums[i + k] += sum_of_lanes<A, L>(parts[k]);
  }
  const auto all = [](auto... values) { return (values * ...); };
  for (int64_t row = whole < cols ? 0 : i; row < rows; ++row) {
    const int64_t from = row < i ? whole : 0;
    sums[row] += sum_of<A>(cols - from, all, operands[row] + from...);
  }
}

template <class A>
A* zero_sums(int64_t rows) {
  return static_cast<A*>(std::memset(scratch<A>(kSums, rows), 0, rows * sizeof(A)));
}

template <class A>
void row_dots(const Piece<A>& piece) {
  const Step& step = piece.step;
  const int64_t rows = piece.rows, cols = piece.of(step.base).cols;
  const Rows<A> base = rows_or<A>(piece, step.base, kBase, cols, 1, kShiftsBase);
  const Rows<A> right = rows_or<A>(piece, step.right, kRight, cols, 1, kShiftsRight);
  A* sums = zero_sums<A>(rows);
  if (step.partner) {
    add_row_sums(sums, rows, cols, base, right,
                 rows_or<A>(piece, step.partner, kPartner, cols, 1, kShiftsPartner));
  } else {
    add_row_sums(sums, rows, cols, base, right);
  }
  const A weight = piece.weight(), *start = piece.list(step.start, kStart, 0);
  write_list(piece, step.out, [=](int64_t i) { return start[i] + weight * sums[i]; });
}

// The first `cols` columns of a right operand as panels, and beside them what `write_dots` reads.
template <class A>
struct Right {
  Panels<A> panels;
  const A *last_row, *last_column;
};

template <class A>
Right<A> right_of(const Piece<A>& piece, Packed<A>& packed, int64_t cols) {
  const View& view = piece.stage.views[piece.step.right];
  const Dense whole = piece.whole(piece.step.right), columns = transposed(whole);
  if (view.per == Per::kNode) return {panels_of<A>(whole, kRight, kSpare), nullptr, nullptr};
  A *row = packed.space + whole.rows * padded<A>(view.cols), *column = row + padded<A>(view.cols);
  if (const int64_t rank = view.per == Per::kGraph ? piece.graph.rank : 0; packed.rank != rank) {
    packed.rank = rank;
    pack(transposed(rows_of(columns, 0, cols)), packed.space, kSpare);
    convert(Rows<A>{row, 0}.dense(1, whole.cols), rows_of(whole, whole.rows - 1, 1));
    convert(Rows<A>{column, 0}.dense(1, whole.rows), rows_of(columns, whole.cols - 1, 1));
  }
  const Panels<A> panels{packed.space, kPanelWidth<A>, whole.rows * kPanelWidth<A>};
  return {panels, row, whole.cols > cols ? column : nullptr};
}

// Writes a product's `dots`, once the tile has computed p (see Verb::kProduct).
template <class A>
void write_dots(const Piece<A>& piece, const TileProduct<A>& tile, const Right<A>& right,
                const A* scale) {
  const Step& step = piece.step;
  const Rows<A> p{tile.c, tile.c_stride}, base{const_cast<A*>(tile.a), tile.a_stride};
  const Rows<A> partner =
      step.partner ? rows_or<A>(piece, step.partner, kPartner, tile.cols, 1, kShiftsPartner) : p;
  const A* start = piece.list(step.flags & kMoreDots ? step.dots : 0, kStart, 0);
  A *sums = zero_sums<A>(piece.rows), *column = const_cast<A*>(right.last_column);
  add_row_sums(sums, piece.rows, tile.cols, p, partner);
  if (column) add_row_sums(sums, piece.rows, tile.depth, base, Rows<A>{column, 0});
  const A factor = A(step.share) * piece.weight(), *terms = tile.terms.extra;
  const A corner = column && tile.terms.extras ? column[tile.depth] : 0;
  write_list(piece, step.dots, [=](int64_t i) {
    return start[i] + factor * scale[i] * (sums[i] + terms[2 * i] * corner);
  });
}

}  // namespace

template <class A>
void product(const Piece<A>& piece, Packed<A>& packed, const NextRows& next) {
  const Step& step = piece.step;
  const int sized = step.out ? step.out : step.partner ? step.partner : step.right;
  const int64_t rows = piece.rows, cols = piece.whole(sized).cols;
  TileProduct<A> tile = product_of<A>(piece.shifted(step.base, kShiftsBase, kBase), cols, kBase);
  const Right<A> right = right_of(piece, packed, cols);
  const int64_t extras = piece.whole(step.right).rows - tile.depth;
  const A weight = piece.weight(), *scale = piece.list(step.scale, kScale);
  const A *lead = piece.list(step.lead, kLead), *extra = piece.list(step.extra, kExtra);
  A *terms = scratch<A>(kTerms, 3 * rows), *scales = terms + 2 * rows;
  for (int64_t i = 0; i < rows; ++i) {
    scales[i] = weight * scale[i];
    terms[2 * i] = (step.dots ? 1 : scales[i]) * lead[i], terms[2 * i + 1] = weight * extra[i];
  }
  tile.b = right.panels, tile.triangular = step.flags & kTriangular;

  if (!step.dots) {  // then the tile also scales and accumulates
    const Result<A> result(piece, true);
    if (step.start && (step.start != step.out || !result.is_direct)) {
      convert(result.rows.dense(rows, cols), piece.of(step.start));
    }
    tile.terms = {step.scale || weight != 1 ? scales : nullptr, terms, extras};
    tile.c = result.rows.data, tile.c_stride = result.rows.stride, tile.accumulate = step.start;
    multiply(tile, next);
    return result.finish();
  }

  const Rows<A> p = spare_rows<A>(kSpare, rows, cols);
  tile.terms = {nullptr, terms, smaller(extras, 1)};
  tile.c = p.data, tile.c_stride = p.stride;
  multiply(tile, next);
  write_dots(piece, tile, right, scale);
  if (!step.out) return;
  const Result<A> result(piece);
  const Rows<A> start = rows_or<A>(piece, step.start, kStart, cols, 0);
  for (int64_t i = 0; i < rows; ++i) {
    const auto sum = [by = scales[i]](auto start, auto p) { return start + by * p; };
    assign(result.rows[i], cols, sum, start[i], p[i]);
    if (extras > 1) add_scaled(result.rows[i], terms[2 * i + 1], right.last_row, cols);
  }
  result.finish();
}

template <class A>
void row_step(const Piece<A>& piece) {
  const Step& step = piece.step;
  if (step.verb == Verb::kCombine) return combine(piece);
  if (step.verb == Verb::kDot) return row_dots(piece);
  const A weight = piece.weight();
  const A *base = piece.list(step.base, kBase), *scale = piece.list(step.scale, kScale);
  if (step.verb == Verb::kReciprocal) {
    return write_list(piece, step.out,
                      [=](int64_t i) { return reciprocal(base[i], weight * scale[i]); });
  }
  write_list(piece, step.out, [=](int64_t i) {
    return inverse_root(base[i], std::sqrt(base[i]), weight * scale[i]);
  });
}

template void product(const Piece<float>&, Packed<float>&, const NextRows&);
template void product(const Piece<double>&, Packed<double>&, const NextRows&);
template void row_step(const Piece<float>&);
template void row_step(const Piece<double>&);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
