"""What a layer makes of its graph arguments."""

from typing import Any

import torch
from torch import Tensor

from fastdiff._tracing import is_tracing
from fastdiff.graph._graph import Graph
from fastdiff.graph._tensors import is_data, unpack


def as_graph(
    graph: Any, num_nodes: int, edge_weight: Tensor | None = None, batch: Tensor | None = None
) -> Graph:
    """A `Graph` as it is, the one that `PrepareGraph` left on a `Data`, or else a new one."""
    alone = edge_weight is None and batch is None
    if isinstance(graph, Graph):
        if not alone:
            raise ValueError(
                "edge_weight and batch cannot be passed beside a Graph: "
                "give them to Graph(...) itself"
            )
        return graph
    if alone and not is_tracing() and is_data(graph):
        prepared = getattr(graph, "graph", None)
        if isinstance(prepared, Graph):
            return updated(prepared, graph)
    return Graph(graph, num_nodes, edge_weight, batch)


def updated(graph: Graph, source: Any) -> Graph:
    """`graph` if `source` still holds the same, else a new one."""
    edge_index, num_nodes, *others = unpack(source, None, None, None)
    own = graph._checked_tensors()
    pairs = zip((edge_index, *others), (own.edge_index, *own[2:]), strict=True)
    unchanged = num_nodes == graph.num_nodes and all(_same(*pair) for pair in pairs)
    return graph if unchanged else Graph(source, flow=graph._flow)


def _same(a: Tensor | None, b: Tensor | None) -> bool:
    if a is None or b is None or a.requires_grad or b.requires_grad:
        return a is b
    return a.device == b.device and torch.equal(a, b)
