"""ADiT-Series: the powers of attention plus advection."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fastdiff.graph import Graph, check_count
from fastdiff.ops._checks import check_attention, check_edge_attr, check_norm, check_number
from fastdiff.ops._library import registered
from fastdiff.ops.adit import Form, Inputs, adit


def _shape(q: Tensor, x: Tensor, order: int, **_: Any) -> Sequence[int]:
    return *q.shape[:2], order + 1, x.shape[1]


@registered("advective_series", _shape)
def advective_series(
    q: Tensor,
    k: Tensor,
    x: Tensor,
    graph: Graph,
    beta: float,
    order: int,
    norm: str | None = "row",
    *,
    edge_attr: Tensor | None = None,
) -> Tensor:
    """The powers of ADiT-Series (Wu et al., ICML 2025), for each head.

        Z_0 = x,  Z_k = (C + beta A) Z_(k-1)

    C is the attention of `linear_attention`, and A the adjacency of `spmm` without added loops.

    Args:
        q: Queries, [N, H, d].
        k: Keys, [N, H, d].
        x: Node features, [N, F].
        graph: A graph, or a batch of graphs, of N nodes.
        beta: The weight of advection, along the edges, against attention.
        order: The highest power.
        norm: "row", "sym" or None, as in `spmm`.
        edge_attr: Edge features e, [E, F]. `m_u = sum_v A_uv e_uv` joins Z_(k-1) in every step.

    Returns:
        [N, H, order + 1, F]. The backward pass reads it, so do not change it in place.

    Examples:
        >>> import torch
        >>> from fastdiff import Graph, ops
        >>> q, k, x = torch.randn(3, 2, 4), torch.randn(3, 2, 4), torch.randn(3, 8)
        >>> graph = Graph(torch.tensor([[0, 1], [1, 2]]))
        >>> ops.advective_series(q, k, x, graph, beta=0.5, order=4).shape
        torch.Size([3, 2, 5, 8])
    """
    op = "advective_series"
    check_attention(op, q, k, x, graph)
    check_norm(op, norm)
    beta, order = check_number(op, "beta", beta), check_count(op, "order", order, 0)
    if edge_attr is not None:
        check_edge_attr(op, edge_attr, x.shape[1], x, graph)
    form = Form("standard", "series", q.shape[1], order)
    inputs = Inputs(x, q.flatten(1), k.flatten(1), edge_attr=edge_attr)
    return adit(op, form, inputs, graph, beta, 0.0, norm).view(_shape(q, x, order))
