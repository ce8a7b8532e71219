"""The ADiT-Series layer as one op, from x and the weights to the output.

    out = bias + sum_h sum_k Z_hk W_hk,   Z_h0 = x,   Z_hk = (C_h + beta A) Z_h(k-1)

It stores no query, key or concatenation. Terms that all heads share are computed once, and the
last order K is never formed: W_hK folds into the attention's summary, and one sparse product of
sum_h Z_h(K-1) W_hK serves all heads. So only the orders 1 to K - 1 are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.graph._operator import Operator
from fastdiff.graph._segments import Segments
from fastdiff.ops._advective_series import series
from fastdiff.ops._attention import prefers_blocks
from fastdiff.ops._attention.low_rank import LowRankAttention
from fastdiff.ops._batching import in_batch_order
from fastdiff.ops._checks import check_nodes
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._kernels.low_rank import Factor, expand, summarize, with_ones
from fastdiff.ops._kernels.spmm import SparseTerm, product
from fastdiff.ops._library import like_x, registered
from fastdiff.ops._linear import linear
from fastdiff.ops.reference.advective_series import advective_series
from fastdiff.ops.reference.spmm import product_with


@registered("adit_series_layer", like_x)
def series_layer(
    x: Tensor,
    to_query: Tensor,
    to_key: Tensor,
    to_out: Tensor,
    bias: Tensor,
    graph: Graph,
    beta: float,
    norm: str | None,
) -> Tensor:
    """The layer of checked arguments, which `SeriesLayer` describes."""
    check_nodes("ADiTConv", x, graph)
    if not suits_fusion(graph, x.shape[1]):  # which a traced caller cannot know
        q, k = (_project(x, p.to(x.dtype)) for p in (to_query, to_key))
        z = series(q, k, x, None, graph, beta, to_out.shape[1] - 1, norm)
        return linear(z.flatten(1), to_out.flatten(0, 2).T.to(x.dtype), bias.to(x.dtype))

    def compute(graph: Graph, x: Tensor) -> Tensor:
        layer = SeriesLayer(graph._operator(norm, False, x.dtype), graph._segments, beta)
        return layer(x, to_query, to_key, to_out, bias)

    return in_batch_order(compute, graph, x)


def suits_fusion(graph: Graph, channels: int) -> bool:
    segments = (graph if graph._grouped is None else graph._grouped.graph)._segments
    return not graph._live_weights and not prefers_blocks(segments, channels)


def _project(x: Tensor, projections: Tensor) -> Tensor:
    return torch.einsum("ni,hio->nho", x, projections[:, :-1]) + projections[:, -1]


def _times(z: Tensor, weight: Tensor, onto: Tensor | None = None) -> Tensor:
    return expand(Factor(z), weight[None], out=onto, accumulate=onto is not None)


@dataclass(frozen=True)
class SeriesLayer(Op):
    """Inputs: x [N, d]; to_query and to_key [H, d + 1, d], bias last; to_out [H, K + 1, d, d];
    bias [d]. The order K is at least 1, and the adjacency is constant."""

    adjacency: Operator
    segments: Segments
    beta: float
    name = "adit_series_layer"

    def reference(
        self, x: Tensor, to_query: Tensor, to_key: Tensor, to_out: Tensor, bias: Tensor
    ) -> Tensor:
        q, k = _project(x, to_query), _project(x, to_key)
        adjacency, order = product_with(self.adjacency), to_out.shape[1] - 1
        terms = advective_series(q, k, x, None, adjacency, self.beta, order, self.segments.sizes)
        return torch.addmm(bias, terms.flatten(1), to_out.flatten(0, 2))

    def forward(
        self,
        needs: Sequence[bool],
        x: Tensor,
        to_query: Tensor,
        to_key: Tensor,
        to_out: Tensor,
        bias: Tensor,
    ) -> tuple[Tensor, Any]:
        order = to_out.shape[1] - 1
        shared = to_out.sum(0)
        out = expand(with_ones(x), torch.cat([shared[0], bias[None]])[None])
        carried = _times(x, shared[1]) if order == 1 else None
        advected = product(self.adjacency, x, self.beta) if order > 1 else None
        heads = []
        for h, weights in enumerate(to_out):
            attention = LowRankAttention.of(x, x, self.segments, (to_query[h], to_key[h]))
            terms, summaries = [x], []
            for step in range(1, order):
                term = None
                if step > 1 or advected is None:
                    z, term = (
                        _native.empty_like(x),
                        SparseTerm(self.adjacency, terms[-1], self.beta),
                    )
                else:
                    z = advected if h == len(to_out) - 1 else _native.empty_like(x).copy_(advected)
                summaries.append(attention.apply(terms[-1], z, accumulate=True, onto=term))
                _times(z, weights[step], onto=out)
                terms.append(z)
            if order > 1:
                carried = _times(terms[-1], weights[-1], onto=carried)
            assert carried is not None
            last = h == len(to_out) - 1
            term = SparseTerm(self.adjacency, carried, self.beta, plus=out) if last else None
            summaries.append(attention.apply(terms[-1], out, True, weights[-1], term))
            if any(needs):
                heads.append((attention, terms, summaries))
        return out, heads

    def backward(
        self,
        needs: Sequence[bool],
        grad: Tensor,
        saved: Any,
        x: Tensor,
        to_query: Tensor,
        to_key: Tensor,
        to_out: Tensor,
        bias: Tensor,
    ) -> Gradients:
        """The adjoint of Z_k is a_k = grad W_k^T + (C + beta A)^T a_(k+1)."""
        order = to_out.shape[1] - 1
        shared = to_out.sum(0)
        grad_out = torch.zeros_like(to_out)
        first = summarize(with_ones(x), grad)[0]
        grad_out[:, 0], grad_bias = first[:-1], first[-1]
        grad_x = _times(grad, shared[0].T)
        grad_carried = product(self.adjacency, grad, self.beta, transposed=True)
        if order == 1:
            grad_out[:, 1] = summarize(Factor(x), grad_carried)
            _times(grad_carried, shared[1].T, onto=grad_x)
        grad_advected = None
        projections = []
        for h, (attention, terms, summaries) in enumerate(saved):
            weights, gradient = to_out[h], attention.gradient(grad_x, grad_x)
            adjoint = grad_x
            if order > 1:
                grad_out[h, -1] = summarize(Factor(terms[-1]), grad_carried)[0]
                adjoint = _times(grad_carried, weights[-1].T)
            grad_out[h, -1] += gradient.add(grad, terms[-1], summaries[-1], adjoint, weights[-1])
            for step in reversed(range(1, order)):
                grad_out[h, step] = summarize(Factor(terms[step]), grad)[0]
                _times(grad, weights[step].T, onto=adjoint)
                if step > 1:
                    earlier = _native.empty_like(x)
                    term = SparseTerm(self.adjacency, adjoint, self.beta, transposed=True)
                else:
                    earlier, term = grad_x, None
                    grad_advected = (
                        adjoint if grad_advected is None else grad_advected.add_(adjoint)
                    )
                gradient.add(adjoint, terms[step - 1], summaries[step - 1], earlier, onto=term)
                adjoint = earlier
            projections.append(gradient.finish())
        if grad_advected is not None:
            product(
                self.adjacency, grad_advected, self.beta, transposed=True, plus=grad_x, out=grad_x
            )
        grad_query, grad_key = map(torch.stack, zip(*projections, strict=True))
        return grad_x, grad_query, grad_key, grad_out, grad_bias
