"""Generated data sets of many small graphs, for every kind of task."""

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_mean_pool

from fastdiff.datasets import Dataset, Split
from fastdiff.training import OBJECTIVES

LEVELS = ["node", "edge", "graph"]
TASKS = [f"{level}-{name}" for level in LEVELS for name in OBJECTIVES]


def small_graphs(count):
    """Of 1 to 7 nodes; the smallest have no edge."""
    return [
        Data(
            x=torch.randn(size, 3),
            edge_index=torch.randint(size, (2, 2 * (size - 1))),
            edge_weight=torch.rand(2 * (size - 1)) + 0.5,
            edge_attr=torch.rand(2 * (size - 1), 2) < 0.5,
        )
        for size in (torch.arange(count) * 3 % 7 + 1).tolist()
    ]


def interleaved(graphs):
    """Their union, with the nodes in a random order."""
    union = Batch.from_data_list(graphs)
    order = torch.randperm(union.num_nodes)
    edges = {"edge_weight": union.edge_weight, "edge_attr": union.edge_attr}
    edge_index = order.argsort()[union.edge_index]
    return Data(x=union.x[order], edge_index=edge_index, batch=union.batch[order], **edges), order


def make_split(level, objective, count):
    """The target follows the first feature: a node's, an edge's target's, or a graph's mean."""
    data = interleaved(small_graphs(count))[0]
    signal = {
        "node": data.x[:, 0],
        "edge": data.x[data.edge_index[1], 0],
        "graph": global_mean_pool(data.x, data.batch)[:, 0],
    }[level]
    y = (signal > 0).long()
    if objective in ("multilabel", "regression"):
        y = torch.stack([signal, -signal], 1)
        y = (y > 0).float() if objective == "multilabel" else y
        y[::3, 1] = torch.nan
    if level == "node":
        data.y = y
        return Split(data, (data.batch != 1).nonzero()[:, 0])
    return Split(data, data.edge_index, y) if level == "edge" else Split(data, None, y)


def make_dataset(name, counts=(60, 20, 20)):
    """`counts` are the numbers of graphs to train, validate and test on."""
    first, second, third = (make_split(*name.split("-"), count) for count in counts)
    return Dataset(first, second, {"test": third}, name)
