// Collects the gradients of one head's Q', K' and T, and takes them on to x and the projections.
#pragma once

#include "cpu/layer/head.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

template <class A>
class HeadGradient {
 public:
  // A summary S, for the gradient z S^T of a factor.
  struct Pulled {
    Packed<A> turned;
    const A *of_scale, *of_last;  // its last two rows
  };

  HeadGradient(const Layer& layer, const LayerGradients& grad, int64_t index,
               const Passes<A>& passes, Arena& arena);

  Pulled pulled(View<A> summary) const;
  void pull_queries(Tile<A>& tile, const Matrix& z, const Pulled& summary) const;
  void pull_keys(Tile<A>& tile, const Matrix& z, const Pulled& summary) const;

  // Where x is both the keys' base and the values, its gradients r x S^T and r x S are one product
  // with S + S^T.
  Pulled pulled_twice(View<A> summary) const;
  void pull_keys_and_values(Tile<A>& tile, const Pulled& summary) const;

  // Adds to the gradient of T, given Q'^T left and K'^T right for a gradient left right^T of C.
  void add_mixing(View<A> queried, View<A> summary) const;
  const View<A>& key_sums() const { return key_sums_; }

  // Each goes back through one side's lengths, after last_pull(tile). The queries come first.
  template <class Pull>
  void finish_queries(Pull last_pull) {
    finish(Side::kQueries, last_pull);
  }

  template <class Pull>
  void finish_keys(Pull last_pull) {
    finish(Side::kKeys, last_pull);
  }

 private:
  enum class Side { kQueries, kKeys };

  template <class Pull>
  void finish(Side side, Pull last_pull) {
    const Packed<A> square = begin_side(side);
    passes_([&](Tile<A>& tile) {
      last_pull(tile);
      through_lengths(side, tile, square);
    });
    end_side(side);
  }

  void pull(Tile<A>& tile, const Matrix& z, const Pulled& summary, const Factor& factor,
            A* logs) const;
  Packed<A> begin_side(Side side) const;
  void through_lengths(Side side, Tile<A>& tile, const Packed<A>& square) const;
  void end_side(Side side) const;

  const Head<A> head_;
  const Passes<A>& passes_;
  Arena& arena_;
  const Matrix x_;
  const View<A> to_query_, to_key_, mixing_, key_sums_;
  // Per row, the gradients of the two scales' logarithms and of w.
  A *const query_logs_, *const key_logs_, *const weights_;
  A *const slopes_, *const thin_;  // [N] and [N, 2]
};

}  // namespace fastdiff::cpu::FASTDIFF_ISA
