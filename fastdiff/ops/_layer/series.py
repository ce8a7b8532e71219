"""The Series layer, composed of kernels. It stores no query, key or concatenation.

With Z_0 = x, S_k = K'^T Z_(k-1) and Z_k = beta A Z_(k-1) + Q' T S_k, a head's output is

    sum_k Z_k W_k = x W_0 + Q' T (sum_k S_k W_k) + beta A (sum_k Z_(k-1) W_k)

So the last order is never formed, and the heads share x's two products and the last sparse one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._attention.low_rank import LowRankAttention
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.small_product import small_product
from fastdiff.ops._kernels.spmm import SparseTerm, product
from fastdiff.ops._layer.base import (
    Layer,
    affine,
    affine_gradients,
    sum_of_heads,
    times,
    weight_gradient,
)
from fastdiff.ops._layer.lengths import check_lengths


class SeriesLayer(Layer):
    def _advected(
        self, z: Tensor, transposed: bool = False, plus: Tensor | None = None
    ) -> SparseTerm:
        return SparseTerm(self.system.adjacency, z, self.system.beta, transposed, plus)

    def forward(
        self,
        needs: Sequence[bool],
        x: Tensor,
        to_query: Tensor,
        to_key: Tensor,
        to_out: Tensor,
        bias: Tensor,
    ) -> tuple[Tensor, Any]:
        system, order, shared = self.system, to_out.shape[1] - 1, sum_of_heads(to_out[:, :2])
        out, carried = affine(x, shared[0], bias), times(x, shared[1])
        first = product(system.adjacency, x, system.beta) if order > 1 else None
        heads = []
        attentions = LowRankAttention.of_heads(x, to_query, to_key, system.segments)
        for h, (attention, weights) in enumerate(zip(attentions, to_out, strict=True)):
            if not _native.is_cuda(x):  # where the answer would cost a wait for the device
                lengths = torch.stack([attention.queries.norms, attention.keys.norms])[None]
                check_lengths(system.segments, x, to_query[h, None], to_key[h, None], lengths)
            is_last = h == len(to_out) - 1
            terms, summaries = [x], [attention.summary(x)]
            for weight in weights[2:]:
                if len(terms) > 1 or first is None:
                    z, advected = _native.empty_like(x), self._advected(terms[-1])
                else:
                    z, advected = first if is_last else _native.empty_like(x).copy_(first), None
                attention.spread(summaries[-1], z, accumulate=True, onto=advected)
                times(z, weight, onto=carried)
                terms.append(z)
                summaries.append(attention.summary(z))
            folded = small_product(torch.cat(summaries, 2), weights[1:].flatten(0, 1))
            advected = self._advected(carried, plus=out) if is_last else None
            attention.spread(folded, out, accumulate=True, onto=advected)
            if any(needs):
                heads.append((attention, terms, summaries, folded))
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
        """With G = beta A^T grad, Z_k has the adjoint a_k = G W_(k+1)^T + K' dS_(k+1) +
        beta A^T a_(k+1), and S_k has dS_k = (Q' T)^T (grad W_k^T + a_k)."""
        system, order, shared = self.system, to_out.shape[1] - 1, sum_of_heads(to_out[:, :2])
        grad_carried = product(system.adjacency, grad, system.beta, transposed=True)
        grad_out = torch.empty_like(to_out)
        grad_out[:, 0], grad_bias = affine_gradients(x, grad)
        grad_out[:, 1] = weight_gradient(x, grad_carried)
        grad_x = times(grad_carried, shared[1].T, onto=times(grad, shared[0].T))
        grad_first, projections = None, []
        for h, (attention, terms, summaries, folded) in enumerate(saved):
            gradient = attention.gradient(grad_x, grad_x)
            grad_folded = gradient.through_spread(grad, folded)
            adjoint: Tensor | None = None
            for k in range(order, 0, -1):
                z, summary, weight = terms[k - 1], summaries[k - 1], to_out[h, k]
                grad_summary = small_product(grad_folded, weight.T)
                if adjoint is not None:
                    grad_summary += gradient.through_spread(adjoint, summary)
                if k == 1:
                    gradient.through_summary(grad_summary, x, grad_x)
                else:
                    grad_out[h, k] = weight_gradient(z, grad_carried)
                    earlier = times(grad_carried, weight.T)
                    advected = None if adjoint is None else self._advected(adjoint, True, earlier)
                    gradient.through_summary(grad_summary, z, earlier, onto=advected)
                    adjoint = earlier
                grad_out[h, k] += small_product(summary.flatten(0, 1).T, grad_folded.flatten(0, 1))
            projections.append(gradient.finish())
            if grad_first is None or adjoint is None:
                grad_first = adjoint
            else:
                grad_first += adjoint
        if grad_first is not None:
            self._advected(grad_first, True, plus=grad_x).write(grad_x)
        grad_query, grad_key = map(torch.stack, zip(*projections, strict=True))
        return grad_x, grad_query, grad_key, grad_out, grad_bias
