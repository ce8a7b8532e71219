// What every kernel takes and computes. Python validates and allocates; kernels only fill.
//
// Node arrays (Matrix) have the storage type Launch::dtype. Every other floating-point array has
// the accumulator type, which is double for float64 and float otherwise, unless it says double.
#pragma once

#include <cstdint>

namespace fastdiff {

enum class DType : uint8_t { kFloat32, kFloat64, kBFloat16, kFloat16 };

struct Launch {
  DType dtype;
  int threads;   // CPU only
  void* stream;  // CUDA only
  int device;    // CUDA only
};

// Row-major with adjacent columns. An absent matrix has null data.
struct Matrix {
  void* data;
  int64_t rows, cols, stride;
};

// Graph g owns rows ptr[g] to ptr[g + 1]; it may own none.
struct Segments {
  const int64_t* ptr;
  int64_t count;
};

// CUDA only: a run of a row's entries or, if the count is negated, of a hub's pieces.
struct alignas(16) Task {
  int64_t first;
  int32_t count, row;
};

// CUDA only: the longest rows cut into pieces that are summed apart, and the order of all rows.
struct Hubs {
  const Task *pieces, *rows;
  int64_t count;   // of pieces
  void* partials;  // [count, width] scratch
};

// A sparse matrix, possibly rectangular. Stored row i is row order[i] of the matrix, or row i when
// order is null, which it always is on CUDA.
struct Csr {
  const int64_t* offsets;
  const int32_t* columns;
  const int32_t* order;
  const void* values;
  int64_t rows, entries;
  Hubs hubs = {};
};

// ---- Sparse products ----

// target = a A source + b u + c v, where the operands index RecurrenceArgs::buffers and -1 drops a
// term. The target may be u or v, but never the source.
struct Sweep {
  int target, source, u, v;
  double a, b, c;
};

constexpr int kMaxBuffers = 4;

struct RecurrenceArgs {
  Csr matrix;
  Matrix buffers[kMaxBuffers];  // of one width
  const Sweep* sweeps;          // host memory
  int64_t count;
};

// out[e] += scale * left[row of e] . right[column of e]: the gradient of a product's values.
struct EdgeDotsArgs {
  Csr pattern;
  Matrix left, right;
  double scale;
  void* out;
};

// Row norms at or below this count as zero, in attention and in the fluxes.
constexpr double kTinyNorm = 1e-12;

// From X = input, `steps` times:
//   G_u = sum_v difference_uv (X_v - X_u)
//   Y   = X + gamma R (spread G),  R_u = 1 / max(L1 norm of row u of spread G, kTinyNorm)
//   X   = alpha input + (1 - alpha - beta) X + beta smooth Y
// scratch[0] has the accumulator type, and is left holding the last G.
struct FluxArgs {
  Csr smooth, spread, difference;
  Matrix input, out, scratch[2];
  void* divisors;  // [steps, N] or null: R, but 0 where the norm is at most kTinyNorm
  double alpha, beta, gamma;
  int64_t steps;  // at least 1
};

// The three matrices are transposed, `input` is the gradient of the result and `out` that of the
// input. With R held constant, from dX = input and the last step to the first:
//   out += alpha dX
//   dY   = beta smooth^T dX
//   dG   = gamma spread^T (R dY)
//   dX   = (1 - alpha - beta) dX + dY + difference^T dG - row_sums dG
// and finally out += dX. `out` starts uninitialized. On the CPU, scratch[1] may be the input.
struct FluxBackwardArgs {
  FluxArgs flux;
  Matrix state;          // scratch for dX
  const void* row_sums;  // [N], of the untransposed difference matrix
};

// ---- Attention along edges ----

// A list of edges, in which edge e makes row u = rows[e] gather from v = columns[e]. An array with
// a row per edge follows that list, and has the accumulator type and a column per head.
struct Edges {
  Csr sorted;                // without values
  const int64_t* positions;  // the edge of each stored entry
  const int32_t *rows, *columns;
};

// For each head, on arrays of the accumulator type, where an absent term is 0:
//   t_e       = own_u + other_v + edge_e
//   s_e       = t_e if t_e > 0, else slope t_e
//   weights_e = prior_e exp(s_e) / (the sum of that over the edges of row u), or 0 if prior_e is 0
struct EdgeSoftmaxArgs {
  Edges edges;
  Matrix own, other, edge;
  double slope;
  const void* prior;  // [E], or null for ones
  Matrix weights;
  Matrix totals;  // CUDA only: [N, 2 H] scratch, the width of the hubs' partials
};

//   grad_edge_e  = weights_e (grad_e - the sum of weights grad over row u) ds_e / dt_e
//   grad_own_u   = the sum of grad_edge over row u
//   grad_other_v = the sum of grad_edge over column v
// The last two may be absent.
struct EdgeSoftmaxBackwardArgs {
  EdgeSoftmaxArgs forward;
  Edges transposed;
  Matrix grad, grad_edge, grad_own, grad_other;
};

// Each head has an equal share of the node arrays' columns, and for each:
//   out_u  = the sum of weights_e source_v over row u
//   dots_e = partner_u . source_v, unless these two are absent
// On the transposed edges this is its own backward pass, with the values as the partner.
struct EdgeAttentionArgs {
  Edges edges;
  Matrix weights, source, out, partner, dots;
};

// ---- Residual, batch norm, ReLU and dropout in one pass ----

// The value that the activation kernels work on: t = x + residual - center.
struct Centered {
  Matrix x, residual;  // the residual may be absent
  const void* center;  // [F], or null for zeros
};

// The upstream gradient behind ReLU and dropout: gate = out > 0 ? grad * gain : 0.
struct Gate {
  Matrix grad, out;
  double gain;
};

// Per chunk of rows, the column sums of (gate, gate t). Without a gate they are those of (t, t t),
// and the center is the first row: sums around it do not cancel when the mean dwarfs the deviation.
struct ColumnMomentsArgs {
  Centered input;
  Gate gate;
  int64_t chunk_rows;
  double* partials;  // [chunks, 2, F], uninitialized
  void* first_row;   // [F]: without a gate, gets that center
};

// What ColumnMomentsArgs left.
struct ColumnSums {
  const double* partials;  // [chunks, 2, width]
  int64_t chunks, width, rows;
  const double* all_rows;  // on the device; unless null, it replaces `rows`
};

// scales = [mean, weight s, s], with s = (variance + eps)^-1/2. In training the two moments come
// from sums around scales[0], and move the running ones. With null partials they are those.
struct BatchNormArgs {
  ColumnSums sums;
  const void* weight;                     // [F]
  void *running_mean, *running_variance;  // [F]
  int64_t* batches;                       // counts the calls in training
  double momentum, eps;
  void* scales;  // [3, F]
};

// From the sums of (gate, gate t), the gradients of the weight and of the bias, and what
// ActivateBackwardArgs takes in training:
//   slope = -weight s^3 mean(gate t),  offset = -weight s mean(gate)
struct BatchNormBackwardArgs {
  ColumnSums sums;
  const void* scales;
  void* out;  // [4, F], in that order
};

// out = relu(t scale + shift) / (1 - dropout) where dropout.h keeps the entry, else 0. ReLU passes
// a NaN on, and is left out unless `rectify`.
struct ActivateArgs {
  Centered input;
  const void *scale, *shift;  // [F], or both null for 1 and 0
  bool rectify;
  double dropout;       // in [0, 1)
  const int64_t* seed;  // on the device; null without dropout
  Matrix out;
};

// grad_input = gate scale + t slope + offset. With a null slope, t and offset are left out. A null
// scale is 1.
struct ActivateBackwardArgs {
  Centered input;
  Gate gate;
  const void *scale, *slope, *offset;  // [F]
  Matrix grad_input;
};

// ---- Batches of graphs ----

enum class Reduce { kSum, kMean, kMax };

// out_g = the sum, mean or maximum of graph g's rows, and 0 if it has none. A NaN is passed on.
struct PoolArgs {
  Matrix x, out;
  Segments segments;
  Reduce reduce;
};

// Rows that tie for a maximum share its gradient equally.
struct PoolBackwardArgs {
  PoolArgs forward;
  Matrix grad_out, grad_x;
};

// Run r starts at item from[r] of a source, and fills the items to[r] to to[r + 1] of a target.
struct Runs {
  const int64_t *from, *to;
};

// Contiguous items of any type. With `indexes` they are int32 or int64 positions within those
// runs, and are renumbered as the runs move.
struct RunCopy {
  const void* source;
  void* target;
  int64_t item_bytes;
  Runs along, indexes;
};

constexpr int kMaxRunCopies = 6;

struct CopyRunsArgs {
  RunCopy copies[kMaxRunCopies];
  int count;
  int64_t runs, bytes;  // the second of all targets together
};

// common/steps.h has the dense kernels.
struct PassArgs;
struct EquationsArgs;
struct InvertArgs;
struct DensifyArgs;

// Each back end defines `void run(const Args&, const Launch&)` for all of these.
#define FASTDIFF_FOR_EACH_KERNEL(X) \
  X(RecurrenceArgs)                 \
  X(EdgeDotsArgs)                   \
  X(FluxArgs)                       \
  X(FluxBackwardArgs)               \
  X(EdgeSoftmaxArgs)                \
  X(EdgeSoftmaxBackwardArgs)        \
  X(EdgeAttentionArgs)              \
  X(PassArgs)                       \
  X(EquationsArgs)                  \
  X(InvertArgs)                     \
  X(DensifyArgs)                    \
  X(ColumnMomentsArgs)              \
  X(BatchNormArgs)                  \
  X(BatchNormBackwardArgs)          \
  X(PoolArgs)                       \
  X(PoolBackwardArgs)               \
  X(CopyRunsArgs)                   \
  X(ActivateArgs)                   \
  X(ActivateBackwardArgs)

#define FASTDIFF_DECLARE_KERNEL(Args) void run(const Args& args, const Launch& launch);

}  // namespace fastdiff
