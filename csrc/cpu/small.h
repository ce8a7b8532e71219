// Small matrices: views of them, their products, and their memory.
#pragma once

#include <new>

#include "cpu/tile.h"

namespace fastdiff::cpu::FASTDIFF_ISA {

template <class A>
struct View {
  A* data;
  int64_t rows, cols, stride, step = 1;

  A* row(int64_t i) const { return data + i * stride; }
  A& operator()(int64_t i, int64_t j) const { return data[i * stride + j * step]; }
  View turned() const { return {data, cols, rows, step, stride}; }
  View slice(int64_t first, int64_t count) const { return {row(first), count, cols, stride, step}; }
  View column(int64_t j) const { return {data + j * step, rows, 1, stride}; }
  View corner(int64_t height, int64_t width) const { return {data, height, width, stride, step}; }
};

// Matrix `index` of a contiguous array of them.
template <class A>
View<A> view_of(void* array, int64_t index, int64_t rows, int64_t cols) {
  return {static_cast<A*>(array) + index * rows * cols, rows, cols, cols};
}

template <class A>
View<A> view_of(const Batch& batch, int64_t outer, int64_t inner, int64_t rows, int64_t cols) {
  A* data = static_cast<A*>(batch.data) + outer * batch.outer_stride + inner * batch.inner_stride;
  return {data, rows, cols, batch.row_stride, batch.col_stride};
}

// Calls update(target's entry, source's entry) on all of the source.
template <class A, class B, class Update>
void for_each_entry(View<A> target, View<B> source, Update update) {
  if (target.step != 1) target = target.turned(), source = source.turned();
  if (target.step == 1 && source.step == 1) {
    for (int64_t i = 0; i < source.rows; ++i) {
      for (int64_t j = 0; j < source.cols; ++j) update(target.row(i)[j], source.row(i)[j]);
    }
    return;
  }
  constexpr int64_t kSpan = 8;  // more of the source's rows could crowd one cache set
  for (int64_t left = 0; left < source.cols; left += kSpan) {
    for (int64_t i = 0; i < source.rows; ++i) {
      for (int64_t j = left; j < smaller(source.cols, left + kSpan); ++j)
        update(target(i, j), source(i, j));
    }
  }
}

template <class A, class B>
View<A> set(View<A> target, View<B> source) {
  for_each_entry(target, source, [](A& entry, B value) { entry = A(value); });
  return target;
}

template <class A, class B>
View<A> add(View<A> target, View<B> source) {
  for_each_entry(target, source, [](A& entry, B value) { entry = A(entry + value); });
  return target;
}

// A right operand, ready for any number of tiles.
template <class A>
struct Packed {
  Panels<A> panels;
  int64_t cols;
  bool triangular = false;  // whether it is zero above its diagonal
};

// Owns what it hands out, for one thread and until it ends.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  ~Arena() {
    while (Header* block = last_) {
      last_ = block->previous;
      ::operator delete(block, std::align_val_t{kCacheLine});
    }
  }

  template <class Item>
  Item* array(int64_t count) {
    const size_t bytes = sizeof(Header) + count * sizeof(Item);
    last_ = new (::operator new(bytes, std::align_val_t{kCacheLine})) Header{last_};
    return reinterpret_cast<Item*>(last_ + 1);
  }

  // Its rows have room for whole vectors.
  template <class A>
  View<A> matrix(int64_t rows, int64_t cols) {
    const int64_t stride = round_up(cols, kLanes<A>);
    return {array<A>(rows * stride), rows, cols, stride};
  }

  template <class A>
  View<A> zeros(int64_t rows, int64_t cols) {
    const View<A> result = matrix<A>(rows, cols);
    std::memset(result.data, 0, rows * result.stride * sizeof(A));
    return result;
  }

  template <class A, class B>
  View<A> copy(View<B> source) {
    return set(matrix<A>(source.rows, source.cols), source);
  }

  template <class A>
  Packed<A> pack(View<A> b) {
    return pack_into(array<A>(b.rows * round_up(b.cols, kPanelWidth<A>)), b);
  }

  template <class A>
  View<A> product(View<A> a, View<A> b) {
    if (a.step != 1 && a.stride != 1) a = copy<A>(a);
    const Packed<A> right = pack_into(scratch<A>(1, b.rows * padded<A>(b.cols)), b);
    const View<A> c = matrix<A>(a.rows, b.cols);
    const bool turned = a.step != 1;
    multiply<A>({c.rows, c.cols, a.cols, a.data, turned ? a.step : a.stride, turned, right.panels,
                 c.data, c.stride});
    return c;
  }

 private:
  struct alignas(kCacheLine) Header {
    Header* previous;
  };

  template <class A>
  static Packed<A> pack_into(A* space, View<A> b) {
    return {pack_panels(b.data, b.stride, b.step, b.rows, b.cols, space), b.cols};
  }

  Header* last_ = nullptr;
};

}  // namespace fastdiff::cpu::FASTDIFF_ISA
