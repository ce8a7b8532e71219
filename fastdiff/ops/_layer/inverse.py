"""The Inverse layer on large graphs, which stores no query, key or solution.

It is `Woodbury` with attention's factors taken from x itself. With W = M^-1 Q' and Y = M^-1 x, a
head's solution is z = Y + W S, so the heads share Y's product with their output weights.

The small system is solved for the queries and keys that the factors stand for, Q' Pq and K' Pk with
P = diag(projection, 1). So its condition number does not depend on the scale of x.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._attention.low_rank import LowRankAttention
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.cuda import without_tf32
from fastdiff.ops._kernels.low_rank import Factor, expand, row_dots, summarize
from fastdiff.ops._kernels.runner import Runner
from fastdiff.ops._layer.base import Layer, affine, affine_gradients, times
from fastdiff.ops._solvers.woodbury import check_residual, invert_small, mixture, sparse_inverse


class _Head(NamedTuple):
    """The small matrices are float64, one per graph."""

    attention: LowRankAttention
    solved: Factor  # W
    coupling: Tensor  # K'^T W, over this process's rows
    inverse: Tensor  # Pq (I - Pk^T K'^T W Pq)^-1 Pk^T
    summary: Tensor  # S
    keyed: Tensor  # K'^T z


class InverseLayer(Layer):
    half = False

    def _solver(self, x: Tensor, transposed: bool) -> Runner:
        sweeps = sparse_inverse(self.system, x.dtype)
        assert sweeps is not None
        return Runner(self.system.adjacency, transposed, sweeps)

    @without_tf32()
    def forward(
        self,
        needs: Sequence[bool],
        x: Tensor,
        to_query: Tensor,
        to_key: Tensor,
        to_out: Tensor,
        bias: Tensor,
    ) -> tuple[Tensor, Any]:
        segments, solve = self.system.segments, self._solver(x, False)
        pairs = zip(to_query, to_key, strict=True)
        attentions = [LowRankAttention.of(x, x, segments, pair) for pair in pairs]
        y = solve(x)
        scales = [column for a in attentions for column in (a.query_scale, a.weight)]
        extras = solve(torch.stack(scales, 1)).split(2, 1)
        heads = [
            self._solve_head(
                attention, Factor(solve(x, attention.query_scale), None, extra.contiguous()), y
            )
            for attention, extra in zip(attentions, extras, strict=True)
        ]
        del solve  # and its scratch
        self._check_residuals(heads, x, y)
        out = affine(y, to_out[:, 0].sum(0), bias)
        for head, weight in zip(heads, to_out[:, 0].double(), strict=True):
            folded = (head.summary @ weight).to(x.dtype)
            expand(head.solved, folded, segments.ptr, out=out, accumulate=True)
        return out, (y, heads)

    def _solve_head(self, attention: LowRankAttention, solved: Factor, y: Tensor) -> _Head:
        segments, width = self.system.segments, solved.width
        assert solved.extra is not None
        parts = solved.base, *solved.extra.split(1, 1), y
        own = torch.cat([summarize(attention.key, part, segments.ptr) for part in parts], 2)
        coupling, keyed = segments.total(own.clone()).double().split([width, y.shape[1]], 2)
        to_query, to_key = (side.lift().double() for side in (attention.queries, attention.keys))
        small = invert_small(self.system, to_key.T @ coupling @ to_query, solved.extra[:, -1])
        inverse = to_query @ small @ to_key.T
        summary = inverse @ keyed
        keyed = keyed.baddbmm(coupling, summary)
        return _Head(attention, solved, own[:, :, :width].double(), inverse, summary, keyed)

    def _check_residuals(self, heads: list[_Head], x: Tensor, y: Tensor) -> None:
        segments, weights = self.system.segments, mixture(self.system, x)
        mixed_x, mixed_y = (row_dots(t, weights, segments.ptr) for t in (x, y))
        for head in heads:
            mixed = (head.summary @ weights[0].double()).to(x.dtype)
            z = row_dots(head.solved.base, mixed[:, :-2], segments.ptr).add_(mixed_y)
            assert head.solved.extra is not None
            z += row_dots(head.solved.extra, mixed[:, -2:], segments.ptr)
            check_residual(self.system, head.attention, mixed_x, z)

    @without_tf32()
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
        """With b = grad W_out^T: x gets a = M^-T (b + K' R), where R = inverse^T W^T b, and C gets
        a z^T."""
        y, heads = saved
        segments, solve = self.system.segments, self._solver(x, True)
        grad_out = torch.empty_like(to_out)
        grad_out[:, 0], grad_bias = affine_gradients(y, grad)
        grad_x, rows, projections = None, _native.empty_like(x), []
        for h, head in enumerate(heads):
            attention, weight = head.attention, to_out[h, 0]
            seen = summarize(head.solved, grad, segments.ptr).double()
            grad_out[h, 0] += head.summary.flatten(0, 1).T @ seen.flatten(0, 1)
            own = seen @ weight.T.double()
            small = head.inverse.mT @ segments.total(own.clone())
            queried = own.baddbmm_(head.coupling.mT, small)  # Q'^T a = W^T (b + K' R)
            small = small.to(x.dtype)
            times(grad, weight.T, out=rows)
            expand(attention.key, small, segments.ptr, out=rows, accumulate=True)
            if grad_x is None:
                adjoint = solve(rows)
                grad_x = _native.empty_like(x).copy_(adjoint)
            else:
                grad_x += solve(rows, out=adjoint)
            summary, keyed = self._centered(head, y, rows)
            gradient = attention.gradient(grad_x, grad_x)
            gradient.add_factored(adjoint, summary, rows, small)
            gradient.add_mixing(queried.to(x.dtype), keyed)
            projections.append(gradient.finish())
        grad_query, grad_key = map(torch.stack, zip(*projections, strict=True))
        return grad_x, grad_query, grad_key, grad_out, grad_bias

    def _centered(self, head: _Head, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Writes the solution minus its mean to z, and returns T K'^T z and K'^T z.

        C's rows sum to one, so the mean would only cancel in its gradient, and take digits along.
        """
        attention, segments = head.attention, self.system.segments
        assert attention.mixing is not None
        mean = (head.keyed[:, -1] / segments.node_counts[:, None]).to(y.dtype)
        keyed = head.keyed - attention.key_sums.double() * mean[:, None]
        torch.sub(y, segments.per_node(mean), out=z)
        expand(head.solved, head.summary.to(y.dtype), segments.ptr, out=z, accumulate=True)
        keyed = keyed.to(y.dtype)
        return attention.mixing @ keyed, keyed
