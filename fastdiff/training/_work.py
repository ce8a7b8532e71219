"""What training costs, counted from sizes alone, so that a budget gives the same run anywhere.

The unit is a multiply-add of a dense forward pass, together with its share of the backward pass.
"""

import math

import torch
from torch.nn import Module

from fastdiff.datasets import Dataset, Split
from fastdiff.training._experiment import Experiment

SECOND = 6.5e9  # about what one core does in a second
_NODES, _MOLECULES = 20_000, 3_000  # beyond which a budget grows with the data
_PER_ACTIVATION = 100  # norms, dropout and sums pass over the rows and wait for memory
_PER_CALL = 3e6  # of a layer, in Python
_SPARSE_COST = 4  # of an entry of sparse features, in dense ones
_FORWARD_SHARE = 0.35


def budget(seconds: float, dataset: Dataset) -> float:
    """The work of so many `seconds`, and in proportion more for large data."""
    if dataset.train.fingerprints is not None:
        size = sum(len(split.y) for split in dataset.splits.values()) / _MOLECULES
    else:
        graphs = {id(split.data): len(split.data.x) for split in dataset.splits.values()}
        size = (sum if dataset.level == "graph" else max)(graphs.values()) / _NODES
    return seconds * SECOND * max(1, size)


def epoch_work(experiment: Experiment) -> float:
    settings, views = experiment.settings, experiment.dataset.views
    with torch.device("meta"):
        model = settings.build_model(**experiment.dimensions)
    network = getattr(model, "network", model)
    backbone = getattr(network, "backbone", network)
    per_node, per_target = _weights(backbone), _weights(model) - _weights(backbone)
    width = settings.arguments["hidden_channels"]
    layers = settings.arguments.get("num_layers", 0) + settings.arguments.get("blocks", 0)

    def work(split: Split, batch_size: int) -> float:
        x, targets = split.data.x, len(split.y)
        unread = x.numel() - min(x.numel(), _SPARSE_COST * int(x.count_nonzero()))
        rows = len(x) * per_node - unread * width + targets * per_target
        sweeps = layers * width * (_PER_ACTIVATION * len(x) + split.data.num_edges)
        batches = math.ceil(targets / batch_size) if batch_size else 1
        return rows + sweeps + _PER_CALL * (layers + 1) * batches

    steps = sum(work(view, settings.schedule.batch_size) for view in views["train"])
    return steps + _FORWARD_SHARE * work(views["valid"][0], 0)


def _weights(module: Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
