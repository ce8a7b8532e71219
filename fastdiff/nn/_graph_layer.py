"""What makes a module a layer to PyG."""

from typing import Any, TypeAlias

import torch
from scipy.sparse import sparray, spmatrix
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import SparseTensor

from fastdiff.graph import Graph, as_graph, is_data
from fastdiff.ops import check_floats, check_nodes

# All that may stand for `edge_index`. `Graph` says how each is read.
GraphLike: TypeAlias = Graph | Tensor | Data | SparseTensor | sparray | spmatrix


class GraphLayer(MessagePassing):
    """PyG's explainers find layers by this base class. `propagate` is not used."""

    __repr__ = torch.nn.Module.__repr__

    def __init__(self) -> None:
        super().__init__(aggr=None)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would generate and import a `propagate` here."""

    def _masked(self, graph: Graph) -> Graph:
        """With the edges scaled by the mask that an explainer may have set."""
        if not self.explain or self._edge_mask is None:
            return graph
        return graph.masked(self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask)


def layer_inputs(
    where: str, x: Any, edge_index: Any, edge_weight: Tensor | None, batch: Tensor | None
) -> tuple[Tensor, Graph]:
    """The arguments of a layer's call, as checked features and their `Graph`."""
    x, source = features_and_graph(where, x, edge_index)
    check_floats(where, "x", x, "N", "F")
    graph = as_graph(source, x.shape[0], edge_weight, batch)
    check_nodes(where, x, graph)
    return x, graph


def features_and_graph(where: str, x: Any, graph: Any) -> tuple[Any, Any]:
    """A `Data` alone stands for both."""
    if graph is not None:
        return x, graph
    if not is_data(x):
        raise TypeError(f"{where}: expected x and a graph, or a Data; got only {type(x).__name__}")
    return x.x, x


def edge_features(graph: Any, edge_attr: Tensor | None) -> Tensor | None:
    """For a layer that wants them: those given, else a `Data`'s own."""
    return graph.edge_attr if edge_attr is None and is_data(graph) else edge_attr
