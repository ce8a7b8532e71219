// All heads' attention C = Q' T K'^T, with the factors taken from x itself, and its gradient.
//
// With the inverse lengths r and the inverse denominators w,
//   Q' = w [r x, r, 1],  K' = [r x, r, 1],  T = diag(Pq Pk^T, 1)
#pragma once

#include "cuda/layer/queue.cuh"

namespace fastdiff::cuda {

struct Weights {
  Weights(const LayerWeights& weights);

  Small to_query, to_key, to_out, bias;
  int heads;

  // The sum of the heads' output weights of order k.
  Product shared(int k) const { return {to_out[k].heads_as_terms(), {}, 1, heads}; }
};

// `count` lists of a value per node for each head.
struct Lists {
  float* data;
  int64_t nodes;
  int count;

  __host__ __device__ int64_t stride() const { return ceil_div(nodes, 4) * 4; }
  __host__ __device__ float* operator()(int h, int list) const {
    return data + (int64_t(h) * count + list) * stride();
  }

  static Lists scratch(const Queue& queue, int count) {
    Lists lists{nullptr, queue.nodes, count};
    lists.data = queue.scratch<float>(lists.stride() * queue.heads * count);
    return lists;
  }
};

class Attention {
 public:
  enum List { kQueryNorm, kQueryScale, kWeight, kDot, kKeyNorm, kKeyScale, kLists };

  // `key_sums` is where the caller will leave K'^T 1, as a column.
  Attention(const LayerArgs& layer, const Queue& queue, const Small& key_sums);

  const Queue& queue;
  const Weights weights;
  const Lists lists;
  const Small mixing, key_sums;

  TallFactor query(int h) const { return {queue.x, lists(h, kQueryScale), lists(h, kWeight)}; }
  TallFactor key(int h) const { return {queue.x, lists(h, kKeyScale)}; }

  // What the forward pass must do in turn, together with its own work. The keys are ready after
  // the lengths.
  Equation mixing_equation() const;
  std::vector<Step> length_steps(const Packed& to_query, const Packed& to_key) const;
  Equation mixed_sums_equation(const Small& vectors) const;
  void scale_queries(const Small& vectors) const;
};

// Collects the gradients of Q' and K', and takes them on to x and the projections.
class AttentionGradient {
 public:
  AttentionGradient(const Attention& attention, const LayerGradients& grad);

  // Steps for a factor's gradient z S^T, given S^T. The heads must get them in the same order.
  Step pull_queries(int h, const float* z, const Packed& turned);
  Step pull_keys(int h, const float* z, const Packed& turned);

  // Where x is both the keys' base and the values, its gradients r x S^T and r x S are one product
  // with S + S^T.
  Equation symmetrized(const Small& out, const Small& summary) const;
  Step pull_keys_and_values(int h, const Packed& symmetrized);

  // After those steps, given the gradients of T and, as a row, of K'^T 1.
  void finish(const Product& of_mixing, const Product& of_key_sums) const;

 private:
  Step pull(const TallFactor& left, const void* right, float* logs, float* weights);

  const Attention& attention_;
  const Weights grad_;
  float* const grad_x_;
  const Lists lists_;
  std::vector<const float*> begun_;  // the lists that some step has written
};

}  // namespace fastdiff::cuda
