"""The Inverse layer, composed of kernels. It stores no query, key or solution.

It is `Woodbury` with attention's factors taken from x itself. With W = M^-1 Q' and Y = M^-1 x, a
head's solution is z = Y + W S, so the heads share Y's product with their output weights.

The small system is solved for the queries and keys that the factors stand for, Q' Pq and K' Pk with
P = diag(projection, 1). So its condition number does not depend on the scale of x.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._attention.low_rank import LowRankAttention, with_unit_corner
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.cuda import without_tf32
from fastdiff.ops._kernels.low_rank import Factor, expand, row_dots, summarize
from fastdiff.ops._kernels.runner import Runner
from fastdiff.ops._kernels.small_product import small_product
from fastdiff.ops._layer.base import Layer, affine, affine_gradients, sum_of_heads, times
from fastdiff.ops._solvers.system import System
from fastdiff.ops._solvers.woodbury import check_residual, invert_small, mixture, sparse_inverse

_WEIGHTS = slice(1, None, 2)  # among the heads' extra columns of Q', which are w r and w


class _Small(NamedTuple):
    """The small matrices, as [H, G, rows, columns] in float64."""

    coupling: Tensor  # K'^T W, over this process's rows
    inverse: Tensor  # Pq (I - Pk^T K'^T W Pq)^-1 Pk^T
    summary: Tensor  # S
    sums: Tensor  # 1^T z, the last row of K'^T z


class _Head(NamedTuple):
    attention: LowRankAttention
    solved: Factor  # W


def _solve_small(
    system: System, heads: list[_Head], y: Tensor, last: Tensor, to_query: Tensor, to_key: Tensor
) -> _Small:
    segments, width = system.segments, heads[0].solved.width
    parts = [
        summarize(attention.key, cast(Tensor, part), segments.ptr)
        for attention, solved in heads
        for part in (solved.base, solved.extra, y)
    ]
    own = torch.cat(parts, 2).unflatten(2, (len(heads), -1)).movedim(2, 0)
    own = own.to(torch.float64, memory_format=torch.contiguous_format)
    coupling, keyed = segments.total(own.clone()).split([width, y.shape[1]], 3)
    lifted = with_unit_corner(torch.cat([to_query, to_key])).double()
    to_query, to_key = lifted[:, None].chunk(2)
    projected = small_product(small_product(to_key.mT, coupling), to_query)
    projected = invert_small(system, projected, last)
    inverse = small_product(small_product(to_query, projected), to_key.mT)
    summary = small_product(inverse, keyed)
    sums = small_product(coupling[:, :, -1:], summary).add_(keyed[:, :, -1:])
    return _Small(own[..., :width], inverse, summary, sums)


def _check_residuals(
    system: System, heads: list[_Head], summary: Tensor, x: Tensor, y: Tensor
) -> None:
    segments, weights = system.segments, mixture(system, x)
    mixed = small_product(summary, weights[:1].T.double()).to(x.dtype)
    mixed_x, mixed_y = (row_dots(t, weights, segments.ptr)[:, None] for t in (x, y))
    z = mixed_y.repeat(1, len(heads))
    for head, vector, column in zip(heads, mixed, z.split(1, 1), strict=True):
        expand(head.solved, vector, segments.ptr, out=column, accumulate=True)
    check_residual(system, [head.attention for head in heads], mixed_x, z)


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
        attentions = list(LowRankAttention.of_heads(x, to_query, to_key, segments))
        extras = torch.cat([cast(Tensor, a.query.extra) for a in attentions], 1)
        system = self.system.with_attention(extras[:, _WEIGHTS])
        y, extras = solve(x), solve(extras)
        heads = [
            _Head(attention, Factor(solve(x, attention.query.scale), None, extra.contiguous()))
            for attention, extra in zip(attentions, extras.split(2, 1), strict=True)
        ]
        del solve  # and its scratch
        small = _solve_small(system, heads, y, extras[:, _WEIGHTS], to_query, to_key)
        _check_residuals(system, heads, small.summary, x, y)
        folded = small_product(small.summary, to_out.double()).to(x.dtype)
        out = affine(y, sum_of_heads(to_out[:, 0]), bias)
        for head, summary in zip(heads, folded, strict=True):
            expand(head.solved, summary, segments.ptr, out=out, accumulate=True)
        return out, (y, heads, small)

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
        y, heads, small = saved
        segments, solve = self.system.segments, self._solver(x, True)
        grad_out = torch.empty_like(to_out)
        grad_out[:, 0], grad_bias = affine_gradients(y, grad)
        seen = torch.stack([summarize(head.solved, grad, segments.ptr) for head in heads]).double()
        grad_out[:, 0] += small_product(small.summary.flatten(1, 2).mT, seen.flatten(1, 2))
        own = small_product(seen, to_out.double().mT)
        right = small_product(small.inverse.mT, segments.total(own.clone()))
        queried = small_product(small.coupling.mT, right).add_(own)  # Q'^T a = W^T (b + K' R)
        right, queried, summary = (t.to(x.dtype) for t in (right, queried, small.summary))

        grad_x, rows, projections = None, _native.empty_like(x), []
        for h, (attention, solved) in enumerate(heads):
            times(grad, to_out[h, 0].T, out=rows)
            expand(attention.key, right[h], segments.ptr, out=rows, accumulate=True)
            if grad_x is None:
                adjoint = solve(rows)
                grad_x = _native.empty_like(x).copy_(adjoint)
            else:
                grad_x += solve(rows, out=adjoint)
            mean = attention.mean(small.sums[h, :, 0])
            centered = torch.sub(y, segments.per_node(mean), out=rows)
            expand(solved, summary[h], segments.ptr, out=centered, accumulate=True)
            keyed = attention.summary(centered)  # K'^T z has already lost the digits
            gradient = attention.gradient(grad_x, grad_x)
            gradient.add_factored(adjoint, attention.mixed(keyed), centered, right[h])
            gradient.add_mixing(queried[h], keyed)
            projections.append(gradient.finish())
        grad_query, grad_key = map(torch.stack, zip(*projections, strict=True))
        return grad_x, grad_query, grad_key, grad_out, grad_bias
