"""Global attention in linear time."""

from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops._checks import check_attention
from fastdiff.ops._library import registered, x_per_head
from fastdiff.ops.adit import Form, Inputs, adit


@registered("linear_attention", x_per_head)
def linear_attention(q: Tensor, k: Tensor, x: Tensor, graph: Graph) -> Tensor:
    """Global attention in linear time: C x for each head.

        c_uv = (1 + q_u . k_v) / sum_w (1 + q_u . k_w)

    q and k are scaled to unit length first. A zero query, or a row whose denominator vanishes,
    attends uniformly.

    Args:
        q: Queries, [N, H, d].
        k: Keys, [N, H, d].
        x: Node features, [N, F].
        graph: Its batch limits v and w to the nodes of u's own graph. Its edges play no part.

    Returns:
        [N, H, F].

    Examples:
        >>> import torch
        >>> from fastdiff import Graph, ops
        >>> q, k, x = torch.randn(3, 2, 4), torch.randn(3, 2, 4), torch.randn(3, 8)
        >>> graph = Graph(torch.tensor([[0, 1], [1, 2]]))
        >>> ops.linear_attention(q, k, x, graph).shape
        torch.Size([3, 2, 8])
    """
    check_attention("linear_attention", q, k, x, graph)
    form, inputs = Form("attention", "series", q.shape[1]), Inputs(x, q.flatten(1), k.flatten(1))
    return adit("linear_attention", form, inputs, graph, 0.0, 0.0, None).view(x_per_head(q, x))
