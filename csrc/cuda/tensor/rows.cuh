// How a warp holds its 16 rows on the tensor cores, and the steps that multiply no matrices.
//
// Lane 4 g + t has rows g and g + 8, and of every group of 16 columns the four from 4 t. These
// steps stand apart from cuda/rows.cuh because few warps fit beside the products' registers, too
// few to hide the latency of its branches on type and layout.
#pragma once

#include "cuda/rows.cuh"

namespace fastdiff::cuda {

// A lane's entries of one row. Those beyond the matrix's edges read as `absent`.
struct Strip {
  float* first;
  int groups;

  __device__ __forceinline__ Quad load(int group, float absent = 0) const {
    return group < groups ? Quad::from(first, 16 * group) : Quad{{absent, absent, absent, absent}};
  }

  __device__ __forceinline__ void store(int group, const Quad& quad) const {
    if (group < groups) reinterpret_cast<Quad*>(first)[4 * group] = quad;
  }
};

// Those of its two rows.
struct Strips {
  float* first;
  int stride, groups[2];

  __device__ __forceinline__ Strip operator[](int half) const {
    return {first + int64_t(8 * half) * stride, groups[half]};
  }
};

// A lane's view of its two rows in the operands of a pass.
struct Lane {
  const View* views;
  int row, groups;
  bool has[2];

  __device__ __forceinline__ Lane(const PassSteps& pass, int strip, int d)
      : views(pass.views),
        row(strip * 16 + threadIdx.x / 4),
        groups((d - column() + 15) / 16),
        has{row < pass.graphs.nodes, row + 8 < pass.graphs.nodes} {}

  __device__ __forceinline__ static int column() { return threadIdx.x % 4 * 4; }

  __device__ __forceinline__ float* row_of(int view, int half) const {
    return reinterpret_cast<float*>(views[view].data) +
           int64_t(row + 8 * half) * views[view].row_stride;
  }

  __device__ __forceinline__ Strips in(int view) const {
    return {row_of(view, 0) + column(),
            views[view].row_stride,
            {view && has[0] ? groups : 0, view && has[1] ? groups : 0}};
  }

  // What the step takes from each row of the operand that `flag` stands for.
  __device__ __forceinline__ Strip shift(const Step& step, Flag flag) const {
    return {reinterpret_cast<float*>(views[step.shift].data) + column(),
            step.flags & flag ? groups : 0};
  }

  __device__ __forceinline__ float number(int list, int half, float absent = 1) const {
    return list && has[half] ? *row_of(list, half) : absent;
  }
};

// The sum over the four lanes that share a row.
__device__ __forceinline__ float row_total(float share) {
  share += __shfl_xor_sync(0xffffffffu, share, 1);
  return share + __shfl_xor_sync(0xffffffffu, share, 2);
}

// A step on single columns. Two of a row's four lanes take a row each.
__device__ __forceinline__ void list_step(const Step& step, const Lane& lane) {
  const int half = threadIdx.x % 4;
  if (half > 1 || !(half ? lane.has[1] : lane.has[0])) return;
  const auto read = [&](int view, float absent) {
    return view ? *lane.row_of(view, half) : absent;
  };
  *lane.row_of(step.out, half) = entry_of(step, float(step.weight), read(step.scale, 1), read);
}

template <int kGroups>
__device__ __forceinline__ void combine(const Step& step, const Lane& lane) {
  const Strips base = lane.in(step.base), start = lane.in(step.start), out = lane.in(step.out);
  const Strip shift = lane.shift(step, kShiftsBase);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = float(step.weight) * lane.number(step.scale, half);
    Quad sums[kGroups];
#pragma unroll
    for (int k = 0; k < kGroups; ++k) {
      sums[k] = start[half].load(k);
      sums[k].add(factor, base[half].load(k, 1).minus(shift.load(k)));
    }
#pragma unroll
    for (int k = 0; k < kGroups; ++k) out[half].store(k, sums[k]);
  }
}

// `right` may have any strides, as a matrix's diagonal has.
template <int kGroups>
__device__ __forceinline__ void dot(const Step& step, const Lane& lane) {
  const Strips base = lane.in(step.base), partner = lane.in(step.partner);
  const Strip shift = lane.shift(step, Flag(kShiftsBase | kShiftsRight | kShiftsPartner));
  const float shifts[3] = {step.flags & kShiftsBase ? 1.f : 0, step.flags & kShiftsRight ? 1.f : 0,
                           step.flags & kShiftsPartner ? 1.f : 0};
  const int stride = lane.views[step.right].col_stride;
  const float starts[2] = {lane.number(step.start, 0, 0), lane.number(step.start, 1, 0)};
  float sums[2] = {};
#pragma unroll 2
  for (int k = 0; k < kGroups; ++k) {
    const Quad less = shift.load(k);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool inside = k < base[half].groups;
      const float* right = lane.row_of(step.right, half) + (16 * k + lane.column()) * stride;
      const Quad a = base[half].load(k), c = partner[half].load(k, 1);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float b = inside ? right[j * stride] : 0;
        sums[half] +=
            (a[j] - shifts[0] * less[j]) * (b - shifts[1] * less[j]) * (c[j] - shifts[2] * less[j]);
      }
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = starts[half] + float(step.weight) * row_total(sums[half]);
    if (lane.column() == 0 && lane.has[half]) *lane.row_of(step.out, half) = total;
  }
}

}  // namespace fastdiff::cuda
