"""ADiT-Inverse: a linear solve with attention plus advection."""

from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops._checks import check_attention, check_edge_attr, check_norm, check_number
from fastdiff.ops._library import registered, x_per_head
from fastdiff.ops.adit import Form, Inputs, adit


@registered("advective_solve", x_per_head)
def advective_solve(
    q: Tensor,
    k: Tensor,
    x: Tensor,
    graph: Graph,
    beta: float,
    theta: float,
    norm: str | None = "row",
    *,
    edge_attr: Tensor | None = None,
) -> Tensor:
    """The linear system of ADiT-Inverse (Wu et al., ICML 2025), solved for each head.

        ((1 + theta) I - C - beta A)^-1 x

    C is the attention of `linear_attention`, and A the adjacency of `spmm` without added loops.
    Time and memory are linear in the graph's size while beta is well under 1 + theta.

    Args:
        q: Queries, [N, H, d].
        k: Keys, [N, H, d].
        x: Node features, [N, F].
        graph: A graph, or a batch of graphs, of N nodes.
        beta: The weight of advection, along the edges, against attention.
        theta: The shift. Keep it above beta.
        norm: "row", "sym" or None, as in `spmm`.
        edge_attr: Edge features e, [E, F]. `m_u = sum_v A_uv e_uv` is added to x.

    Returns:
        [N, H, F]. The backward pass reads it, so do not change it in place.

    Raises:
        torch.linalg.LinAlgError: The system is numerically singular, as it is for theta = beta
            and norm="row" when every node of a graph has a neighbour.

    Examples:
        >>> import torch
        >>> from fastdiff import Graph, ops
        >>> q, k, x = torch.randn(3, 2, 4), torch.randn(3, 2, 4), torch.randn(3, 8)
        >>> graph = Graph(torch.tensor([[0, 1], [1, 2]]))
        >>> ops.advective_solve(q, k, x, graph, beta=0.5, theta=1.0).shape
        torch.Size([3, 2, 8])
    """
    op = "advective_solve"
    check_attention(op, q, k, x, graph)
    check_norm(op, norm)
    beta, theta = check_number(op, "beta", beta), check_number(op, "theta", theta)
    if edge_attr is not None:
        check_edge_attr(op, edge_attr, x.shape[1], x, graph)
    form = Form("standard", "inverse", q.shape[1])
    inputs = Inputs(x, q.flatten(1), k.flatten(1), edge_attr=edge_attr)
    return adit(op, form, inputs, graph, beta, theta, norm).view(x_per_head(q, x))
