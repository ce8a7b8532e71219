"""ADiT-Series: the powers of attention plus advection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.graph._operator import Operator
from fastdiff.graph._segments import Segments
from fastdiff.graph._validation import check_count
from fastdiff.ops._attention import attention_of
from fastdiff.ops._batching import gather_edges, in_batch_order
from fastdiff.ops._checks import check_attention, check_edge_attr, check_norm, check_number
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._kernels.spmm import SparseTerm, edge_dots, product
from fastdiff.ops._library import registered
from fastdiff.ops.reference import advective_series as reference
from fastdiff.ops.reference.spmm import product_with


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
    """Z_0 = x and Z_k = (C + beta A) Z_(k-1) for each head (ADiT-Series; Wu et al., ICML 2025).

    C is the attention of `linear_attention`, and A the adjacency of `spmm` without added loops.
    With `edge_attr` of shape [E, F], m_u = sum_v A_uv e_uv joins Z_(k-1) in every step.

    q, k: [N, H, d] and x: [N, F] -> [N, H, order + 1, F]
    """
    op = "advective_series"
    check_attention(op, q, k, x, graph)
    check_norm(op, norm)
    beta, order = check_number(op, "beta", beta), check_count(op, "order", order, 0)
    source = None
    if edge_attr is not None:
        check_edge_attr(op, edge_attr, x.shape[1], x, graph)
        source = gather_edges(edge_attr, graph, norm).to(x.dtype)
    return series(q, k, x, source, graph, beta, order, norm)


@registered("series_with_source", _shape)
def series(
    q: Tensor,
    k: Tensor,
    x: Tensor,
    source: Tensor | None,
    graph: Graph,
    beta: float,
    order: int,
    norm: str | None,
) -> Tensor:
    """`advective_series` of checked arguments, with the edge features gathered into `source`."""

    def compute(graph: Graph, *rows: Tensor | None) -> Tensor:
        adjacency = graph._operator(norm, False, x.dtype)
        return _Series(adjacency, graph._segments, beta, order)(*rows, adjacency.values)

    return in_batch_order(compute, graph, q, k, x, source)


def _plus(z: Tensor, source: Tensor | None) -> Tensor:
    return z if source is None else torch.add(z, source, out=_native.empty_like(z))


@dataclass(frozen=True)
class _Series(Op):
    adjacency: Operator
    segments: Segments
    beta: float
    order: int
    name = "advective_series"

    def reference(
        self, q: Tensor, k: Tensor, x: Tensor, source: Tensor | None, values: Tensor
    ) -> Tensor:
        adjacency = product_with(self.adjacency.with_values(values))
        return reference.advective_series(
            q, k, x, source, adjacency, self.beta, self.order, self.segments.sizes
        )

    def forward(
        self,
        needs: Sequence[bool],
        q: Tensor,
        k: Tensor,
        x: Tensor,
        source: Tensor | None,
        _: Tensor,
    ) -> tuple[Tensor, Any]:
        out = _native.empty(x, (*q.shape[:2], self.order + 1, x.shape[1]))
        out[:, :, 0] = x[:, None]
        if self.order:
            product(self.adjacency, _plus(x, source), self.beta, out=out[:, 0, 1])
            out[:, 1:, 1] = out[:, :1, 1]  # the first sparse product is the same for every head
        heads = []
        for h in range(q.shape[1]):
            attention, summaries = attention_of(q[:, h], k[:, h], self.segments), []
            for step in range(self.order):
                z, following = _plus(out[:, h, step], source), out[:, h, step + 1]
                advection = SparseTerm(self.adjacency, z, self.beta) if step else None
                summaries.append(attention.apply(z, following, accumulate=True, onto=advection))
            heads.append((attention, summaries))
        return out, (out, heads)

    def backward(
        self,
        needs: Sequence[bool],
        grad: Tensor,
        saved: Any,
        q: Tensor,
        k: Tensor,
        x: Tensor,
        source: Tensor | None,
        values: Tensor,
    ) -> Gradients:
        """From a_K = grad_K down: a_(k-1) = grad_(k-1) + (C + beta A)^T a_k, and the matrix
        C + beta A gets a_k (Z_(k-1) + source)^T."""
        out, heads = saved
        grad_q, grad_k, grad_x = map(_native.zeros_like, (q, k, x))
        grad_source = _native.zeros_like(x) if needs[3] else None
        grad_values = torch.zeros_like(values) if needs[4] else None
        buffers = [_native.empty_like(x) for _ in range(min(2, self.order))]
        for h, (attention, summaries) in enumerate(heads):
            gradient = attention.gradient(grad_q[:, h], grad_k[:, h])
            adjoint = grad[:, h, -1]
            for step in reversed(range(self.order)):
                z, own = _plus(out[:, h, step], source), grad[:, h, step]
                earlier = buffers[step % 2]
                advection = SparseTerm(self.adjacency, adjoint, self.beta, True, plus=own)
                gradient.add(adjoint, z, summaries[step], earlier, onto=advection)
                if grad_values is not None:
                    grad_values += edge_dots(self.adjacency, adjoint, z, self.beta)
                if grad_source is not None:
                    grad_source.add_(earlier).sub_(own)
                adjoint = earlier
            grad_x += adjoint
            gradient.finish()
        return grad_q, grad_k, grad_x, grad_source, grad_values
