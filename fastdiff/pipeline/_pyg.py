"""PyG graphs as the two tables, with the options that their attributes imply."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset

from fastdiff.graph._tensors import unpack
from fastdiff.pipeline._encoding import Encoding
from fastdiff.pipeline._options import Options, as_names

_GRAPH, _SPLIT = "graph", "split"
_MASKS = {"train_mask": "train", "val_mask": "valid", "test_mask": "test"}


def as_data(source: object, edges: object) -> Data | None:
    """One `Data` for a graph, or for a list or data set of graphs, and None for anything else."""
    if isinstance(source, list | tuple | Dataset) and len(source) and isinstance(source[0], Data):
        source = Batch.from_data_list(list(source))
    if not isinstance(source, Data):
        return None
    if edges is not None:
        raise ValueError("a PyG graph has its own edges; pass it alone")
    return source


def for_training(
    data: Data, options: dict[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    given = {key: value for key, value in options.items() if value is not None}
    implied: dict[str, Any] = {"id": "id", "graph": None if data.batch is None else _GRAPH}
    implied["features"] = None if data.x is None else "x*"
    labels: dict[str, np.ndarray] = {}
    if given.get("task") != "link":
        tasks = set()
        for name in as_names(given.pop("target", "y")):
            if not _is_per_node(data, name):
                raise ValueError(f"the graph needs {name} with one row per node")
            y = torch.as_tensor(data[name])
            values = set(y[~y.isnan()].unique()[-4:].tolist())
            is_flag = values <= {-1, 0, 1}  # which a loss for yes and no takes as floats
            usual = "regression" if y.is_floating_point() and not is_flag else "classification"
            task = given.get("task") or usual
            if y.is_floating_point() and is_flag and {-1, 0} <= values and "task" not in given:
                raise ValueError(
                    f"{name} holds -1 and 0 as floats; pass task='classification' if -1 means "
                    "no label, and else task='regression'"
                )
            labels |= _labels(name, y, task == "classification" and values != {-1, 1})
            tasks.add(task)
        implied |= {"target": list(labels), "task": tasks.pop() if len(tasks) == 1 else None}
    edges = _edges(data)
    if data.edge_weight is None and "weight" in edges and (edges["weight"] == 1).all():
        del edges["weight"]  # a sparse matrix has values whether or not they mean anything
    return _nodes(data, labels), edges, implied | given


def for_prediction(
    data: Data, options: Options, encoding: Encoding
) -> tuple[pd.DataFrame, pd.DataFrame, Options]:
    if encoding.data_width not in (None, data.num_node_features):
        raise ValueError(
            f"x has {data.num_node_features} columns, but had {encoding.data_width} in training"
        )
    labels: dict[str, np.ndarray] = {}
    for name in data.keys():  # noqa: SIM118  (a Data iterates over its items)
        own = [t for t in encoding.targets if re.fullmatch(rf"{re.escape(name)}\d*", t.name)]
        if own and _is_per_node(data, name):
            are_classes = all(t.classes and "-1" not in t.classes for t in own)
            labels |= _labels(name, torch.as_tensor(data[name]), are_classes)
    nodes = _nodes(data, labels)
    if data.batch is not None or encoding.roles.graph:
        nodes[_GRAPH] = nodes.get(_GRAPH, 0)
        options = replace(options, roles=replace(options.roles, graph=_GRAPH))
    return nodes, _edges(data), options


def _is_per_node(data: Data, name: str) -> bool:
    is_array = name in data and isinstance(data[name], Tensor | np.ndarray)
    return is_array and len(data[name]) == data.num_nodes


def _labels(name: str, values: Tensor, negative_is_none: bool) -> dict[str, np.ndarray]:
    """An attribute y of several columns gives y0, y1, ..."""
    y = _array(values).reshape(len(values), -1).astype(float)
    y = np.where(y < 0, np.nan, y) if negative_is_none else y
    names = [name] if y.shape[1] == 1 else [f"{name}{place}" for place in range(y.shape[1])]
    return dict(zip(names, y.T, strict=True))


def _nodes(data: Data, labels: dict[str, np.ndarray]) -> pd.DataFrame:
    """With id, x0, x1, ..., the labels, graph and split."""
    count = data.num_nodes or 0
    nodes = {"id": np.arange(count)}
    if data.x is not None:
        x = _array(data.x).reshape(count, -1).astype(np.float32)
        nodes |= {f"x{place}": column for place, column in enumerate(x.T)}
    nodes |= labels
    if data.batch is not None:
        nodes[_GRAPH] = _array(data.batch)
    if masks := [mask for mask in _MASKS if mask in data]:
        nodes[_SPLIT] = np.full(count, "" if "train_mask" in masks else "train", dtype=object)
    for mask in masks:
        if len(data[mask]) != count:
            raise ValueError(f"{mask} must be true or false for each of the {count} nodes")
        # Of several splits side by side, the first.
        nodes[_SPLIT][_array(data[mask]).reshape(count, -1)[:, 0].astype(bool)] = _MASKS[mask]
    return pd.DataFrame(nodes)


def _edges(data: Data) -> pd.DataFrame:
    """With source, dest and weight."""
    if data.edge_index is None and "adj_t" not in data:
        return pd.DataFrame(np.empty((0, 2), dtype=int), columns=["source", "dest"])
    edge_index, count, weights, _ = unpack(data, None, None, None)
    ends = _array(edge_index)
    if len(outside := ends[(ends < 0) | (ends >= count)]):
        raise ValueError(f"edge_index has node {outside[0]}, but the graph has {count} nodes")
    edges = pd.DataFrame({"source": ends[0], "dest": ends[1]})
    return edges if weights is None else edges.assign(weight=_array(weights))


def _array(tensor: Tensor) -> np.ndarray:
    dense = tensor.detach().to_dense().cpu()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
