"""A data set as one file of `Graph.save`, which training maps in place of parsing and sorting."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import mask_to_index

from fastdiff.datasets._dataset import Dataset
from fastdiff.graph import Graph, check_node_list, read_header, write_graph

_FIELDS = ("task", "stand_in_features", "metric", "classes")
_NEEDED = ("x", "y", "train", "valid", "test")


def save_prepared(path: Path, dataset: Dataset, source: dict[str, Any]) -> Graph:
    """`source` has the data set's name, under "dataset", and its settings."""
    data, splits = dataset.train.data, dataset.splits
    is_one_graph = all(split.data is data for split in splits.values())
    if dataset.level != "node" or list(dataset.tests) != ["test"] or not is_one_graph:
        raise ValueError(f"{source['dataset']} is not one graph with targets at its nodes")
    graph = Graph.without_copy(
        data.edge_index, len(data.x), data.edge_weight, data.batch, dataset.flow
    )
    tensors = {name: data[name] for name in ("x", "y", "edge_attr") if name in data}
    tensors |= {name: split.index for name, split in splits.items()}
    fields = {name: getattr(dataset, name) for name in _FIELDS}
    write_graph(path, graph, tensors, {"source": source, "fields": fields})
    return graph


def read_source(path: Path) -> dict[str, Any]:
    """What `save_prepared` was told, and the file's checksum."""
    header = read_header(path)
    return _note(header, "source") | {"checksum": header.get("checksum")}


def load_prepared(path: Path) -> Dataset:
    graph, tensors = Graph.load(path)
    if missing := [name for name in _NEEDED if name not in tensors]:
        raise ValueError(
            f"{path} lacks {', '.join(missing)}; to train on it, save the graph with "
            f"{', '.join(f'{name}=' for name in _NEEDED)}"
        )
    x, y = tensors["x"], tensors["y"]
    if x.dim() != 2 or len(x) != graph.num_nodes or x.is_complex():
        raise _wrong(path, "x", f"real numbers of shape [{graph.num_nodes}, features]", x)
    if y.dim() not in (1, 2) or len(y) != graph.num_nodes or y.is_complex():
        raise _wrong(path, "y", f"{graph.num_nodes} targets, or as many rows of them", y)
    if (edge_attr := tensors.get("edge_attr")) is not None:
        if edge_attr.dim() != 2 or len(edge_attr) != graph.num_edges:
            raise _wrong(path, "edge_attr", f"of shape [{graph.num_edges}, features]", edge_attr)
        edge_attr = _finite(path, "edge_attr", edge_attr.float())
    splits = [_nodes(path, name, tensors[name], graph.num_nodes) for name in _NEEDED[2:]]
    _check_splits(path, splits, graph.num_nodes)
    y, task = _targets(y)
    noted = _note(read_header(path), "fields")
    fields: dict[str, Any] = {"task": task} | {
        name: noted[name] for name in _FIELDS if name in noted
    }
    if y.dim() == 1:
        _check_classes(path, y[torch.cat(splits)], fields.get("classes") or graph.num_nodes)
        for name, nodes in zip(_NEEDED[2:], splits, strict=True):
            if len(y[nodes].unique()) == 1:
                raise ValueError(f"{path}: {name} holds one class only, so it can have no score")
    else:
        _check_columns(path, y[torch.cat(splits)], task)

    edge_index, _, weight, batch = graph.tensors
    x = _finite(path, "x", x.float()) if x.is_floating_point() else x
    if batch is not None:  # a gap would be a graph without nodes
        batch = batch.unique(return_inverse=True)[1]
    data = Data(x, edge_index, edge_attr, y, edge_weight=weight, batch=batch)
    data.graph = graph
    return Dataset.transductive(data, *splits, flow=graph.flow, **fields)


def _note(header: dict[str, Any], name: str) -> dict[str, Any]:
    notes = header.get("notes")
    note = notes.get(name) if isinstance(notes, dict) else None
    return note if isinstance(note, dict) else {}


def _targets(y: Tensor) -> tuple[Tensor, str]:
    """Floats are values, one column of integers is classes, and several are yes-or-no labels."""
    columns = y.unsqueeze(1) if y.dim() == 1 else y
    if y.is_floating_point():
        return columns.float(), "node-regression"
    if columns.shape[1] == 1:
        return columns[:, 0].long(), "node-classification"
    return columns.float(), "node-multilabel"


def _nodes(path: Path, name: str, nodes: Tensor, num_nodes: int) -> Tensor:
    if nodes.dtype == torch.bool and nodes.shape == (num_nodes,):
        return mask_to_index(nodes)
    try:
        return check_node_list(f"{name} in {path}", nodes, num_nodes)
    except TypeError:
        raise _wrong(path, name, f"a list of nodes, or {num_nodes} booleans", nodes) from None


def _check_splits(path: Path, splits: list[Tensor], num_nodes: int) -> None:
    taken = torch.zeros(num_nodes, dtype=torch.bool)
    for name, nodes in zip(_NEEDED[2:], splits, strict=True):
        if not len(nodes):
            raise ValueError(f"{path}: the {name} split has no labels, as it lists no node")
        if len(nodes.unique()) < len(nodes):
            raise ValueError(f"{path}: {name} lists a node twice; if it is a mask, save it as bool")
        if len(shared := nodes[taken[nodes]]):
            raise ValueError(f"{path}: node {int(shared[0])} is in {name} and in another split")
        taken[nodes] = True


def _check_classes(path: Path, y: Tensor, most: int) -> None:
    if len(outside := y[(y < 0) | (y >= most)]):
        raise ValueError(
            f"{path}: y holds the class {int(outside[0])} at a node of train, valid or test; "
            "number the classes from 0 without gaps, and leave unlabelled nodes out of all three"
        )


def _check_columns(path: Path, y: Tensor, task: str) -> None:
    if task == "node-multilabel":
        wrong, expected = (y != 0) & (y != 1), "several columns of integers must be 0 or 1"
    else:
        wrong, expected = y.isinf(), "values must be finite, or NaN where unknown"
    if wrong.any():
        raise ValueError(
            f"{path}: y holds {float(y[wrong][0]):g} at a node of train, valid or test; {expected}"
        )


def _finite(path: Path, name: str, values: Tensor) -> Tensor:
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        raise ValueError(f"{path}: {name} holds NaN or infinity; fill in those values")
    return values


def _wrong(path: Path, name: str, expected: str, tensor: Tensor) -> ValueError:
    return ValueError(
        f"{path}: {name} must be {expected}, got {tensor.dtype} of shape {list(tensor.shape)}"
    )
