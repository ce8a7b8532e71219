// The Inverse layer, for all heads at once. csrc/cpu/layer/inverse.cpp has the same algebra.
#pragma once

#include "cuda/layer/attention.cuh"

namespace fastdiff::cuda {

// Views of what the arguments hold. With W = M^-1 Q' and Y = M^-1 x, a head's z is Y + W S.
struct Inverse {
  Inverse(const InverseArgs& args, const Launch& launch)
      : args(args),
        queue(args.layer, launch),
        coupling(queue.smalls(args.small, 4)),
        inverse(coupling[1]),
        keyed(coupling[2].corner(queue.d + 2, queue.d)),
        summary(coupling[3].corner(queue.d + 2, queue.d)),
        attention(args.layer, queue, keyed.column(queue.d)),
        extras{args.extras, queue.nodes, 2},
        y(base(queue.heads)) {}

  float* base(int h) const { return args.solved + h * queue.nodes * queue.d; }
  TallFactor solved(int h) const { return {base(h), extras(h, 0), extras(h, 1), true}; }

  // target = M^-1 source
  void solve(const Matrix& source, const Matrix& target, const Matrix& scratch) const {
    run(RecurrenceArgs{args.adjacency, {source, target, scratch}, args.sweeps, args.count},
        queue.launch);
  }

  const InverseArgs& args;
  const Queue queue;
  // K'^T W, Pq (I - Pk^T K'^T W Pq)^-1 Pk^T, K'^T Y and S
  const Small coupling, inverse, keyed, summary;
  const Attention attention;
  const Lists extras;
  float* const y;
};

// Writes the findings, given the inverses of the small systems.
void judge(const Inverse& layer, const InverseLayerArgs& args, const Small& inverses);

}  // namespace fastdiff::cuda
