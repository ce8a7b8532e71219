"""What the attention ops do with a graph before their kernels run."""

from collections.abc import Callable

from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops._library import registered
from fastdiff.ops._spmm import multiply


def in_batch_order(compute: Callable[..., Tensor], graph: Graph, *rows: Tensor | None) -> Tensor:
    """compute(graph, *rows) with each graph's nodes consecutive, returned in the caller's order."""
    grouped = graph.grouped
    if grouped is None:
        return compute(graph, *rows)
    ordered = (t if t is None else t.index_select(0, grouped.nodes) for t in rows)
    return compute(grouped.graph, *ordered).index_select(0, grouped.places)


@registered("gather_edges", lambda edge_attr, nodes, **_: (nodes.shape[0], edge_attr.shape[1]))
def gather_edges(edge_attr: Tensor, graph: Graph, norm: str | None) -> Tensor:
    """m_u = sum_v A_uv e_uv: [E, F] -> [N, F]"""
    return multiply(graph.edge_adjacency(norm, edge_attr.dtype), edge_attr)
