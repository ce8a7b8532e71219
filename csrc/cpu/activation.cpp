// Residual, batch norm, ReLU and dropout. args.h has the equations.
#include <cmath>

#include "common/dropout.h"
#include "cpu/parallel.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

constexpr int64_t kRowsPerTask = 256;

template <class T>
void centered_row(const Centered& input, int64_t row, Acc<T>* __restrict t) {
  const T* x = row_of<T>(input.x, row);
  const auto* center = static_cast<const Acc<T>*>(input.center);
  if (input.residual.data) {
    const T* residual = row_of<T>(input.residual, row);
    for (int64_t i = 0; i < input.x.cols; ++i) t[i] = x[i] + residual[i] - center[i];
  } else {
    for (int64_t i = 0; i < input.x.cols; ++i) t[i] = x[i] - center[i];
  }
}

template <class T>
void gate_row(const Gate& gate, int64_t row, Acc<T>* __restrict result) {
  const T *grad = row_of<T>(gate.grad, row), *out = row_of<T>(gate.out, row);
  const Acc<T> gain = gate.gain;
  for (int64_t i = 0; i < gate.out.cols; ++i) {
    const Acc<T> passed = grad[i] * gain;
    result[i] = out[i] > 0 ? passed : 0;
  }
}

template <class T>
void column_moments(const ColumnMomentsArgs& args, const Launch& launch) {
  const int64_t rows = args.input.x.rows, width = args.input.x.cols;
  parallel_rows(launch, rows, args.chunk_rows, rows * width, [&](int64_t begin, int64_t end) {
    Acc<T>* t = scratch<Acc<T>>(0, width);
    Acc<T>* left = args.gate.grad.data ? scratch<Acc<T>>(1, width) : t;
    double* __restrict sums = args.partials + begin / args.chunk_rows * 2 * width;
    for (int64_t i = 0; i < 2 * width; ++i) sums[i] = 0;
    for (int64_t row = begin; row < end; ++row) {
      centered_row<T>(args.input, row, t);
      if (left != t) gate_row<T>(args.gate, row, left);
      for (int64_t i = 0; i < width; ++i) {
        sums[i] += left[i];
        sums[width + i] += double(left[i]) * t[i];
      }
    }
  });
}

template <class T>
void activate(const ActivateArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const int64_t rows = args.out.rows, width = args.out.cols;
  const A *scale = static_cast<const A*>(args.scale), *shift = static_cast<const A*>(args.shift);
  parallel_rows(launch, rows, kRowsPerTask, rows * width, [&](int64_t begin, int64_t end) {
    const A gain = 1 / (1 - args.dropout);
    const uint32_t threshold = dropout_threshold(args.dropout);
    const A least = args.rectify ? 0 : -INFINITY;
    A* t = scratch<A>(0, width);
    for (int64_t row = begin; row < end; ++row) {
      centered_row<T>(args.input, row, t);
      T* __restrict out = row_of<T>(args.out, row);
      for (int64_t i = 0; i < width; ++i) {
        const A value = (t[i] * scale[i] + shift[i]) * gain;
        out[i] = value < least ? least : value;
      }
      if (!args.seed) continue;
      const uint64_t key = dropout_row_key(*args.seed, row);
      for (int32_t i = 0, count = int32_t(width); i < count; ++i) {
        const A value = out[i];
        out[i] = dropout_keeps(key, i, threshold) ? value : 0;
      }
    }
  });
}

template <class T>
void activate_backward(const ActivateBackwardArgs& args, const Launch& launch) {
  using A = Acc<T>;
  const int64_t rows = args.grad_input.rows, width = args.grad_input.cols;
  const A *scale = static_cast<const A*>(args.scale), *slope = static_cast<const A*>(args.slope);
  const A* offset = static_cast<const A*>(args.offset);
  parallel_rows(launch, rows, kRowsPerTask, rows * width, [&](int64_t begin, int64_t end) {
    A *t = scratch<A>(0, width), *gate = scratch<A>(1, width);
    for (int64_t row = begin; row < end; ++row) {
      T* __restrict out = row_of<T>(args.grad_input, row);
      gate_row<T>(args.gate, row, gate);
      if (slope) {
        centered_row<T>(args.input, row, t);
        for (int64_t i = 0; i < width; ++i) {
          out[i] = gate[i] * scale[i] + (t[i] * slope[i] + offset[i]);
        }
      } else {
        for (int64_t i = 0; i < width; ++i) out[i] = gate[i] * scale[i];
      }
    }
  });
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(ColumnMomentsArgs, column_moments)
FASTDIFF_DEFINE_KERNEL(ActivateArgs, activate)
FASTDIFF_DEFINE_KERNEL(ActivateBackwardArgs, activate_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
