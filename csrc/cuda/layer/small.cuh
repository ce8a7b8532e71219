// The matrices of a layer that have no row per node: its weights, and summaries in double.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/layer/args.h"

namespace fastdiff::cuda {

// A matrix for each head, or one for all where head_stride is 0, and perhaps for each of several
// terms. It reads as zero beyond its rows and columns.
struct Small {
  void* data;
  int64_t head_stride, term_stride, row_stride, col_stride;
  int rows, cols;
  bool is_double;

  Small operator[](int64_t term) const { return moved(term * term_stride, rows, cols); }
  Small head(int64_t h) const {
    Small one = moved(h * head_stride, rows, cols);
    return one.head_stride = 0, one;
  }
  Small corner(int height, int width) const { return moved(0, height, width); }
  Small row(int i) const { return moved(i * row_stride, 1, cols); }
  Small column(int j) const { return moved(j * col_stride, rows, 1); }

  __host__ __device__ Small turned() const {
    return {data, head_stride, term_stride, col_stride, row_stride, cols, rows, is_double};
  }

  // One matrix whose terms are these heads.
  Small heads_as_terms() const {
    return {data, 0, head_stride, row_stride, col_stride, rows, cols, is_double};
  }

  template <class T>
  __device__ __forceinline__ T& at(int h, int term, int i, int j) const {
    return static_cast<T*>(
        data)[h * head_stride + term * term_stride + i * row_stride + j * col_stride];
  }

  __device__ __forceinline__ double operator()(int h, int term, int i, int j) const {
    if (i >= rows || j >= cols) return 0;
    return is_double ? at<double>(h, term, i, j) : at<float>(h, term, i, j);
  }

 private:
  Small moved(int64_t by, int height, int width) const {
    Small other = *this;
    other.data = static_cast<char*>(data) + by * (is_double ? sizeof(double) : sizeof(float));
    return other.rows = height, other.cols = width, other;
  }
};

// weight times the sum of left[k] right[k], or of left[k] if `right` has no data, for k < terms
struct Product {
  Small left = {}, right = {};
  double weight = 1;
  int terms = 1;
};

// out = first + second, with `corner` added to the last entry and `diagonal` to the diagonal. Only
// a product without a right factor may read `out`.
struct Equation {
  Small out;
  Product first, second = {};
  double corner = 0, diagonal = 0;
};

}  // namespace fastdiff::cuda
