"""The training labels as further inputs of nodes that have features.

A graph carries them as `known_labels` [N, targets], with NaN for none, and `label_folds` [N]. A
node that has a label is scored with its whole fold hidden, in training and in prediction alike.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.datasets import Dataset, Split
from fastdiff.graph import Graph
from fastdiff.tables._encoding import Encoding
from fastdiff.tables._known_labels import mean_labels, propagate_labels, undirected_graph
from fastdiff.tables._output_layout import OutputLayout

UNLABELLED = -1  # the fold of a node without a label
_MOST_CLASSES = 64
_MOST_VALUES = 1 << 26  # in `x`, which each fold copies


def has_labels(split: Split) -> bool:
    return "known_labels" in split.data


def without_labels(split: Split) -> Split:
    data = copy(split.data)
    del data.known_labels
    return replace(split, data=data)


def label_views(split: Split, encoding: Encoding) -> Iterator[tuple[Split, Tensor]]:
    """Splits whose `x` ends with the labels, each with a mask of the rows that it is for."""
    data, layout = split.data, OutputLayout(encoding.targets)
    assert split.index is not None
    mean = mean_labels(layout, np.array(encoding.memory["labels"], dtype=float))
    graph, folds = undirected_graph(data, encoding.directed), data.label_folds[split.index]
    shared = Graph(data.edge_index, len(data.x), data.edge_weight, data.batch)  # prepared once
    for fold in folds.unique():
        y = data.known_labels.where((data.label_folds != fold)[:, None], torch.nan)
        labels, known = layout.dense(y)
        centred = (labels - mean.float()) * layout.per_output(known)
        nearby, _ = propagate_labels(layout, y.numpy(), graph, mean)
        x = torch.cat([data.x, centred, known.float().mean(1, keepdim=True), nearby], 1)
        rows = folds == fold
        labels_of_rows = None if split.labels is None else split.labels[rows]
        view = Data(**data.to_dict() | {"x": x, "graph": shared})
        yield Split(view, split.index[rows], labels_of_rows), rows


def with_labels(dataset: Dataset) -> Dataset | None:
    """The data with the labels among its features, or None if they cannot be inputs.

    Training has a view for each fold. Validation and test see all training labels.
    """
    if not has_labels(dataset.train) or dataset.train.data.x.numel() > _MOST_VALUES:
        return None
    if OutputLayout(dataset.encoding.targets).width > _MOST_CLASSES:
        return None
    views = {
        name: [view for view, _ in label_views(split, dataset.encoding)]
        for name, split in dataset.splits.items()
    }
    views["test"] = [replace(views["test"][0], data=views["valid"][0].data)]
    return dataset.with_views(views)
