// ADiT's whole layer on one graph in float32, for a width that is a multiple of four.
//
// Tall matrices are contiguous and aligned. With H heads, order K and D = d + 2, the forward pass
// fills the arrays whose shapes are given here for the backward pass.
#pragma once

#include <functional>

#include "common/args.h"

namespace fastdiff::cuda {

constexpr int kWidestLayer = 128;

// This many bytes of torch's memory, which last until the call returns.
using Allocate = std::function<void*(int64_t)>;

struct LayerArgs {
  const float* x;
  int64_t nodes;
  int width, heads;
  LayerWeights weights;
  float* row_terms;  // [H, 6, N rounded up to a multiple of 4]
  double* mixing;    // [H, D, D]
  Allocate allocate;
};

struct LayerGradients {
  const float* out;
  float* x;
  LayerWeights weights;
};

struct SeriesArgs {
  LayerArgs layer;
  Csr adjacency;  // transposed in the backward pass
  double beta;
  // [H, K - 1]: Z_1 and up. Each may reuse the memory of its own head's last but one.
  float* const* terms;
  double* summaries;  // [H, K + 1, D, D]
};

struct SeriesLayerArgs {
  SeriesArgs series;
  float* out;
};

struct SeriesLayerBackwardArgs {
  SeriesArgs series;
  LayerGradients grad;
};

struct InverseArgs {
  LayerArgs layer;
  Csr adjacency;        // transposed in the backward pass; its scratch has max(d, 2 H) columns
  const Sweep* sweeps;  // M^-1, from buffer 0 to buffer 1 by way of buffer 2
  int64_t count;
  float* solved;  // [H + 1, N, d]: the first d columns of each head's W, and Y
  float* extras;  // [H, 2, N rounded up]: the others
  double* small;  // [H, 4, D, D]
};

struct InverseLayerArgs {
  InverseArgs inverse;
  double beta, diagonal;
  float* out;
  // [H, 5]: the root mean square of n w; the largest row sum of the small inverse's sizes, or 0 for
  // input that is not finite; the norms of x - L z, z and x, each with its columns mixed into one
  double* findings;
};

struct InverseLayerBackwardArgs {
  InverseArgs inverse;
  LayerGradients grad;
};

FASTDIFF_DECLARE_KERNEL(InverseLayerArgs)
FASTDIFF_DECLARE_KERNEL(InverseLayerBackwardArgs)
FASTDIFF_DECLARE_KERNEL(SeriesLayerArgs)
FASTDIFF_DECLARE_KERNEL(SeriesLayerBackwardArgs)

// Whether three products of float16 on this device's tensor cores beat one in float32, and doubles
// are fast.
bool suits_whole_layers(int device);

}  // namespace fastdiff::cuda
