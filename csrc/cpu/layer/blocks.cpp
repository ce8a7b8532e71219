// The layer on a batch of small graphs, where C + beta A is one dense block per graph.
//
// Nearly all its time goes to the linear maps. So it takes them term by term, while a term is in
// cache, and fills and concatenates nothing.
#include <initializer_list>

#include "cpu/invert.h"
#include "cpu/layer/weights.h"

namespace fastdiff::cpu::FASTDIFF_ISA {
namespace {

// Views of the arguments, and the other kernels on them.
template <class T>
struct BlockLayer : BlockLayerArgs {
  using A = Acc<T>;

  BlockLayer(const BlockLayerArgs& args, const Launch& launch)
      : BlockLayerArgs(args),
        launch(launch),
        wide{std::is_same_v<A, float> ? DType::kFloat32 : DType::kFloat64, launch.threads, {}, 0},
        nodes(x.rows),
        d(x.cols),
        entries(layout.offsets[layout.segments.count]),
        ones(arena.array<A>(nodes)) {
    for (int64_t row = 0; row < nodes; ++row) ones[row] = 1;
  }

  // Side 0 is the queries, and side 1 the keys.
  Matrix projected(int64_t h, int side) const { return saved_rows(h, side); }
  // Z_k, or for k = 1 the inverse's solution.
  Matrix term(int64_t h, int64_t k) const { return k ? saved_rows(h, k + 1) : x; }
  Matrix saved_rows(int64_t h, int64_t i) const {
    return rows[h * (2 + larger(1, weights.order)) + i];
  }

  Blocks blocks_at(void* values) const {
    return {values, layout.offsets, layout.segments, layout.largest};
  }
  A* saved_blocks(int64_t h, int i) const {
    return static_cast<A*>(blocks) + (3 * h + i) * entries;
  }
  // C + beta A, or the inverse of L.
  Blocks step(int64_t h) const { return blocks_at(saved_blocks(h, 2)); }

  BlockWeightsArgs attention(int64_t h) const {
    const View<A> terms = view_of<A>(row_terms, h, 3, nodes);
    return {blocks_at(saved_blocks(h, 0)),
            nodes,
            terms.row(0),
            terms.row(1),
            saved_blocks(h, 1),
            terms.row(2)};
  }

  Factor with_ones(const Matrix& base) const { return {base, nullptr, ones, 1}; }

  // out (+)= factor weight
  void times(const Matrix& out, const Factor& factor, View<A> weight, bool accumulate) const {
    const int64_t whole[] = {0, nodes};
    run(
        ExpandArgs{
            factor, {weight.data, 0, weight.stride, weight.step}, {whole, 1}, out, accumulate},
        launch);
  }

  // Calls body(graph, first node, n, offset of the block) for each graph.
  template <class Body>
  void for_each_graph(int64_t work, Body body) const {
    const int64_t* ptr = layout.segments.ptr;
    parallel_for(launch, layout.segments.count, work, [&](int64_t graph) {
      body(graph, ptr[graph], ptr[graph + 1] - ptr[graph], layout.offsets[graph]);
    });
  }

  const Launch& launch;
  const Launch wide;  // for kernels that read no node array
  const int64_t nodes, d, entries;
  Arena arena;
  A* const ones;
};

// Writes beta A as blocks.
template <class B, class T>
void scatter_edges(const BlockLayer<T>& layer, const BlockLayerForwardArgs& args, B* blocks) {
  Arena arena;
  int64_t* origins = arena.array<int64_t>(layer.nodes);  // entry (u, v) is at origins[u] + v
  layer.for_each_graph(0, [&](int64_t, int64_t first, int64_t n, int64_t offset) {
    for (int64_t u = 0; u < n; ++u) origins[first + u] = offset + u * n - first;
  });
  std::memset(blocks, 0, layer.entries * sizeof(B));
  const auto* values = static_cast<const Acc<T>*>(args.values);
  for (int64_t e = 0; e < args.edges; ++e) {
    blocks[origins[args.rows[e]] + args.columns[e]] += B(args.beta) * values[e];
  }
}

template <class T>
void attend(const BlockLayer<T>& layer, int64_t h) {
  using A = Acc<T>;
  const BlockWeightsArgs attention = layer.attention(h);
  const View<A> norms = view_of<A>(layer.row_terms, h, 3, layer.nodes);
  for (int side : {0, 1}) {
    const Matrix rows = layer.projected(h, side);
    layer.times(rows, layer.with_ones(layer.x), projection<A>(layer.weights, h, side), false);
    run(RowNormsArgs{rows, {}, 0, norms.row(side), false}, layer.launch);
  }
  run(BlockOuterArgs{attention.dots, layer.projected(h, 0), layer.projected(h, 1), false},
      layer.launch);
  run(attention, layer.wide);
}

template <class T>
void series(BlockLayer<T>& layer, const BlockLayerForwardArgs& args) {
  using A = Acc<T>;
  A* advection = reinterpret_cast<A*>(args.scratch);
  scatter_edges(layer, args, advection);
  layer.times(args.out, layer.with_ones(layer.x), shared_weight<A>(layer.weights, 0, layer.arena),
              false);
  for (int64_t h = 0; h < layer.weights.heads; ++h) {
    attend(layer, h);
    const auto sum = [](auto a, auto b) { return a + b; };
    assign(layer.saved_blocks(h, 2), layer.entries, sum, layer.saved_blocks(h, 1), advection);
    for (int64_t k = 1; k <= layer.weights.order; ++k) {
      run(BlockProductArgs{layer.step(h), layer.term(h, k - 1), layer.term(h, k), false, false},
          layer.launch);
      layer.times(args.out, plain(layer.term(h, k)), output_weight<A>(layer.weights, h, k), true);
    }
  }
}

template <class T>
void inverse(BlockLayer<T>& layer, const BlockLayerForwardArgs& args) {
  using A = Acc<T>;
  double* advection = args.scratch;
  scatter_edges(layer, args, advection);
  for (int64_t h = 0; h < layer.weights.heads; ++h) {
    attend(layer, h);
    const auto solve = [&](int64_t graph, int64_t, int64_t n, int64_t offset) {
      const A* attention = layer.saved_blocks(h, 1) + offset;
      double* system = scratch<double>(0, n * n);
      for (int64_t i = 0; i < n * n; ++i) system[i] = -advection[offset + i] - attention[i];
      for (int64_t u = 0; u < n; ++u) system[u * n + u] += args.diagonal;
      args.conditions[h * layer.layout.segments.count + graph] = invert_and_measure(system, n);
      for (int64_t i = 0; i < n * n; ++i) layer.saved_blocks(h, 2)[offset + i] = A(system[i]);
    };
    layer.for_each_graph(layer.entries * layer.layout.largest, solve);
    const Matrix z = layer.term(h, 1);
    run(BlockProductArgs{layer.step(h), layer.x, z, false, false}, layer.launch);
    const View<A> weight = output_weight<A>(layer.weights, h, 0);
    if (h > 0) {
      layer.times(args.out, plain(z), weight, true);
    } else {
      layer.times(args.out, layer.with_ones(z), with_bias(layer.weights, weight, layer.arena),
                  false);
    }
  }
}

template <class T>
void block_layer(const BlockLayerForwardArgs& args, const Launch& launch) {
  BlockLayer<T> layer(args.layer, launch);
  (layer.weights.order ? series<T> : inverse<T>)(layer, args);
}

template <class T>
class Backward {
 public:
  using A = Acc<T>;

  Backward(const BlockLayerBackwardArgs& args, const Launch& launch)
      : args_(args),
        layer_(args.layer, launch),
        grad_(args.grad),
        dots_(layer_.blocks_at(args.blocks)) {}

  void through_series() {
    const int64_t d = layer_.d;
    set_shared_gradient<A>(grad_.weights, 0, summary(layer_.with_ones(layer_.x), grad_.out));
    const View<A> shared = shared_weight<A>(layer_.weights, 0, layer_.arena).slice(0, d);
    layer_.times(grad_.x, plain(grad_.out), shared.turned(), false);
    for (int64_t h = 0; h < layer_.weights.heads; ++h) {
      for (int64_t k = layer_.weights.order; k > 0; --k) {
        const bool is_top = k == layer_.weights.order;
        const Matrix &adjoint = args_.scratch[k % 2],
                     &earlier = k == 1 ? grad_.x : args_.scratch[1 - k % 2];
        through_weight(h, k, layer_.term(h, k), adjoint, !is_top);
        run(BlockOuterArgs{dots_, adjoint, layer_.term(h, k - 1), !is_top}, layer_.launch);
        run(BlockProductArgs{layer_.step(h), adjoint, earlier, true, k == 1}, layer_.launch);
      }
      through_attention(h);
    }
  }

  void through_inverse() {
    const Factor ones{{grad_.out.data, layer_.nodes, 0, 0}, nullptr, layer_.ones, 1};
    set(view_of<A>(grad_.weights.bias, 0, 1, layer_.d), summary(ones, grad_.out));
    for (int64_t h = 0; h < layer_.weights.heads; ++h) {
      const Matrix z = layer_.term(h, 1), &adjoint = h ? args_.scratch[1] : grad_.x;
      through_weight(h, 0, z, args_.scratch[0], false);
      run(BlockProductArgs{layer_.step(h), args_.scratch[0], adjoint, true, false}, layer_.launch);
      run(BlockOuterArgs{dots_, adjoint, z, false}, layer_.launch);
      if (h)
        for_each_row([&](int64_t row) {
          add_scaled(row_of<T>(grad_.x, row), 1, row_of<T>(adjoint, row), layer_.d);
        });
      through_attention(h);
    }
  }

 private:
  template <class Body>
  void for_each_row(Body body) const {
    parallel_rows(layer_.launch, layer_.nodes, 64, layer_.nodes * layer_.d,
                  [&](int64_t row, int64_t end) {
                    for (; row < end; ++row) body(row);
                  });
  }

  // factor^T z, until the next call.
  View<A> summary(const Factor& factor, const Matrix& z) const {
    const int64_t whole[] = {0, layer_.nodes};
    run(SummarizeArgs{factor, z, {whole, 1}, args_.chunk_rows, args_.partials, args_.summary},
        layer_.launch);
    return view_of<A>(args_.summary, 0, width_of(factor), z.cols);
  }

  // Goes back through z W_k.
  void through_weight(int64_t h, int64_t k, const Matrix& z, const Matrix& grad_z,
                      bool accumulate) {
    set(output_weight<A>(grad_.weights, h, k), summary(plain(grad_.out), z).turned());
    layer_.times(grad_z, plain(grad_.out), output_weight<A>(layer_.weights, h, k).turned(),
                 accumulate);
  }

  // Takes the gradient of C on to x and the projections.
  void through_attention(int64_t h) {
    const View<A> slopes = view_of<A>(grad_.row_terms, 0, 2, layer_.nodes);
    run(BlockWeightsBackwardArgs{layer_.attention(h), dots_.values, slopes.row(0), slopes.row(1)},
        layer_.wide);
    const Matrix& rows = args_.scratch[0];
    for (int side : {0, 1}) {
      const Matrix own = layer_.projected(h, side);
      for_each_row([&](int64_t row) {
        const auto sloped = [slope = slopes(side, row)](auto value) { return slope * value; };
        assign(row_of<T>(rows, row), layer_.d, sloped, row_of<T>(own, row));
      });
      run(BlockProductArgs{dots_, layer_.projected(h, 1 - side), rows, side == 1, true},
          layer_.launch);
      const View<A> weight = projection<A>(layer_.weights, h, side).slice(0, layer_.d);
      layer_.times(grad_.x, plain(rows), weight.turned(), true);
      set(projection<A>(grad_.weights, h, side), summary(layer_.with_ones(layer_.x), rows));
    }
  }

  const BlockLayerBackwardArgs& args_;
  BlockLayer<T> layer_;
  const LayerGradients& grad_;
  const Blocks dots_;  // the gradient of C, and then of the dots
};

template <class T>
void block_layer_backward(const BlockLayerBackwardArgs& args, const Launch& launch) {
  Backward<T> backward(args, launch);
  args.layer.weights.order ? backward.through_series() : backward.through_inverse();
}

}  // namespace

FASTDIFF_DEFINE_KERNEL(BlockLayerForwardArgs, block_layer)
FASTDIFF_DEFINE_KERNEL(BlockLayerBackwardArgs, block_layer_backward)

}  // namespace fastdiff::cpu::FASTDIFF_ISA
