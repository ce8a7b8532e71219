"""Known labels as inputs.

A label is never an input to its own prediction: it is scored with its whole fold hidden.
"""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.graph import Graph
from fastdiff.ops import polynomial, spmm
from fastdiff.tables._heads import Heads
from fastdiff.tables.reading._memory import check_fits

FOLDS = 5
# Label propagation (Zhou et al. 2004): sum_k alpha^k (D^-1/2 A D^-1/2)^k Y
_PROPAGATION = tuple(0.9**step for step in range(51))
_SMALLEST_CHANCE = 0.01


def folds(count: int, number: int = FOLDS) -> np.ndarray:
    """A fold for each of `count` things, which follows no pattern in their order."""
    return np.random.RandomState(0).permutation(count) % number


def both_ways(data: Data, directed: bool) -> Graph:
    edge_index, weights = data.edge_index, data.edge_weight
    if directed:
        edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
        weights = None if weights is None else weights.repeat(2)
    return Graph(edge_index, len(data.x), weights)


def usual_labels(heads: Heads, y: np.ndarray) -> Tensor:
    """[width]: the share of each class, or the mean scaled value."""
    labels, known = heads.dense(torch.from_numpy(y))
    return labels.double().sum(0) / heads.spread(known.sum(0, keepdim=True)).clamp(min=1)


def spread_over_nodes(
    heads: Heads, y: np.ndarray, graph: Graph, usual: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Features [N, F] from the labels one hop away, two hops away and anywhere.

    The second result [N, width] is the prediction of label propagation alone, as model outputs.
    """
    check_fits(f"spreading {heads.width} classes over the graph", 150 * len(y) * heads.width)
    labels, known = heads.dense(torch.from_numpy(y))
    both = torch.cat([labels, known], 1).double()
    usual = usual_labels(heads, y) if usual is None else usual
    one_hop = spmm(both, graph, norm=None)
    two_hops = spmm(spmm(both, graph, norm="row"), graph, norm=None)
    far = polynomial(both, graph, _PROPAGATION, self_loops=False)

    sums, mass = far[:, : heads.width], far[:, heads.width :]
    reached = heads.spread(mass) > 1e-12  # below that, the polynomial's rounding shows
    estimate = (sums / heads.spread(mass)).where(reached, usual)
    features = [
        *(_shrunk(heads, sums, usual) for sums in (one_hop, two_hops)),
        estimate - usual,
        mass.mean(1, keepdim=True).clamp(min=0).log1p(),
    ]
    is_class = heads.spread(torch.tensor([[bool(target.classes) for target in heads.targets]]))
    prior = (estimate + _SMALLEST_CHANCE).log().where(is_class, estimate)
    return torch.cat(features, 1).float(), prior.float()


def gather_from_edges(
    heads: Heads, y: np.ndarray, ends: Tensor, size: int, directed: bool
) -> Tensor:
    """Features [size, F]: the mean label of each node's edges, outgoing and incoming apart."""
    labels, known = heads.dense(torch.from_numpy(y))
    both, usual = torch.cat([labels, known], 1).double(), usual_labels(heads, y)
    sums = [both.new_zeros(size, both.size(1)).index_add_(0, end, both) for end in ends]
    sums = sums if directed else [sums[0] + sums[1]]
    return torch.cat([_shrunk(heads, side, usual) for side in sums], 1).float()


def _shrunk(heads: Heads, sums: Tensor, usual: Tensor) -> Tensor:
    """How far a mean lies from the usual, drawn to 0 where few labels make it, and their number."""
    counts = sums[:, heads.width :]
    weight = heads.spread(counts)
    deviation = (sums[:, : heads.width] - weight * usual) / (weight + 1)
    return torch.cat([deviation, counts.mean(1, keepdim=True).log1p() / 2], 1)
