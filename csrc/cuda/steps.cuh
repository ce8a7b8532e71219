// What the kernels of common/steps.h share: typed access to a view, and lists among the parameters.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/thread_group.cuh"

namespace fastdiff::cuda {

template <class Body>
__device__ __forceinline__ auto with_elements(const Dense& matrix, Body body) {
  if (matrix.dtype == DType::kFloat32) return body(reinterpret_cast<float*>(matrix.data));
  if (matrix.dtype == DType::kFloat64) return body(reinterpret_cast<double*>(matrix.data));
  if (matrix.dtype == DType::kFloat16) return body(reinterpret_cast<__half*>(matrix.data));
  return body(reinterpret_cast<__nv_bfloat16*>(matrix.data));
}

template <class A>
__device__ __forceinline__ A get(const Dense& matrix, int64_t i, int64_t j, A absent = 1) {
  if (!matrix.cols) return absent;
  const int64_t place = i * matrix.row_stride + j * matrix.col_stride;
  return with_elements(matrix, [&](auto* data) { return A(widen(data[place])); });
}

template <class A>
__device__ __forceinline__ void put(const Dense& matrix, int64_t i, int64_t j, A value) {
  with_elements(matrix, [&](auto* data) {
    using T = std::remove_pointer_t<decltype(data)>;
    data[i * matrix.row_stride + j * matrix.col_stride] = narrow<T>(Accumulator<T>(value));
  });
}

// What a step takes from each row of the operand that `flag` stands for. It may be absent.
__device__ __forceinline__ Dense shift_in(const View& shift, int flags, Flag flag,
                                          const Graph& graph) {
  return flags & flag ? matrix_in(shift, graph) : Dense{};
}

// Each graph has a run of places, which holds one for each chunk of `rows` rows that it meets.
struct Chunk {
  Graph graph;
  int64_t number, begin, end;  // the rows may be none
};

__host__ __device__ inline int64_t chunk_places(const Graphs& graphs, int64_t rows) {
  return graphs.count > 1 ? graphs.nodes / rows + graphs.count : ceil_div(graphs.nodes, rows);
}

// A small graph is never cut, and has all its rows at its first place.
__device__ __forceinline__ Chunk chunk_at(const Graphs& graphs, int64_t rows, int64_t place) {
  const auto ends_after = [&](int64_t g) { return graphs.ptr[g + 1] / rows + g >= place; };
  const int64_t g = first_where(graphs.count - 1, ends_after), number = place - g;
  const Graph graph = graph_at(graphs, g);
  const int64_t end = graph.first + graph.size;
  if (graph.kind == kSmall)
    return {graph, number, number == graph.first / rows ? graph.first : end, end};
  return {graph, number, greater(graph.first, number * rows), lesser(end, (number + 1) * rows)};
}

// As many jobs as fit among a kernel's parameters. Job i has the blocks up to ends[i].
template <class Job, int kMost = 3800 / (sizeof(Job) + sizeof(int))>
struct Jobs {
  Job list[kMost];
  int ends[kMost], count;

  // Calls body(jobs, their blocks) until all are done, given blocks(job).
  template <class Blocks, class Body>
  static void of(const std::vector<Job>& all, Blocks blocks, Body body) {
    for (size_t first = 0; first < all.size(); first += kMost) {
      Jobs jobs{};
      int64_t total = 0;
      for (; jobs.count < kMost && first + jobs.count < all.size(); ++jobs.count) {
        total += blocks(jobs.list[jobs.count] = all[first + jobs.count], jobs.count);
        jobs.ends[jobs.count] = int(total);
      }
      body(jobs, total);
    }
  }

  // This block's job, and its number among that job's blocks.
  __device__ __forceinline__ int own() const {
    return int(first_where(count, [&](int64_t i) { return ends[i] > int(blockIdx.x); }));
  }
  __device__ __forceinline__ int block_in(int job) const {
    return blockIdx.x - (job ? ends[job - 1] : 0);
  }
};

// Steps of a pass with their own views, as many as fit among a kernel's parameters.
struct PassSteps {
  static constexpr int kMostSteps = 30, kMostViews = 56;

  Graphs graphs;
  Step steps[kMostSteps];
  View views[kMostViews];
  int count, view_count;

  // Calls body(some) until all are done.
  template <class Body>
  static void of(const Stage& stage, const Step* first, const Step* end, Body body) {
    while (first < end) {
      PassSteps some{stage.graphs, {}, {}, 0, 1};
      std::vector<int> known{0};
      for (; first < end && some.count < kMostSteps; ++first) {
        Step step = *first;
        for (int32_t* view : {&step.out, &step.start, &step.base, &step.scale, &step.lead,
                              &step.extra, &step.right, &step.dots, &step.partner, &step.shift}) {
          const auto found = std::find(known.begin(), known.end(), *view);
          const int32_t index = int32_t(found - known.begin());
          if (found == known.end()) known.push_back(*view);
          *view = index;
        }
        if (known.size() > kMostViews) break;
        some.steps[some.count++] = step, some.view_count = int(known.size());
      }
      for (int i = 0; i < some.view_count; ++i) some.views[i] = stage.views[known[i]];
      body(some);
    }
  }
};

// A summary, with the layout of its chunks' partial sums: the product's rows, and below them those
// of the factor's two last columns. A column after the product holds the rows' sums.
struct Summary {
  View out, base, scale, lead, extra, right, shift;
  void* partials;
  int chunk_rows, product_rows, product_cols, stride;
  int flags;

  __host__ __device__ int64_t size() const { return int64_t(product_rows + 2) * stride; }
};

// The kernels in tensor/ serve float32 on one graph, in rows of one width up to this.
constexpr int kWidestOnTensorCores = 128;

// The width at which they can run a step, or 0. One on single columns suits any width.
constexpr int kAnyWidth = -1;
int width_on_tensor_cores(const Stage& stage, const Step& step);
void pass_on_tensor_cores(const Stage& stage, const Step* first, const Step* end, int width,
                          const Launch& launch);
void lay_out_for_tensor_cores(const std::vector<Summary*>& summaries, int64_t nodes,
                              const Launch& launch);
void sum_on_tensor_cores(const std::vector<Summary*>& summaries, int64_t nodes,
                         const Launch& launch);

// Whether three products of float16 on this device's tensor cores beat one in float32.
bool has_fast_tensor_cores(int device);

void summarize(const Stage& stage, const std::vector<Step>& steps, bool tensor_cores,
               const Launch& launch);

}  // namespace fastdiff::cuda
