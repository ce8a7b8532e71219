"""Global attention in linear time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.graph._segments import Segments
from fastdiff.ops._attention import attention_of
from fastdiff.ops._batching import in_batch_order
from fastdiff.ops._checks import check_attention
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._library import registered, x_per_head
from fastdiff.ops.reference import linear_attention as reference


@registered("linear_attention", x_per_head)
def linear_attention(q: Tensor, k: Tensor, x: Tensor, graph: Graph) -> Tensor:
    """C x for each head, with c_uv = (1 + q_u . k_v) / sum_w (1 + q_u . k_w).

    q and k are scaled to unit length first, and v and w run over the nodes of u's own graph in the
    batch; edges play no part. A zero query, or a vanishing denominator, attends uniformly.

    q, k: [N, H, d] and x: [N, F] -> [N, H, F]
    """
    check_attention("linear_attention", q, k, x, graph)
    return in_batch_order(lambda g, *rows: _LinearAttention(g._segments)(*rows), graph, q, k, x)


@dataclass(frozen=True)
class _LinearAttention(Op):
    segments: Segments
    name = "linear_attention"

    def reference(self, q: Tensor, k: Tensor, x: Tensor) -> Tensor:
        return reference.linear_attention(q, k, x, self.segments.sizes)

    def forward(self, needs: Sequence[bool], q: Tensor, k: Tensor, x: Tensor) -> tuple[Tensor, Any]:
        out = _native.empty(x, (*q.shape[:2], x.shape[1]))
        heads = [attention_of(q[:, h], k[:, h], self.segments) for h in range(q.shape[1])]
        return out, [(head, head.apply(x, out[:, h])) for h, head in enumerate(heads)]

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Any, q: Tensor, k: Tensor, x: Tensor
    ) -> Gradients:
        grad_q, grad_k, grad_x = map(_native.zeros_like, (q, k, x))
        for h, (attention, summary) in enumerate(saved):
            gradient = attention.gradient(grad_q[:, h], grad_k[:, h])
            gradient.add(grad[:, h], x, summary, grad_x)
            gradient.finish()
        return grad_q, grad_k, grad_x
