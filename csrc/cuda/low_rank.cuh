// Reading the operands of the tall products, and cutting their rows by graph.
#pragma once

#include "cuda/pack.cuh"

namespace fastdiff::cuda {

__host__ __device__ inline int64_t width_of(const Factor& factor) {
  return factor.base.cols + factor.extras;
}

template <class Scalar>
__device__ __forceinline__ Scalar scale_of(const Factor& factor, int64_t row) {
  return factor.scale ? element<Scalar>(factor.scale, row) : Scalar(1);
}

template <class T>
__device__ __forceinline__ Accumulator<T> entry(const Factor& factor, int64_t row, int64_t column) {
  using Scalar = Accumulator<T>;
  return column < factor.base.cols
             ? scale_of<Scalar>(factor, row) * widen(at<T>(factor.base, row, column))
             : element<Scalar>(factor.extra, row * factor.extras + column - factor.base.cols);
}

template <class Scalar>
__device__ __forceinline__ Scalar entry(const Stack& stack, int64_t graph, int64_t row,
                                        int64_t column) {
  return element<Scalar>(
      stack.data, graph * stack.graph_stride + row * stack.row_stride + column * stack.col_stride);
}

__device__ __forceinline__ int64_t graph_of(const Segments& segments, int64_t row) {
  return first_where(segments.count - 1, [=](int64_t g) { return segments.ptr[g + 1] > row; });
}

// Part c + g is the rows that chunk c and graph g have in common. Numbered so, the parts can be
// counted without reading the graphs' sizes, at the price of a few empty ones.
struct Part {
  int64_t graph, first, rows;  // no rows if that is not positive

  __device__ __forceinline__ Part(const Segments& segments, int64_t chunk_rows, int64_t index) {
    graph = first_where(segments.count - 1,
                        [=](int64_t g) { return segments.ptr[g + 1] >= (index - g) * chunk_rows; });
    first = greater(segments.ptr[graph], (index - graph) * chunk_rows);
    rows = lesser(segments.ptr[graph + 1], (index - graph + 1) * chunk_rows) - first;
  }

  static int64_t count(const Segments& segments, int64_t chunk_rows, int64_t rows) {
    return rows == 0 ? 0 : ceil_div(rows, chunk_rows) + segments.count - 1;
  }
};

}  // namespace fastdiff::cuda
