// Kernels that work on each node's row alone.
#pragma once

#include "cuda/layer/queue.cuh"
#include "cuda/team.cuh"

namespace fastdiff::cuda {

template <class Visit>
static __global__ void __launch_bounds__(kThreads)
    rows_kernel(int64_t nodes, int heads, Visit visit) {
  const int64_t row = int64_t(blockIdx.x / heads) * kThreads + threadIdx.x;
  if (row < nodes) visit(int(blockIdx.x % heads), row);
}

// visit(h, row)
template <class Visit>
void for_rows(const Queue& queue, const Visit& visit) {
  enqueue("row terms", rows_kernel<Visit>, {ceil_div(queue.nodes, kThreads) * queue.heads},
          queue.launch, queue.nodes, queue.heads, visit);
}

constexpr int kDotLanes = 8, kQuadsPerLane = kWidestLayer / 4 / kDotLanes;

template <class Visit>
static __global__ void __launch_bounds__(kThreads)
    dots_kernel(Matrix tall, Small vectors, int heads, Visit visit) {
  const int64_t row = team_index();
  if (row >= tall.rows) return;
  const auto column = [](int i) { return 4 * int(threadIdx.x + i * kDotLanes); };
  Quad own[kQuadsPerLane];
#pragma unroll
  for (int i = 0; i < kQuadsPerLane; ++i)
    own[i] = column(i) < tall.cols ? Quad::in(tall, row, column(i)) : Quad{};
  for (int h = 0; h < heads; ++h) {
    const float* vector = &vectors.at<float>(h, 0, 0, 0);
    float dot = 0;
#pragma unroll
    for (int i = 0; i < kQuadsPerLane; ++i) {
      if (column(i) < tall.cols) dot += own[i].dot(Quad::from(vector, column(i)));
    }
    dot = sum_along_x(dot);
    if (threadIdx.x == 0) visit(h, row, dot, vector + tall.cols);
  }
}

// visit(h, row, tall_row . vector_h, the rest of vector_h), for each of Queue::vectors or for one
template <class Visit>
void for_dots(const Queue& queue, const float* tall, const Small& vectors, const Visit& visit) {
  enqueue("row dots", dots_kernel<Visit>, teams(queue.nodes, kDotLanes), queue.launch,
          queue.matrix(tall), vectors, vectors.head_stride ? queue.heads : 1, visit);
}

template <class Change>
static __global__ void __launch_bounds__(kThreads)
    map_kernel(Matrix source, Matrix target, Change change) {
  const int64_t row = team_index();
  if (row >= source.rows) return;
  for_columns<Quad>(source.cols, [&](int64_t column) {
    Quad::store(target, row, column, change(row, column, Quad::load(source, row, column)));
  });
}

// target = change(row, column, source), four columns at a time
template <class Change>
void map_rows(const Queue& queue, const float* source, float* target, const Change& change) {
  enqueue("row map", map_kernel<Change>, teams(queue.nodes, queue.d / 4), queue.launch,
          queue.matrix(source), queue.matrix(target), change);
}

}  // namespace fastdiff::cuda
