"""A split as a plain matrix, with a row for each node, pair or graph that is predicted."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from fastdiff.datasets import Dataset, Split
from fastdiff.graph import Graph
from fastdiff.ops import polynomial, spmm
from fastdiff.tables import LINK, OutputLayout

_MOST_COLUMNS, _FEWEST_COLUMNS = 128, 16
_MOST_VALUES = 1 << 24  # so large data gets fewer columns
_SAMPLE = 10_000  # rows that choose them
_FAR = tuple(0.2 * 0.8**step for step in range(9))  # personalized PageRank


def choose_columns(dataset: Dataset) -> list[int]:
    """Those of `x` that trees read: if there are too many, those that go most with the labels."""
    split, encoding = dataset.train, dataset.encoding
    data, index, layout = split.data, split.index, OutputLayout(encoding.targets)
    size = max(len(data.x), sum(len(view.y) for view in dataset.views["train"]))
    most = max(min(_MOST_VALUES // size, _MOST_COLUMNS), _FEWEST_COLUMNS)
    if data.x.size(1) <= most or split.fingerprints is not None:
        return list(range(data.x.size(1)))
    rows = slice(None, None, 1 + len(split.y) // _SAMPLE)
    x = spmm(data.x, _graphs(data, False)[0], norm="row").add_(data.x)
    if index is None:
        x = scatter(x, data.batch, reduce="mean")[rows]
    else:  # a link is told by what its ends have in common
        ends = x[torch.atleast_2d(index)[:, rows]]
        x = (ends - x.mean(0)).prod(0) if encoding.level == LINK else ends.sum(0)
    labels, known = layout.dense(split.y[rows, : len(layout.targets)])
    x, labels = x - x.mean(0), (labels - labels.mean(0)) * layout.per_output(known)
    strength = (x.T @ labels).square().sum(1) / x.square().sum(0).clamp(min=1e-12)
    return sorted(strength.argsort(descending=True, stable=True)[:most].tolist())


def tree_features(split: Split, columns: list[int], directed: bool) -> np.ndarray:
    """[P, F]. Sums are in float64, so that their order moves no value across a tree's threshold."""
    if split.fingerprints is not None:
        assert split.descriptors is not None
        return torch.cat([split.fingerprints, split.descriptors], 1).float().numpy()
    data, index = split.data, split.index
    x, graphs = data.x[:, columns].double(), _graphs(data, directed)
    near = [spmm(x, graph, norm="row") for graph in graphs]
    if index is None:
        x = torch.cat([x, *near, x * near[0]], 1)
        parts = [scatter(x, data.batch, reduce=how) for how in ("mean", "max", "min")]
    elif index.dim() == 2:
        source, dest = torch.cat([x, *near], 1).float()[index]
        ends = [source, dest] if directed else [source.minimum(dest), source.maximum(dest)]
        parts = [*ends, (source - dest).abs()]
    else:
        parts = [part[index] for part in (x, *near, x - near[0])]
        for graph, mean in zip(graphs, near, strict=True):
            parts.append(spmm(mean, graph, norm="row")[index])
        parts.append(polynomial(near[0], graphs[0], _FAR, norm="row")[index])
    parts += [] if split.extras is None else [split.extras]
    return torch.cat([_rounded(part) for part in parts], 1).numpy()


def _rounded(values: Tensor) -> Tensor:
    return values.float().where(values.abs() > 1e-12, 0)


def _graphs(data: Data, directed: bool) -> list[Graph]:
    """Along the edges, and on a directed graph against them too."""
    ways = [data.edge_index, data.edge_index.flip(0)] if directed else [data.edge_index]
    return [Graph(edge_index, len(data.x), data.edge_weight) for edge_index in ways]
