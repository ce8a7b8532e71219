// The Series layer. With Z_0 = x, S_k = K'^T Z_(k-1) and Z_k = beta A Z_(k-1) + Q' T S_k, a head's
// output is
//   x W_0 + Q' T (sum_k S_k W_k) + beta A (sum_k Z_(k-1) W_k)
#include "cpu/layer/head_gradient.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

template <class A>
struct Series : SeriesArgs {
  Series(const SeriesArgs& args, const Launch& launch)
      : SeriesArgs(args), launch(launch), passes(layer, launch), d(layer.x.cols) {}

  const Matrix& term(int64_t h, int64_t k) const {
    return terms[h * (layer.weights.order - 1) + k - 1];
  }

  // S_k, or for k = 0 the sum of S_k W_k.
  View<double> summary(int64_t h, int64_t k) const {
    return view_of<double>(summaries, h * (layer.weights.order + 1) + k, d + 2, d);
  }

  View<A> weight(int64_t h, int64_t k) const { return output_weight<A>(layer.weights, h, k); }

  // target (+)= beta A source
  void advect(const Matrix& target, const Matrix& source, bool accumulate = false) const {
    const Sweep sweep{1, 0, accumulate ? 1 : -1, -1, beta, 1, 0};
    run(RecurrenceArgs{adjacency, {source, target}, &sweep, 1}, launch);
  }

  const Launch& launch;
  const Passes<A> passes;
  const int64_t d;
};

// Forms a head's terms and summaries, and adds its Z_(k-1) W_k to `carried` from k = 2 on. The
// last head's Z_1 starts as beta A x.
template <class A>
void propagate(const Series<A>& series, int64_t h, const Matrix& carried) {
  const Layer& layer = series.layer;
  const Head<A> head(layer, h);
  for (int64_t k = 1; k < layer.weights.order; ++k) {
    Arena arena;
    const Matrix &z = series.term(h, k), &first = series.term(layer.weights.heads - 1, 1);
    const Packed<A> mixed = arena.pack(head.mixed(series.summary(h, k), arena));
    const Packed<A> weight = arena.pack(series.weight(h, k + 1));
    if (k > 1) series.advect(z, series.term(h, k - 1));
    series.passes([&](Tile<A>& tile) {
      if (k == 1 && z.data != first.data) tile.write(z, first, false);
      tile.expand(z, head.query, mixed, true);
      tile.summarize(0, head.key, z);
      tile.expand(carried, plain(z), weight, true);
    });
    set(series.summary(h, k + 1), series.passes.total(0, series.d + 2, series.d, arena));
  }
  for (int64_t k = 1; k <= layer.weights.order; ++k) {
    Arena arena;
    const View<double> weighted =
        arena.product(series.summary(h, k), arena.copy<double>(series.weight(h, k)));
    (k > 1 ? add<double, double> : set<double, double>)(series.summary(h, 0), weighted);
  }
}

template <class A>
void series_layer(const SeriesLayerArgs& args, const Launch& launch) {
  const Series<A> series(args.series, launch);
  const Layer& layer = series.layer;
  const Matrix &x = layer.x, &carried = args.scratch;
  prepare_heads(layer, series.passes, launch);
  if (layer.weights.order > 1) series.advect(series.term(layer.weights.heads - 1, 1), x);

  Arena arena;
  const Packed<A> advected = arena.pack(shared_weight<A>(layer.weights, 1, arena).slice(0, x.cols));
  Packed<A>* spreads = arena.array<Packed<A>>(layer.weights.heads);
  for (int64_t h = 0; h < layer.weights.heads; ++h) {
    const Head<A> head(layer, h);
    series.passes([&](Tile<A>& tile) {
      tile.gram(0, head.key);
      if (h == 0) tile.expand(carried, plain(x), advected, false);
    });
    set(series.summary(h, 1), series.passes.gram(0, arena));
    propagate(series, h, carried);
    spreads[h] = arena.pack(head.mixed(series.summary(h, 0), arena));
  }

  series.advect(args.out, carried);
  const Packed<A> own = arena.pack(shared_weight<A>(layer.weights, 0, arena));
  series.passes([&](Tile<A>& tile) {
    tile.expand(args.out, with_ones(x), own, true);
    for (int64_t h = 0; h < layer.weights.heads; ++h) {
      tile.expand(args.out, Head<A>(layer, h).query, spreads[h], true);
    }
  });
}

// Goes back through Q' T summary, given the gradient `grad` of that, which before(tile) completes.
// Returns the gradient of the summary.
//
// C's rows sum to one, so the mean of what was summarized would only cancel, and take digits along.
template <class A, class Before>
View<A> through_spread(const Series<A>& series, const Head<A>& head,
                       const HeadGradient<A>& gradient, View<double> summary, const Matrix& grad,
                       Arena& arena, Before before) {
  const int64_t d = series.d;
  const View<double> exact = arena.copy<double>(summary),
                     exact_mean = arena.copy<double>(summary.slice(d + 1, 1));
  for (int64_t j = 0; j < d; ++j) exact_mean(0, j) = A(exact_mean(0, j) / grad.rows);
  for (int64_t i = 0; i < d + 2; ++i)
    add_scaled(exact.row(i), -head.key_sums(0, i), exact_mean.data, d);
  const View<A> centered = arena.copy<A>(exact), mean = arena.copy<A>(exact_mean);
  const auto pulled = gradient.pulled(arena.product(head.mixing, centered));
  series.passes([&](Tile<A>& tile) {
    before(tile);
    tile.summarize(1, head.query, grad);
    gradient.pull_queries(tile, grad, pulled);
  });
  const View<A> queried = arena.copy<A>(series.passes.total(1, d + 2, d, arena));
  gradient.add_mixing(queried, centered);
  const View<A> share = arena.product(head.mixing.turned(), queried);
  for (int64_t i = 0; i < d + 2; ++i) gradient.key_sums()(0, i) -= dot(share.row(i), mean.data, d);
  return share;
}

// With G = beta A^T grad, Z_k has the adjoint a_k = G W_(k+1)^T + K' dS_(k+1) + beta A^T a_(k+1),
// and S_k has dS_k = (Q' T)^T (grad W_k^T + a_k). The heads' a_1 are summed in scratch 1.
template <class A>
void head_backward(const Series<A>& series, const SeriesLayerBackwardArgs& args, int64_t h) {
  const Layer& layer = series.layer;
  const Matrix &carried = args.scratch[0], *adjoints = args.scratch + 1;
  const int64_t d = series.d;
  Arena arena;
  const Head<A> head(layer, h);
  HeadGradient<A> gradient(layer, args.grad, h, series.passes, arena);
  const auto nothing = [](Tile<A>&) {};
  const View<A> folded =
      through_spread(series, head, gradient, series.summary(h, 0), args.grad.out, arena, nothing);
  const auto grad_weight = [&](int64_t k) { return output_weight<A>(args.grad.weights, h, k); };
  const auto from_folded = [&](int64_t k) {
    return arena.product(folded, series.weight(h, k).turned());
  };

  View<A> grad_summary = from_folded(layer.weights.order);
  for (int64_t k = layer.weights.order - 1; k > 0; --k) {
    const bool is_top = k == layer.weights.order - 1;
    const Matrix &z = series.term(h, k), &adjoint = adjoints[k == 1 && h == 0 ? 0 : 2 - k % 2];
    if (!is_top) series.advect(adjoint, adjoints[1 + k % 2]);
    const Packed<A> weight = arena.pack(series.weight(h, k + 1).turned());
    const Packed<A> keyed = arena.pack(grad_summary);
    const auto pulled = gradient.pulled(grad_summary);
    const auto complete = [&](Tile<A>& tile) {
      tile.summarize(0, plain(z), carried);
      tile.expand(adjoint, plain(carried), weight, !is_top);
      tile.expand(adjoint, head.key, keyed, true);
      gradient.pull_keys(tile, z, pulled);
      if (k == 1 && h > 0) tile.write(adjoints[0], adjoint, true);
    };
    grad_summary =
        through_spread(series, head, gradient, series.summary(h, k), adjoint, arena, complete);
    add(grad_summary, from_folded(k));
    set(grad_weight(k + 1), series.passes.total(0, d, d, arena));
  }
  for (int64_t k = 1; k <= layer.weights.order; ++k) {
    add(grad_weight(k), arena.product(arena.copy<A>(series.summary(h, k)).turned(), folded));
  }
  const auto pulled = gradient.pulled_twice(grad_summary);
  gradient.finish_queries([&](Tile<A>& tile) { gradient.pull_keys_and_values(tile, pulled); });
  gradient.finish_keys(nothing);
}

template <class A>
void series_layer_backward(const SeriesLayerBackwardArgs& args, const Launch& launch) {
  const Series<A> series(args.series, launch);
  const Layer& layer = series.layer;
  const LayerGradients& grad = args.grad;
  const Matrix &x = layer.x, &carried = args.scratch[0];
  const int64_t d = x.cols;
  series.advect(carried, grad.out);

  Arena arena;
  const auto turned = [&](int64_t k) {
    return arena.pack(shared_weight<A>(layer.weights, k, arena).slice(0, d).turned());
  };
  const Packed<A> own = turned(0), advected = turned(1);
  series.passes([&](Tile<A>& tile) {
    tile.summarize(0, with_ones(x), grad.out);
    tile.summarize(1, plain(x), carried);
    tile.expand(grad.x, plain(grad.out), own, false);
    tile.expand(grad.x, plain(carried), advected, true);
  });
  set_shared_gradient<A>(grad.weights, 0, series.passes.total(0, d + 1, d, arena));
  set_shared_gradient<A>(grad.weights, 1, series.passes.total(1, d, d, arena));

  for (int64_t h = 0; h < layer.weights.heads; ++h) head_backward(series, args, h);
  if (layer.weights.order > 1) series.advect(grad.x, args.scratch[1], true);
}

}  // namespace

FASTDIFF_DEFINE_WIDE_KERNEL(SeriesLayerArgs, series_layer)
FASTDIFF_DEFINE_WIDE_KERNEL(SeriesLayerBackwardArgs, series_layer_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
