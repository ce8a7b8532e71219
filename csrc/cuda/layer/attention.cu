#include "common/row_scales.h"
#include "cuda/layer/attention.cuh"
#include "cuda/layer/rows.cuh"

namespace fastdiff::cuda {
namespace {

// Per row, the gradients of the two scales' logarithms and of w, and what RowSlope makes of them.
enum GradientList {
  kQueryLog,
  kGradWeight,
  kKeyLog,
  kQuerySlope,
  kQueryAlong,
  kKeySlope,
  kKeyAlong,
  kGradientLists
};

struct ScaleQuery {
  Lists lists;

  __device__ __forceinline__ void operator()(int h, int64_t row, float dot,
                                             const float* rest) const {
    dot += rest[0];
    const auto found = query_scale(lists(h, Attention::kQueryNorm)[row], dot, float(lists.nodes));
    lists(h, Attention::kDot)[row] = dot;
    lists(h, Attention::kQueryScale)[row] = found.scale;
    lists(h, Attention::kWeight)[row] = found.weight;
  }
};

struct SlopeQuery {
  Lists lists, grad;

  __device__ __forceinline__ void operator()(int h, int64_t row) const {
    const auto own = [&](int list) { return lists(h, list)[row]; };
    const RowScale<float> scale{own(Attention::kQueryScale), own(Attention::kWeight)};
    const float log = grad(h, kQueryLog)[row];
    const float gain = query_gain(scale, log, grad(h, kGradWeight)[row]);
    const auto found = row_slope(own(Attention::kQueryNorm), own(Attention::kDot), log, gain);
    grad(h, kQuerySlope)[row] = found.slope;
    grad(h, kQueryAlong)[row] = found.along;
  }
};

struct SlopeKey {
  Lists lists, grad;

  __device__ __forceinline__ void operator()(int h, int64_t row, float dot,
                                             const float* rest) const {
    dot += rest[0];
    const auto found =
        row_slope(lists(h, Attention::kKeyNorm)[row], dot, grad(h, kKeyLog)[row], 1.f);
    grad(h, kKeySlope)[row] = found.slope;
    grad(h, kKeyAlong)[row] = found.along;
  }
};

Small projections(const Batch& batch, int d) {
  return {batch.data, batch.inner_stride, 0, batch.row_stride, batch.col_stride, d + 1, d, false};
}

Small output_weights(const Batch& batch, int d) {
  const auto& [data, heads, terms, rows, columns] = batch;
  return {data, heads, terms, rows, columns, d, d, false};
}

}  // namespace

Weights::Weights(const LayerWeights& weights)
    : to_query(projections(weights.to_query, int(weights.width))),
      to_key(projections(weights.to_key, int(weights.width))),
      to_out(output_weights(weights.to_out, int(weights.width))),
      bias{weights.bias, 0, 0, 0, 1, 1, int(weights.width), false},
      heads(int(weights.heads)) {}

Attention::Attention(const LayerArgs& layer, const Queue& queue, const Small& key_sums)
    : queue(queue),
      weights(layer.weights),
      lists{layer.row_terms, layer.nodes, kLists},
      mixing(queue.smalls(layer.mixing, 1)),
      key_sums(key_sums) {}

Equation Attention::mixing_equation() const {
  return {mixing, {weights.to_query, weights.to_key.turned()}, {}, 1};
}

std::vector<Step> Attention::length_steps(const Packed& to_query, const Packed& to_key) const {
  std::vector<Step> steps;
  const auto add = [&](const void* projection, float* norms, float* inverses) {
    steps.push_back({{queue.x}, projection, nullptr, nullptr, Measure::kLength, norms, inverses});
  };
  for (int h = 0; h < queue.heads; ++h) {
    add(to_query[h], lists(h, kQueryNorm), lists(h, kQueryScale));
    add(to_key[h], lists(h, kKeyNorm), lists(h, kKeyScale));
  }
  return steps;
}

Equation Attention::mixed_sums_equation(const Small& vectors) const {
  return {vectors, {key_sums.turned(), mixing.turned()}};
}

void Attention::scale_queries(const Small& vectors) const {
  for_dots(queue, queue.x, vectors, ScaleQuery{lists});
}

AttentionGradient::AttentionGradient(const Attention& attention, const LayerGradients& grad)
    : attention_(attention),
      grad_(grad.weights),
      grad_x_(grad.x),
      lists_(Lists::scratch(attention.queue, kGradientLists)) {}

Step AttentionGradient::pull(const TallFactor& left, const void* right, float* logs,
                             float* weights) {
  const bool adds = std::count(begun_.begin(), begun_.end(), logs);
  if (!adds) begun_.push_back(logs);
  return {left, right, grad_x_, grad_x_, adds ? Measure::kMoreDots : Measure::kDots, logs, weights};
}

Step AttentionGradient::pull_queries(int h, const float* z, const Packed& turned) {
  return pull({z, attention_.query(h).scale}, turned[h], lists_(h, kQueryLog),
              lists_(h, kGradWeight));
}

Step AttentionGradient::pull_keys(int h, const float* z, const Packed& turned) {
  return pull({z, attention_.key(h).scale}, turned[h], lists_(h, kKeyLog), nullptr);
}

Equation AttentionGradient::symmetrized(const Small& out, const Small& summary) const {
  const int d = attention_.queue.d;
  return {out, {summary.corner(d + 2, d)}, {summary.corner(d + 1, d).turned()}};
}

Step AttentionGradient::pull_keys_and_values(int h, const Packed& symmetrized) {
  Step step = pull_keys(h, attention_.queue.x, symmetrized);
  return step.share = 0.5, step;
}

// A projected row gets slope [x, 1] P. So x gets slope [x, 1] P P^T, and along times the vector of
// its dots: the mixed sum of the keys for a query, and the gradient of that sum for a key. P gets
// G P, where G = [x, 1]^T slope [x, 1], and its part of the gradient of T.
void AttentionGradient::finish(const Product& of_mixing, const Product& of_key_sums) const {
  const Queue& queue = attention_.queue;
  const int d = queue.d;
  const Small &to_query = attention_.weights.to_query, &to_key = attention_.weights.to_key;
  const Small space = queue.smalls(5), vectors = queue.vectors();
  const Small grams = space.corner(d + 2, d + 1), squares = space[2].corner(d + 2, d);
  const Small mixing = space[4].corner(d + 1, d + 1);
  const auto sloped = [&](int h, int side) {
    return TallFactor{queue.x, lists_(h, side ? kKeySlope : kQuerySlope),
                      lists_(h, side ? kKeyAlong : kQueryAlong)};
  };
  const auto take_grams = [&](int side) {
    std::vector<Summary> summaries;
    for (int h = 0; h < queue.heads; ++h)
      summaries.push_back({grams[side].head(h), sloped(h, side), queue.x});
    queue.summarize(summaries);
  };

  for_rows(queue, SlopeQuery{attention_.lists, lists_});
  take_grams(0);
  // w = 1 / (n + r q . T K'^T 1), through which T and the sum of the keys have gradients.
  const Small mixed_sums = grams[0].row(d + 1);
  const Product through_weights{mixed_sums, attention_.mixing};
  queue.solve({
      {mixing, of_mixing, {mixed_sums.turned(), attention_.key_sums.turned()}},
      {vectors, of_key_sums, through_weights},
      {squares[0].corner(d + 1, d), {to_query, to_query.turned()}},
      attention_.mixed_sums_equation(squares[0].row(d + 1)),
      {squares[1].corner(d + 1, d), {to_key, to_key.turned()}},
      {squares[1].row(d + 1), of_key_sums, through_weights},
  });
  for_dots(queue, queue.x, vectors, SlopeKey{attention_.lists, lists_});
  take_grams(1);
  queue.solve({{grad_.to_query, {grams[0], to_query}, {mixing, to_key}},
               {grad_.to_key, {grams[1], to_key}, {mixing.turned(), to_query}}});

  const std::vector<Packed> packed = queue.pack({squares[0], squares[1]});
  std::vector<Step> steps;
  for (int h = 0; h < queue.heads; ++h) {
    for (int side : {0, 1}) steps.push_back(onto(grad_x_, sloped(h, side), packed[side][h]));
  }
  queue.pass(steps);
}

}  // namespace fastdiff::cuda
