// The Series layer, for all heads at once. csrc/cpu/layer/series.cpp has the same algebra.
#include "cuda/layer/attention.cuh"

namespace fastdiff::cuda {
namespace {

struct Series {
  Series(const SeriesArgs& args, const Launch& launch)
      : args(args),
        queue(args.layer, launch),
        d(queue.d),
        heads(queue.heads),
        order(int(args.layer.weights.order)),
        summaries(queue.smalls(args.summaries, order + 1).corner(d + 2, d)),
        attention(args.layer, queue, summaries[1].column(d)),
        to_out(attention.weights.to_out) {}

  float* term(int h, int k) const { return args.terms[h * (order - 1) + k - 1]; }

  // target = beta A source + addend
  void advect(float* target, const float* source, const float* addend = nullptr) const {
    const Sweep sweep{0, 1, 2, -1, args.beta, 1, 0};
    run(RecurrenceArgs{args.adjacency,
                       {queue.matrix(target), queue.matrix(source), queue.matrix(addend)},
                       &sweep,
                       1},
        queue.launch);
  }

  // S_k = K'^T Z_(k-1)
  void summarize_terms(int k) const {
    std::vector<Summary> jobs;
    for (int h = 0; h < heads; ++h)
      jobs.push_back({summaries[k].head(h), attention.key(h), k > 1 ? term(h, k - 1) : queue.x});
    queue.summarize(jobs);
  }

  const SeriesArgs& args;
  const Queue queue;
  const int d, heads, order;
  const Small summaries;  // the sum of S_k W_k, and then S_1 to S_K
  const Attention attention;
  const Small to_out;
};

}  // namespace

void run(const SeriesLayerArgs& args, const Launch& launch) {
  const Series series(args.series, launch);
  const auto& [_, queue, d, heads, order, summaries, attention, to_out] = series;
  const Small space = queue.smalls(3), vectors = queue.vectors();
  const Small shared = space.head(0), mixed = space[2].corner(d + 2, d);
  float* carried = queue.tall();

  queue.solve({attention.mixing_equation(),
               {shared[0].corner(d, d), attention.weights.shared(0)},
               {shared[0].corner(d + 1, d).row(d), {attention.weights.bias}},
               {shared[1].corner(d, d), attention.weights.shared(1)}});
  std::vector<Small> to_pack = {shared[0].corner(d + 1, d), shared[1].corner(d, d)};
  for (int k = 2; k <= order; ++k) to_pack.push_back(to_out[k]);
  to_pack.insert(to_pack.end(), {attention.weights.to_query, attention.weights.to_key});
  const std::vector<Packed> weights = queue.pack(to_pack);
  std::vector<Step> steps = attention.length_steps(weights[order + 1], weights[order + 2]);
  steps.push_back({{queue.x}, weights[1][0], carried, nullptr});
  queue.pass(steps);

  for (int k = 1;; ++k) {
    series.summarize_terms(k);
    std::vector<Equation> equations;
    if (k < order) equations.push_back({mixed, {attention.mixing, summaries[k]}});
    if (k == order) equations.push_back({summaries[0], {summaries[1], to_out[1], 1, order}});
    if (k == 1) equations.push_back(attention.mixed_sums_equation(vectors));
    queue.solve(equations);
    if (k == 1) attention.scale_queries(vectors);
    if (k == order) break;

    // The last head's Z_1 starts as beta A x, and lends that to the others.
    const Packed spread = queue.pack({mixed})[0];
    steps.clear();
    for (int h = 0; h < heads; ++h) {
      float *z = series.term(h, k), *start = k > 1 ? z : series.term(heads - 1, 1);
      if (z == start) series.advect(z, k > 1 ? series.term(h, k - 1) : queue.x);
      steps.push_back({attention.query(h), spread[h], z, start});
    }
    for (int h = 0; h < heads; ++h)
      steps.push_back(onto(carried, {series.term(h, k)}, weights[k + 1][h]));
    queue.pass(steps);
  }

  queue.solve({{mixed, {attention.mixing, summaries[0]}}});
  const Packed spread = queue.pack({mixed})[0];
  series.advect(args.out, carried);
  steps = {onto(args.out, {queue.x}, weights[0][0])};
  for (int h = 0; h < heads; ++h) steps.push_back(onto(args.out, attention.query(h), spread[h]));
  queue.pass(steps);
}

// With G = beta A^T grad, Z_k has the adjoint a_k = G W_(k+1)^T + K' dS_(k+1) + beta A^T a_(k+1),
// and S_k has dS_k = (Q' T)^T (grad W_k^T + a_k). Index 0 stands for the output, whose adjoint is
// grad.
//
// C's rows sum to one, so the mean of what was summarized would only cancel, and take digits along.
void run(const SeriesLayerBackwardArgs& args, const Launch& launch) {
  const Series series(args.series, launch);
  const auto& [_, queue, d, heads, order, summaries, attention, to_out] = series;
  const LayerGradients& grad = args.grad;
  const Weights grad_weights(grad.weights);
  AttentionGradient gradient(attention, grad);
  const Small space = queue.smalls(6 * order + 5).corner(d + 2, d);
  const Small centered = space, pulled = space[order], queried = space[2 * order];
  const Small shares = space[3 * order], grad_summaries = space[4 * order];
  const Small direct = space[5 * order + 1], shared = space[6 * order + 2].head(0).corner(d, d);
  const Small symmetrized = space[6 * order + 4].corner(d + 2, d + 1);
  const double per_node = 1.0 / double(queue.nodes);
  float* carried = queue.tall();
  series.advect(carried, grad.out);

  std::vector<Summary> sums = {{direct[0].head(0), {queue.x}, grad.out},
                               {direct[1].head(0), {queue.x}, carried}};
  for (int h = 0; h < heads; ++h)
    sums.push_back({queried[0].head(h), attention.query(h), grad.out});
  queue.summarize(sums);
  const Small turned_mixing = attention.mixing.turned();
  std::vector<Equation> equations = {{shared[0], attention.weights.shared(0)},
                                     {shared[1], attention.weights.shared(1)},
                                     {shares[0], {turned_mixing, queried[0]}}};
  for (int k = 0; k < order; ++k) {
    equations.push_back(
        {centered[k], {summaries[k]}, {attention.key_sums, summaries[k].row(d + 1), -per_node}});
  }
  queue.solve(equations);
  equations = {{grad_summaries[order], {shares[0], to_out[order].turned()}}};
  for (int k = 0; k < order; ++k) equations.push_back({pulled[k], {attention.mixing, centered[k]}});
  queue.solve(equations);

  std::vector<Small> to_pack = {shared[0].turned(), shared[1].turned()};
  for (int k = 2; k <= order; ++k) to_pack.push_back(to_out[k].turned());
  for (int k = 0; k < order; ++k) to_pack.push_back(pulled[k].turned());
  const std::vector<Packed> packed = queue.pack(to_pack);
  const Packed *weights = packed.data(), *pulls = weights + order + 1;

  // These wait for the next pass over the gradient of x.
  std::vector<Step> onto_x = {{{carried}, weights[1][0], grad.x, nullptr},
                              onto(grad.x, {grad.out}, weights[0][0])};
  for (int h = 0; h < heads; ++h) onto_x.push_back(gradient.pull_queries(h, grad.out, pulls[0]));

  std::vector<float*> adjoints(order > 1 ? heads : 0);
  for (float*& adjoint : adjoints) adjoint = queue.tall();
  float* spare = order > 2 ? queue.tall() : nullptr;
  for (int k = order - 1; k > 0; --k) {
    const bool is_top = k == order - 1;
    const Small& later = grad_summaries[k + 1];
    const std::vector<Packed> keyed = queue.pack({later, later.turned()});
    std::vector<Step> steps;
    sums.clear();
    for (int h = 0; h < heads; ++h) {
      if (!is_top) series.advect(spare, adjoints[h]), std::swap(spare, adjoints[h]);
      float *adjoint = adjoints[h], *z = series.term(h, k);
      steps.push_back({{carried}, weights[k + 1][h], adjoint, is_top ? nullptr : adjoint});
      steps.push_back(onto(adjoint, attention.key(h), keyed[0][h]));
      onto_x.push_back(gradient.pull_keys(h, z, keyed[1]));
      onto_x.push_back(gradient.pull_queries(h, adjoint, pulls[k]));
      sums.push_back({direct[k + 1].head(h), {z}, carried});
      sums.push_back({queried[k].head(h), attention.query(h), adjoint});
    }
    steps.insert(steps.end(), onto_x.begin(), onto_x.end());
    onto_x.clear();
    queue.pass(steps);
    queue.summarize(sums);
    const Product share{turned_mixing, queried[k]};
    queue.solve({{shares[k], share}, {grad_summaries[k], share, {shares[0], to_out[k].turned()}}});
  }

  equations = {gradient.symmetrized(symmetrized, grad_summaries[1]),
               {grad_weights.bias, {direct[0].head(0).row(d)}},
               {grad_weights.to_out[0], {direct[0].head(0)}}};
  for (int k = 1; k <= order; ++k) {
    const Small own = k > 1 ? direct[k] : direct[1].head(0);
    equations.push_back({grad_weights.to_out[k], {own}, {summaries[k].turned(), shares[0]}});
  }
  queue.solve(equations);
  const Packed twice = queue.pack({symmetrized})[0];
  for (int h = 0; h < heads; ++h) onto_x.push_back(gradient.pull_keys_and_values(h, twice));
  queue.pass(onto_x);
  gradient.finish({queried, centered.turned(), 1, order},
                  {summaries.row(d + 1), shares.turned(), -per_node, order});

  if (order == 1) return;
  for (int h = 1; h < heads; ++h) queue.add(adjoints[0], adjoints[0], adjoints[h]);
  series.advect(grad.x, adjoints[0], grad.x);
}

}  // namespace fastdiff::cuda
