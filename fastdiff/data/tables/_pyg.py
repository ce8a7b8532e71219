"""PyG graphs as the two tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

GRAPH, SPLIT = "graph", "split"
_MASKS = {"train_mask": "train", "val_mask": "valid", "test_mask": "test"}


def as_data(source: object) -> Data | None:
    """One `Data` for a graph or a list of graphs, and None for anything else."""
    if isinstance(source, list | tuple) and source and isinstance(source[0], Data):
        return Batch.from_data_list(list(source))
    return source if isinstance(source, Data) else None


def as_tables(data: Data, targets: Sequence[str] = ("y",)) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes with id, x0, x1, ..., y, graph and split; edges with source, dest and weight.

    An attribute of several columns gives y0, y1, ... A negative whole label counts as none.
    """
    count = data.num_nodes or 0
    nodes = {"id": np.arange(count)}
    if data.x is not None:
        x = _array(data.x).reshape(count, -1).astype(np.float32)
        nodes |= {f"x{place}": column for place, column in enumerate(x.T)}
    for name in targets:
        if name in data and len(data[name]) == count:
            y = _array(data[name]).reshape(count, -1)
            y = y.astype(float) if y.dtype.kind in "fb" else np.where(y < 0, np.nan, y)
            names = [name] if y.shape[1] == 1 else [f"{name}{i}" for i in range(y.shape[1])]
            nodes |= dict(zip(names, y.T, strict=True))
    if data.batch is not None:
        nodes[GRAPH] = _array(data.batch)
    if "train_mask" in data:
        nodes[SPLIT] = np.full(count, "", dtype=object)
        for mask, part in _MASKS.items():
            if mask not in data:
                continue
            if len(data[mask]) != count:
                raise ValueError(f"{mask} must be true or false for each of the {count} nodes")
            # Of several splits side by side, the first.
            nodes[SPLIT][_array(data[mask]).reshape(count, -1)[:, 0].astype(bool)] = part

    ends = np.empty((2, 0), dtype=int) if data.edge_index is None else _array(data.edge_index)
    if len(outside := ends[(ends < 0) | (ends >= count)]):
        raise ValueError(f"edge_index has node {outside[0]}, but the graph has {count} nodes")
    edges = {"source": ends[0], "dest": ends[1]}
    if data.edge_weight is not None:
        edges["weight"] = _array(data.edge_weight)
    return pd.DataFrame(nodes), pd.DataFrame(edges)


def _array(tensor: Tensor) -> np.ndarray:
    dense = tensor.detach().to_dense().cpu()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
