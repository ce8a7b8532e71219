// The launches that a whole layer is made of. Each takes a list of jobs, such as one per head.
//
// A tall matrix is contiguous, [N, d] and in float32. A list of one value per node is aligned, and
// has room for a multiple of four.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/layer/small.cuh"

namespace fastdiff::cuda {

// Its rows are [scale base, scale, extra], where a null list stands for ones.
struct TallFactor {
  const float *base, *scale = nullptr, *extra = nullptr;
  bool is_bare = false;  // then they are [base, scale, extra]
};

// A small matrix of at most (d + 2) x (d + 2), as the tensor cores read it, for each head.
struct Packed {
  const char* data;
  int64_t head_stride;

  const void* operator[](int64_t h) const { return data + h * head_stride; }
};

enum class Measure { kNothing, kLength, kDots, kMoreDots };

// One product of a pass. For each row, with [p, u, v] = base right[:d] and then p += right[d]:
//   out = start + left right
//   kLength:  first = |p|,  second = 1 / max(|p|, kTinyNorm)
//   kDots:    first = share scale (p . x + u),  second = v;  kMoreDots adds these instead
// `out` and `second` may be null. A null `start` is zero.
struct Step {
  TallFactor left;
  const void* right;
  float* out;
  const float* start;
  Measure measure = Measure::kNothing;
  float *first = nullptr, *second = nullptr;
  float share = 1;
};

inline Step onto(float* out, const TallFactor& left, const void* right) {
  return {left, right, out, out};
}

// out = left^T [right, 1], which is (d + 2) x (d + 1), contiguous with d + 2 columns
struct Summary {
  Small out;
  TallFactor left;
  const float* right;
};

// out = weights^T [scale base, scale, 1], a row of d + 2 summed in double. The weights are `stride`
// apart.
struct WeightedSum {
  Small out;
  const float *base, *scale, *weights;
  int64_t stride;
};

class Queue {
 public:
  Queue(const LayerArgs& layer, const Launch& launch)
      : launch(launch),
        x(layer.x),
        nodes(layer.nodes),
        d(layer.width),
        heads(layer.heads),
        allocate_(layer.allocate),
        guard_(launch.device) {}

  const Launch& launch;
  const float* const x;
  const int64_t nodes;
  const int d, heads;

  // The equations must not depend on one another.
  void solve(const std::vector<Equation>& equations) const;
  std::vector<Packed> pack(const std::vector<Small>& matrices) const;
  // A warp takes its rows through all steps in turn. So a step may read what an earlier one wrote,
  // and neighbours in the list that share their base or their `out` keep it in registers.
  void pass(const std::vector<Step>& steps) const;
  void summarize(const std::vector<Summary>& summaries) const;
  void sum(const std::vector<WeightedSum>& sums) const;

  // target = first + second
  void add(float* target, const float* first, const float* second) const {
    const Sweep sweep{0, -1, 1, 2, 0, 1, 1};
    const Csr none{nullptr, nullptr, nullptr, nullptr, nodes, 0};
    run(RecurrenceArgs{none, {matrix(target), matrix(first), matrix(second)}, &sweep, 1}, launch);
  }

  template <class T>
  T* scratch(int64_t count) const {
    return static_cast<T*>(allocate_(count * sizeof(T)));
  }

  float* tall() const { return scratch<float>(nodes * d); }
  Matrix matrix(const float* tall) const { return {const_cast<float*>(tall), nodes, d, d}; }

  // [heads, terms, d + 2, d + 2] in double
  Small smalls(void* data, int64_t terms) const {
    const int size = d + 2;
    return {data, terms * size * size, size * size, size, 1, size, size, true};
  }
  Small smalls(int64_t terms = 1) const {
    return smalls(scratch<double>(heads * terms * (d + 2) * (d + 2)), terms);
  }

  // A row of d + 2 floats for each head, aligned for the kernels that take dots with it.
  Small vectors() const {
    return {scratch<float>(heads * (d + 4)), d + 4, 0, 0, 1, 1, d + 2, false};
  }

 private:
  const Allocate& allocate_;
  const DeviceGuard guard_;
};

// As many jobs as fit among a kernel's parameters.
template <class Job, int kMost = 3800 / sizeof(Job)>
struct Jobs {
  Job list[kMost];
  int count;

  // Calls body(jobs) until all are done.
  template <class Body>
  static void of(const std::vector<Job>& all, Body body) {
    for (size_t first = 0; first < all.size(); first += kMost) {
      Jobs jobs{};
      jobs.count = int(lesser(kMost, all.size() - first));
      std::copy_n(all.begin() + first, jobs.count, jobs.list);
      body(jobs);
    }
  }
};

}  // namespace fastdiff::cuda
