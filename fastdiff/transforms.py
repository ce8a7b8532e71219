"""Transforms for PyG's data sets."""

from typing import Any

from torch.utils.weak import WeakTensorKeyDictionary
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from fastdiff.graph import Graph, updated

__all__ = ["PrepareGraph"]


class PrepareGraph(BaseTransform):
    """Adds each item's `Graph` as `data.graph`, which the layers use when they are given the item.

    As a data set's `transform`, it builds one `Graph` per item however often that is read. A layer
    compares the `Graph` with the item's tensors first, so changing those later is safe.

    Examples:
        >>> import torch
        >>> PrepareGraph()(Data(torch.randn(3, 8), torch.tensor([[0, 1], [1, 2]]))).graph
        Graph(num_nodes=3, num_edges=2)
    """

    def __init__(self) -> None:
        self._graphs: Any = WeakTensorKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def forward(self, data: Data) -> Data:
        key = data.edge_index if data.edge_index is not None else getattr(data, "adj_t", None)
        known = self._graphs.get(key) if key is not None else None
        data.graph = self._graphs[key] = Graph(data) if known is None else updated(known, data)
        return data
