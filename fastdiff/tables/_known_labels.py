"""Known labels as inputs.

A label is never an input to its own prediction: it is scored with its whole fold hidden.
"""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.graph import Graph
from fastdiff.ops import polynomial, spmm
from fastdiff.tables._output_layout import OutputLayout
from fastdiff.tables.reading._memory import check_fits

FOLDS = 5
# Label propagation (Zhou et al. 2004): sum_k alpha^k (D^-1/2 A D^-1/2)^k Y
_PROPAGATION = tuple(0.9**step for step in range(51))
_SMALLEST_PROBABILITY = 0.01


def folds(count: int, number: int = FOLDS) -> np.ndarray:
    """A fold for each of `count` things, which follows no pattern in their order."""
    return np.random.RandomState(0).permutation(count) % number


def undirected_graph(data: Data, directed: bool) -> Graph:
    edge_index, weights = data.edge_index, data.edge_weight
    if directed:
        edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
        weights = None if weights is None else weights.repeat(2)
    return Graph(edge_index, len(data.x), weights)


def mean_labels(layout: OutputLayout, y: np.ndarray) -> Tensor:
    """[width]: the share of each class, or the mean scaled value."""
    labels, known = layout.dense(torch.from_numpy(y))
    return labels.double().sum(0) / layout.per_output(known.sum(0, keepdim=True)).clamp(min=1)


def propagate_labels(
    layout: OutputLayout, y: np.ndarray, graph: Graph, mean: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Features [N, F] from the labels one hop away, two hops away and anywhere.

    The second result [N, width] is the prediction of label propagation alone, as model outputs.
    """
    check_fits(f"spreading {layout.width} classes over the graph", 150 * len(y) * layout.width)
    labels, known = layout.dense(torch.from_numpy(y))
    both = torch.cat([labels, known], 1).double()
    mean = mean_labels(layout, y) if mean is None else mean
    one_hop = spmm(both, graph, norm=None)
    two_hops = spmm(spmm(both, graph, norm="row"), graph, norm=None)
    far = polynomial(both, graph, _PROPAGATION, self_loops=False)

    sums, mass = far[:, : layout.width], far[:, layout.width :]
    reached = layout.per_output(mass) > 1e-12  # below that, the polynomial's rounding shows
    estimate = (sums / layout.per_output(mass)).where(reached, mean)
    features = [
        *(_shrunk(layout, sums, mean) for sums in (one_hop, two_hops)),
        estimate - mean,
        mass.mean(1, keepdim=True).clamp(min=0).log1p(),
    ]
    is_class = layout.per_output(
        torch.tensor([[bool(target.classes) for target in layout.targets]])
    )
    prior = (estimate + _SMALLEST_PROBABILITY).log().where(is_class, estimate)
    return torch.cat(features, 1).float(), prior.float()


def gather_from_edges(
    layout: OutputLayout, y: np.ndarray, ends: Tensor, size: int, directed: bool
) -> Tensor:
    """Features [size, F]: the mean label of each node's edges, outgoing and incoming apart."""
    labels, known = layout.dense(torch.from_numpy(y))
    both, mean = torch.cat([labels, known], 1).double(), mean_labels(layout, y)
    sums = [both.new_zeros(size, both.size(1)).index_add_(0, end, both) for end in ends]
    sums = sums if directed else [sums[0] + sums[1]]
    return torch.cat([_shrunk(layout, side, mean) for side in sums], 1).float()


def _shrunk(layout: OutputLayout, sums: Tensor, mean: Tensor) -> Tensor:
    """The local mean minus the global `mean`, shrunk to 0 for few labels, and their log count."""
    counts = sums[:, layout.width :]
    weight = layout.per_output(counts)
    deviation = (sums[:, : layout.width] - weight * mean) / (weight + 1)
    return torch.cat([deviation, counts.mean(1, keepdim=True).log1p() / 2], 1)
