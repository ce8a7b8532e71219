// Passes over the rows of tall matrices, which take a tile through many products while it is in
// cache. `expand` and `summarize` are those of common/args.h.
#pragma once

#include <initializer_list>

#include "cpu/small.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

// Matrix `index` of a contiguous array of tall ones.
template <class A>
Matrix tall(void* array, int64_t index, int64_t rows, int64_t cols) {
  return {static_cast<A*>(array) + index * rows * cols, rows, cols, cols};
}

// [matrix, 1]. Only a Tile's products read a null `extra` as ones.
inline Factor with_ones(const Matrix& matrix) { return {matrix, nullptr, nullptr, 1}; }

// The rows from begin to end. A pass can take three sums over its tiles, each in its own slot.
template <class A>
class Tile {
 public:
  Tile(const Layer& layer, int64_t chunk, bool first, int64_t begin, int64_t end)
      : begin(begin), end(end), layer_(layer), chunk_(chunk), first_(first) {}

  const int64_t begin, end;

  void expand(const Matrix& out, const Factor& factor, const Packed<A>& right, bool accumulate);

  // The same into scratch memory, for a caller that goes on to the rows of `touched`.
  View<A> product(const Factor& factor, const Packed<A>& right,
                  std::initializer_list<Matrix> touched = {});

  // Scratch for this tile's rows alone, addressed by their numbers in the whole matrix.
  Matrix local_rows(int64_t cols) const;

  // target (+)= source
  void write(const Matrix& target, const Matrix& source, bool accumulate);

  void summarize(int slot, const Factor& factor, const Matrix& z, bool upper_half = false);
  void gram(int slot, const Factor& factor) { summarize(slot, factor, factor.base, true); }

  // Sums column^T factor in row `index` of the slot.
  void summarize_column(int slot, int64_t index, const Factor& factor, View<A> column);

  // Has the next product fetch these matrices' rows of the next tile, unless an earlier one has.
  void touch(std::initializer_list<Matrix> matrices);

 private:
  static constexpr int kMostTouched = 8;

  TileProduct<A> into_scratch(const Factor& factor, const Packed<A>& right) const;
  Upcoming unfetched(std::initializer_list<Matrix> touched);

  const Layer& layer_;
  const int64_t chunk_;
  const bool first_;  // in its chunk
  Matrix touched_[kMostTouched] = {};
  int touched_count_ = 0, fetched_ = 0;
};

template <class A>
class Passes {
 public:
  Passes(const Layer& layer, const Launch& launch);

  // Calls body(tile) on all tiles.
  template <class Body>
  void operator()(const Body& body) const {
    run([](const void* erased, Tile<A>& tile) { (*static_cast<const Body*>(erased))(tile); },
        &body);
  }

  // The last pass's sum in a slot, added up in double.
  View<double> total(int slot, int64_t rows, int64_t cols, Arena& arena) const;
  View<double> gram(int slot, Arena& arena) const;

 private:
  void run(void (*call)(const void*, Tile<A>&), const void* body) const;

  const Layer& layer_;
  const Launch& launch_;
  const int64_t chunk_rows_, chunks_;
};

}  // namespace fastdiff::cpu::FASTDIFF_ISA
