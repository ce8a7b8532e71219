// One head's attention C = Q' T K'^T, with the factors taken from x itself.
//
// With the inverse lengths r and the inverse denominators w,
//   Q' = w [r x, r, 1],  K' = [r x, r, 1],  T = diag(Pq Pk^T, 1)
#pragma once

#include "common/row_scales.h"
#include "cpu/layer/passes.h"
#include "cpu/layer/weights.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// Views of what the layer's arguments hold for one head.
template <class A>
struct Head {
  Head(const Layer& layer, int64_t index)
      : x(layer.x),
        to_query(projection<A>(layer.weights, index, 0)),
        to_key(projection<A>(layer.weights, index, 1)),
        terms(view_of<A>(layer.row_terms, index, 9, x.rows)),
        query{x, terms.row(0), terms.row(1), 2},
        key{x, terms.row(3), terms.row(4), 2},
        query_norms(terms.row(6)),
        key_norms(terms.row(7)),
        dots(terms.row(8)),
        small(view_of<A>(layer.mixing, index, x.cols + 3, x.cols + 2)),
        mixing(small.slice(0, small.cols)),
        mixed_sums(small.slice(small.cols, 1)),
        key_sums(view_of<double>(layer.key_sums, index, 1, small.cols)) {}

  View<A> query_extras() const { return {terms.row(1), x.rows, 2, 2}; }
  A weight(int64_t row) const { return query_extras()(row, 1); }

  // T summary
  View<A> mixed(View<double> summary, Arena& arena) const {
    return arena.product(mixing, arena.copy<A>(summary));
  }

  // [x_row, 1] . vector
  A dot_with(int64_t row, const A* vector) const {
    return dot(row_of<A>(x, row), vector, x.cols) + vector[x.cols];
  }

  const Matrix x;
  const View<A> to_query, to_key, terms;
  const Factor query, key;
  A *const query_norms, *const key_norms, *const dots;
  const View<A> small, mixing, mixed_sums;  // T, and as a row T K'^T 1
  const View<double> key_sums;              // as a row K'^T 1
};

// Fills all that a Head views.
template <class A>
void prepare_heads(const Layer& layer, const Passes<A>& passes, const Launch& launch);

}  // namespace fastdiff::cpu::FASTDIFF_ISA
