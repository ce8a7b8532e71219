#include "cuda/layer/inverse.cuh"
#include "cuda/layer/rows.cuh"

namespace fastdiff::cuda {
namespace {

struct ScaleRow {
  const float* scale;

  __device__ __forceinline__ Quad operator()(int64_t row, int64_t, const Quad& values) const {
    return values.times(scale[row]);
  }
};

struct ShiftRow {
  const float* shift;

  __device__ __forceinline__ Quad operator()(int64_t, int64_t column, Quad values) const {
    return values.add(1, Quad::from(shift, column)), values;
  }
};

// Between two adjacent lists of each head and the columns of an [N, 2 H] matrix.
struct MoveExtras {
  Lists lists;
  int first;
  Matrix columns;
  bool back;

  __device__ __forceinline__ void operator()(int h, int64_t row) const {
    for (int i = 0; i < 2; ++i) {
      float &listed = lists(h, first + i)[row], &column = at<float>(columns, row, 2 * h + i);
      back ? listed = column : column = listed;
    }
  }
};

// Solves for W, with one solve for all heads' extra columns.
void solve_queries(const Inverse& layer, const Matrix& scratch) {
  const Queue& queue = layer.queue;
  const auto thin = [&]() -> Matrix {
    const int width = 2 * queue.heads;
    return {queue.scratch<float>(queue.nodes * width), queue.nodes, width, width};
  };
  const Matrix given = thin(), solved = thin();
  for_rows(queue, MoveExtras{layer.attention.lists, Attention::kQueryScale, given, false});
  layer.solve(given, solved, thin());
  for_rows(queue, MoveExtras{layer.extras, 0, solved, true});
  float* scaled = queue.tall();
  for (int h = 0; h < queue.heads; ++h) {
    map_rows(queue, queue.x, scaled, ScaleRow{layer.attention.query(h).scale});
    layer.solve(queue.matrix(scaled), queue.matrix(layer.base(h)), scratch);
  }
}

void couple(const Inverse& layer) {
  const Queue& queue = layer.queue;
  std::vector<Summary> summaries;
  std::vector<WeightedSum> sums;
  for (int h = 0; h < queue.heads; ++h) {
    const TallFactor key = layer.attention.key(h);
    const Small coupling = layer.coupling.head(h);
    summaries.push_back({coupling, key, layer.base(h)});
    for (int i : {0, 1})
      sums.push_back(
          {coupling.turned().row(queue.d + i), key.base, key.scale, layer.extras(h, i), 1});
  }
  queue.summarize(summaries);
  queue.sum(sums);
}

__global__ void layout_kernel(int64_t* ptr, int64_t* offsets, int64_t size) {
  ptr[blockIdx.x] = blockIdx.x * size;
  offsets[blockIdx.x] = blockIdx.x * size * size;
}

// The system is that of the queries and keys that the factors stand for, Q' Pq and K' Pk with
// P = diag(projection, 1). So its condition number does not depend on the scale of x.
Small solve_small(const Inverse& layer) {
  const Queue& queue = layer.queue;
  const int size = queue.d + 1, heads = queue.heads;
  const Small space = queue.smalls(3).corner(size + 1, size);
  const Small to_query = space[0], to_key = space[1], half = space[2];
  const Small system{
      queue.scratch<double>(heads * size * size), size * size, 0, size, 1, size, size, true};
  const Weights& weights = layer.attention.weights;
  queue.solve({{to_query, {weights.to_query}, {}, 1}, {to_key, {weights.to_key}, {}, 1}});
  queue.solve({{half, {layer.coupling, to_query}}});
  queue.solve({{system, {to_key.turned(), half, -1}, {}, 0, 1}});

  int64_t *ptr = queue.scratch<int64_t>(2 * (heads + 1)), *offsets = ptr + heads + 1;
  enqueue("block layout", layout_kernel, {heads + 1, 1}, queue.launch, ptr, offsets, int64_t(size));
  run(BlockInverseArgs{{system.data, offsets, {ptr, heads}, size},
                       queue.scratch<int32_t>(heads * size)},
      queue.launch);

  queue.solve({{half, {to_query, system}}});
  queue.solve({{layer.inverse, {half, to_key.turned()}}});
  queue.solve({{layer.summary, {layer.inverse, layer.keyed}}});
  return system;
}

}  // namespace

void run(const InverseLayerArgs& args, const Launch& launch) {
  const Inverse layer(args.inverse, launch);
  const Queue& queue = layer.queue;
  const Attention& attention = layer.attention;
  const Weights& weights = attention.weights;
  const int d = queue.d;
  const Small space = queue.smalls(2), vectors = queue.vectors();
  const Small shared = space.head(0).corner(d + 1, d), folded = space[1].corner(d + 2, d);

  const std::vector<Packed> projections = queue.pack({weights.to_query, weights.to_key});
  queue.pass(attention.length_steps(projections[0], projections[1]));
  const Matrix scratch = queue.matrix(queue.tall());
  layer.solve(queue.matrix(queue.x), queue.matrix(layer.y), scratch);
  queue.solve({attention.mixing_equation(),
               {shared.corner(d, d), weights.shared(0)},
               {shared.row(d), {weights.bias}}});
  std::vector<Summary> summaries;
  for (int h = 0; h < queue.heads; ++h)
    summaries.push_back({layer.keyed.head(h), attention.key(h), layer.y});
  queue.summarize(summaries);
  queue.solve({attention.mixed_sums_equation(vectors)});
  attention.scale_queries(vectors);

  solve_queries(layer, scratch);
  couple(layer);
  const Small inverses = solve_small(layer);

  queue.solve({{folded, {layer.summary, weights.to_out}}});
  const std::vector<Packed> packed = queue.pack({shared, folded});
  std::vector<Step> steps = {{{layer.y}, packed[0][0], args.out, nullptr}};
  for (int h = 0; h < queue.heads; ++h)
    steps.push_back(onto(args.out, layer.solved(h), packed[1][h]));
  queue.pass(steps);
  judge(layer, args, inverses);
}

// With b = grad W_out^T: x gets a = M^-T (b + K' R), where R = inverse^T W^T b, and C gets a z^T.
void run(const InverseLayerBackwardArgs& args, const Launch& launch) {
  const Inverse layer(args.inverse, launch);
  const Queue& queue = layer.queue;
  const Attention& attention = layer.attention;
  const LayerGradients& grad = args.grad;
  const Weights grad_weights(grad.weights);
  const int d = queue.d, heads = queue.heads;
  const Small space = queue.smalls(7).corner(d + 2, d), shifts = queue.vectors();
  const Small shared = space.head(0), seen = space[1], direct = space[2], right = space[3];
  const Small queried = space[4], centered = space[5], pulled = space[6];
  const Small turned_weight = attention.weights.to_out.turned();
  const double per_node = 1.0 / double(queue.nodes);

  std::vector<Summary> summaries = {{shared, {layer.y}, grad.out}};
  for (int h = 0; h < heads; ++h) summaries.push_back({seen.head(h), layer.solved(h), grad.out});
  queue.summarize(summaries);
  queue.solve({{grad_weights.to_out, {shared}, {layer.summary.turned(), seen}},
               {grad_weights.bias, {shared.row(d)}},
               {direct, {seen, turned_weight}},
               {shifts,
                {layer.coupling.row(d + 1), layer.summary, -per_node},
                {layer.keyed.row(d + 1), {}, -per_node}}});
  queue.solve({{right, {layer.inverse.turned(), direct}}});
  const std::vector<Packed> packed =
      queue.pack({turned_weight, right, right.turned(), layer.summary});

  // z is summarized anew without its mean, which would only cancel, and take digits along.
  AttentionGradient gradient(attention, grad);
  std::vector<float*> solutions, adjoints;
  summaries.clear();
  for (int h = 0; h < heads; ++h) {
    float *z = solutions.emplace_back(queue.tall()), *adjoint = adjoints.emplace_back(queue.tall());
    queue.pass({{{grad.out}, packed[0][h], z, nullptr}, onto(z, attention.key(h), packed[1][h])});
    layer.solve(queue.matrix(z), queue.matrix(adjoint), queue.matrix(grad.x));
    map_rows(queue, layer.y, z, ShiftRow{static_cast<float*>(shifts.head(h).data)});
    queue.pass({onto(z, layer.solved(h), packed[3][h])});
    summaries.push_back({centered.head(h), attention.key(h), z});
  }
  queue.summarize(summaries);
  // Q'^T a = W^T (b + K' R)
  queue.solve({{queried, {layer.coupling.turned(), right}, {direct}},
               {pulled, {attention.mixing, centered}}});
  const Packed of_queries = queue.pack({pulled.turned()})[0];

  std::vector<Step> steps;
  for (int h = 0; h < heads; ++h) {
    if (h > 0) queue.add(grad.x, h > 1 ? grad.x : adjoints[0], adjoints[h]);
    steps.push_back(gradient.pull_keys(h, solutions[h], packed[2]));
    steps.push_back(gradient.pull_queries(h, adjoints[h], of_queries));
  }
  if (heads == 1) steps[0].start = adjoints[0];
  queue.pass(steps);
  gradient.finish({queried, centered.turned()}, {});
}

}  // namespace fastdiff::cuda
