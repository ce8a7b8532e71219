"""The training labels of a run that takes labels as inputs, for tables that come without any.

Another graph may well use the same ids for other nodes. So each label is kept with one edge of its
node, and the labels apply only to a graph that still has most of those edges. The same mesh may
come with unrelated features, so each label is also kept with a random projection of its node's
features, which is stored as its mark.
"""

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from fastdiff.tables._known_labels import folds
from fastdiff.tables._label_inputs import UNLABELLED
from fastdiff.tables._subgraph import Subgraph
from fastdiff.tables.reading._network import ABSENT, Network

_ROUNDING = 1e-6


def remember(graph: Subgraph, y: np.ndarray, nodes: np.ndarray) -> dict[str, Any]:
    network = graph.network
    source, dest = np.flatnonzero(graph.nodes)[graph.edge_index]
    neighbour = np.full(network.size, ABSENT)
    np.maximum.at(neighbour, source, dest)
    names = np.append(network.names.to_numpy(dtype=object), "")
    return {
        "ids": names[:-1][nodes].tolist(),
        "labels": np.where(np.isnan(y[nodes]), np.array(None), y[nodes]).tolist(),
        "neighbours": names[neighbour[nodes]].tolist(),
    }


def remember_with_features(
    graph: Subgraph, x: np.ndarray, y: np.ndarray, nodes: np.ndarray
) -> dict[str, Any]:
    """For a whole graph. The nodes of components without a label are remembered too."""
    unlabelled = graph.network.names[~np.isin(graph.components, graph.components[nodes])]
    marks = _projections(x[nodes]).round(3)
    return remember(graph, y, nodes) | {"marks": marks.tolist(), "unlabelled": unlabelled.tolist()}


def apart_from_training(memory: dict[str, Any], graph: Subgraph) -> np.ndarray:
    """A mask of the nodes in new components. Validation had none like them, far from all labels."""
    is_old = graph.network.names.isin([*memory["ids"], *memory["unlabelled"]])
    return ~np.isin(graph.components, graph.components[is_old])


def recall(
    memory: dict[str, Any], network: Network, x: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The labels [nodes, targets] and their folds, or None if this is another graph."""
    if not network.names.is_unique:
        return None
    ends = np.stack([network.names.get_indexer(memory[key]) for key in ("ids", "neighbours")])
    both, present = ends[:, (ends != ABSENT).all(0)], ends[0] != ABSENT
    kept, nodes = network.link_of(both) != ABSENT, ends[0, present]
    if 2 * kept.sum() <= len(kept):
        return None
    if x is not None:  # unrelated features would be twice the variance apart
        marks = np.array(memory["marks"])
        if np.square(_projections(x[nodes]) - marks[present]).mean() > marks.var() + _ROUNDING:
            return None
    labels = np.array(memory["labels"], dtype=float)
    y, fold = np.full((network.size, labels.shape[1]), np.nan), np.full(network.size, UNLABELLED)
    y[nodes], fold[nodes] = labels[present], folds(len(labels))[present]
    return y, fold


def attach(data: Data, memory: dict[str, Any], network: Network, x: np.ndarray) -> int:
    """Gives the graph of all nodes the labels that apply to it, and returns their number."""
    if (recalled := recall(memory, network, x)) is None:
        return 0
    data.known_labels, data.label_folds = map(torch.from_numpy, recalled)
    return int((data.label_folds != UNLABELLED).sum())


def _projections(x: np.ndarray) -> np.ndarray:
    return np.nan_to_num(x).astype(float) @ np.random.RandomState(0).normal(size=x.shape[1])
