// Residual, batch norm, ReLU and dropout. args.h has the equations.
#include "common/batch_norm.h"
#include "common/dropout.h"
#include "cuda/thread_group.cuh"

namespace fastdiff::cuda {
namespace {

template <class P>
__device__ __forceinline__ typename P::Wide centered(const Centered& input, int64_t row,
                                                     int64_t column) {
  auto t = P::load(input.x, row, column);
  if (input.residual.data) t.add(1, P::load(input.residual, row, column));
  if (input.center) t.add(-1, P::Wide::from(input.center, column));
  return t;
}

template <class P>
__device__ __forceinline__ typename P::Wide gated(const Gate& gate, int64_t row, int64_t column) {
  auto grad = P::load(gate.grad, row, column).times(typename P::Scalar(gate.gain));
  const auto out = P::load(gate.out, row, column);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) grad[i] = out[i] > 0 ? grad[i] : 0;
  return grad;
}

// A block sums a strip of columns over one chunk of rows: each thread group some of the rows, and
// then the groups' sums in order.
constexpr int kStripPacks = 8, kStripGroups = kThreads / kStripPacks;

template <class P>
using StripSums = double[kStripGroups][2][kStripPacks * P::kSize];

template <class P>
__global__ void __launch_bounds__(kThreads) moments_kernel(ColumnMomentsArgs args) {
  constexpr int kStrip = kStripPacks * P::kSize;
  const int64_t width = args.input.x.cols;
  const unsigned strips = unsigned(ceil_div(width, kStrip));
  const int64_t chunk = blockIdx.x / strips, left = int64_t(blockIdx.x % strips) * kStrip;
  const int64_t column = left + threadIdx.x * P::kSize;
  const int64_t end = column < width ? lesser((chunk + 1) * args.chunk_rows, args.input.x.rows) : 0;
  double sums[P::kSize] = {}, products[P::kSize] = {};
  const Centered plain{args.input.x, args.input.residual, nullptr};
  typename P::Wide center{};
  if (end && args.gate.grad.data) {
    center = P::Wide::from(args.input.center, column);
  } else if (end) {
    center = centered<P>(plain, 0, column);
    if (chunk == 0 && threadIdx.z == 0)
      P::Wide::in({args.first_row, 1, width, width}, 0, column) = center;
  }
#pragma unroll 2
  for (int64_t row = chunk * args.chunk_rows + threadIdx.z; row < end; row += kStripGroups) {
    auto t = centered<P>(plain, row, column);
    t.add(-1, center);
    const auto term = args.gate.grad.data ? gated<P>(args.gate, row, column) : t;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      sums[i] += term[i];
      products[i] += double(term[i]) * t[i];
    }
  }
  StripSums<P>& strip = *shared<StripSums<P>>();
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    strip[threadIdx.z][0][threadIdx.x * P::kSize + i] = sums[i];
    strip[threadIdx.z][1][threadIdx.x * P::kSize + i] = products[i];
  }
  __syncthreads();
  const int thread = threadIdx.z * kStripPacks + threadIdx.x;
  const int moment = thread / kStrip, i = thread % kStrip;
  if (moment >= 2 || left + i >= width) return;
  double total = 0;
  for (int group = 0; group < kStripGroups; ++group) total += strip[group][moment][i];
  args.partials[(chunk * 2 + moment) * width + left + i] = total;
}

// A thread group adds up the chunks of one column.
template <class A, class Args>
__global__ void __launch_bounds__(kThreads) finish_columns_kernel(Args args) {
  const int64_t column = group_index(), width = args.sums.width;
  if (column >= width) return;
  double first = 0, second = 0;
  for (int64_t chunk = threadIdx.x; chunk < args.sums.chunks; chunk += blockDim.x) {
    first += args.sums.partials[2 * chunk * width + column];
    second += args.sums.partials[(2 * chunk + 1) * width + column];
  }
  first = sum_along_x(first), second = sum_along_x(second);
  if (threadIdx.x == 0) finish_column<A>(args, column, first, second);
}

template <class Args>
void finish_columns(const Args& args, const Launch& launch) {
  with_accumulator(launch, [&](auto zero) {
    enqueue("batch norm", finish_columns_kernel<decltype(zero), Args>,
            thread_groups(args.sums.width, args.sums.chunks), launch, args);
  });
}

template <class P>
__global__ void __launch_bounds__(kThreads)
    activate_kernel(ActivateArgs args, typename P::Scalar gain, uint32_t threshold) {
  using Wide = typename P::Wide;
  const int64_t row = group_index();
  if (row >= args.out.rows) return;
  const uint64_t key = args.seed ? dropout_row_key(*args.seed, row) : 0;
  for_columns<P>(args.out.cols, [&](int64_t column) {
    Wide t = centered<P>(args.input, row, column);
    if (args.scale) {
      Wide shifted = Wide::from(args.shift, column);
      shifted.add(Wide::from(args.scale, column), t);
      t = shifted;
    }
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const auto value = t[i] * gain;
      // Without dropout the threshold is 0, which keeps every entry.
      const bool dropped = !dropout_keeps(key, uint32_t(column + i), threshold);
      t[i] = dropped || (args.rectify && value < 0) ? 0 : value;
    }
    P::store(args.out, row, column, t);
  });
}

template <class P>
__global__ void __launch_bounds__(kThreads) activate_backward_kernel(ActivateBackwardArgs args) {
  using Wide = typename P::Wide;
  const int64_t row = group_index();
  if (row >= args.grad_input.rows) return;
  for_columns<P>(args.grad_input.cols, [&](int64_t column) {
    Wide grad{};
    if (args.slope) {
      grad = Wide::from(args.offset, column);
      grad.add(Wide::from(args.slope, column), centered<P>(args.input, row, column));
    }
    const Wide gate = gated<P>(args.gate, row, column);
    args.scale ? grad.add(Wide::from(args.scale, column), gate) : grad.add(1, gate);
    P::store(args.grad_input, row, column, grad);
  });
}

}  // namespace

void run(const ColumnMomentsArgs& args, const Launch& launch) {
  const Matrix& x = args.input.x;
  const auto operands = {x,
                         args.input.residual,
                         array(args.input.center),
                         args.gate.grad,
                         args.gate.out,
                         array(args.first_row)};
  with_pack(launch, operands, [&](auto pack) {
    using P = decltype(pack);
    const int64_t strips = ceil_div(x.cols, kStripPacks * P::kSize);
    const Shape shape{ceil_div(x.rows, args.chunk_rows) * strips,
                      dim3(kStripPacks, 1, kStripGroups), sizeof(StripSums<P>)};
    enqueue("column moments", moments_kernel<P>, shape, launch, args);
  });
}

void run(const BatchNormArgs& args, const Launch& launch) { finish_columns(args, launch); }
void run(const BatchNormBackwardArgs& args, const Launch& launch) { finish_columns(args, launch); }

void run(const ActivateArgs& args, const Launch& launch) {
  const auto operands = {args.input.x,      args.input.residual, array(args.input.center),
                         array(args.scale), array(args.shift),   args.out};
  with_pack(launch, operands, [&](auto pack) {
    using P = decltype(pack);
    enqueue("activate", activate_kernel<P>, thread_groups(args.out.rows, args.out.cols / P::kSize),
            launch, args, typename P::Scalar(1 / (1 - args.dropout)),
            dropout_threshold(args.dropout));
  });
}

void run(const ActivateBackwardArgs& args, const Launch& launch) {
  const Matrix& out = args.grad_input;
  const auto operands = {args.input.x,      args.input.residual, array(args.input.center),
                         args.gate.grad,    args.gate.out,       array(args.scale),
                         array(args.slope), array(args.offset),  out};
  with_pack(launch, operands, [&](auto pack) {
    using P = decltype(pack);
    enqueue("activate backward", activate_backward_kernel<P>,
            thread_groups(out.rows, out.cols / P::kSize), launch, args);
  });
}

}  // namespace fastdiff::cuda
