"""Attention as C = Q' T K'^T, which acts on z through the small summary K'^T z of each graph.

With r the inverse lengths and w the inverse denominators, the factors are

    from q and k:                 Q' = w [r q, 1]      K' = [r k, 1]      T = I
    from x, with q = [x, 1] Pq:   Q' = w [r x, r, 1]   K' = [r x, r, 1]   T = diag(Pq Pk^T, 1)

The second form never stores q or k, and their gradients go straight to x and the projections.

On a split graph, rows need the `total` of a summary. A weight's gradient is taken before that, so
it stays this process's share, as every other weight's does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.graph._segments import Segments
from fastdiff.ops._kernels.low_rank import Factor, expand, pullback, row_dots, row_norms, summarize
from fastdiff.ops._kernels.row_scales import (
    Dots,
    RowGradient,
    RowScales,
    row_scales,
    row_scales_backward,
)
from fastdiff.ops._kernels.small_product import small_product
from fastdiff.ops._kernels.spmm import SparseTerm


def with_unit_corner(matrices: Tensor) -> Tensor:
    """diag(matrix, 1) for each of [H, m, n]."""
    padded = functional.pad(matrices, (0, 1, 0, 1))
    padded[:, -1, -1].fill_(1)
    return padded


class Projections(NamedTuple):
    query: Tensor  # Pq
    key: Tensor  # Pk
    mixing: Tensor  # T


def _dots(base: Tensor, vectors: Tensor, segments: Segments) -> Dots:
    """base . vector, or [base, 1] . vector in the second form. The vectors are [G, D, 1]."""
    width = base.shape[1]
    shifts = vectors[:, width, 0].contiguous() if vectors.shape[1] > width + 1 else None
    return Dots(row_dots(base, vectors[:, :width, 0], segments.ptr), shifts)


def _column_sums(factor: Factor, segments: Segments) -> Tensor:
    return summarize(factor, factor.base.new_ones((factor.base.shape[0], 1)), segments.ptr)


def _times(matrix: Tensor | None, summary: Tensor) -> Tensor:
    return summary if matrix is None else small_product(matrix, summary)


class LowRankAttention(NamedTuple):
    segments: Segments
    queries: RowScales
    keys: RowScales
    projections: Projections | None
    key_sums: Tensor  # K'^T 1
    mixed_sums: Tensor  # T K'^T 1

    @classmethod
    def of(
        cls, q: Tensor, k: Tensor, segments: Segments, projections: Projections | None = None
    ) -> "LowRankAttention":
        to_query, to_key, mixing = projections or (None, None, None)
        extras = 1 if projections is None else 2
        keys = row_scales(k, row_norms(k, to_key), None, segments, extras)
        key_sums = segments.total(_column_sums(keys.factor, segments))
        mixed_sums = _times(mixing, key_sums)
        dots = _dots(q, mixed_sums, segments)
        queries = row_scales(q, row_norms(q, to_query), dots, segments, extras)
        return cls(segments, queries, keys, projections, key_sums, mixed_sums)

    @classmethod
    def of_heads(
        cls, x: Tensor, to_query: Tensor, to_key: Tensor, segments: Segments
    ) -> Iterator["LowRankAttention"]:
        """The second form, for each of the projections [H, d + 1, d]."""
        mixing = with_unit_corner(small_product(to_query, to_key.mT))
        for head in zip(to_query, to_key, mixing, strict=True):
            yield cls.of(x, x, segments, Projections(*head))

    @property
    def query(self) -> Factor:
        """Q'"""
        return self.queries.factor

    @property
    def key(self) -> Factor:
        """K'"""
        return self.keys.factor

    @property
    def weights(self) -> Tensor:
        """w, as [N, 1]"""
        assert self.query.extra is not None
        return self.query.extra[:, -1:]

    @property
    def mixing(self) -> Tensor | None:
        return None if self.projections is None else self.projections.mixing

    def summary(self, z: Tensor) -> Tensor:
        """K'^T z"""
        return self.segments.total(summarize(self.key, z, self.segments.ptr))

    def queried(self, z: Tensor) -> Tensor:
        """Q'^T z"""
        return self.segments.total(summarize(self.query, z, self.segments.ptr))

    def mixed(self, summary: Tensor) -> Tensor:
        """T summary"""
        return _times(self.mixing, summary)

    def mean(self, sums: Tensor) -> Tensor:
        """z's mean in each graph, given its sums [G, F], which are the last row of K'^T z.

        C's rows sum to one, so the mean would only cancel in C's gradient, and take digits along.
        """
        return (sums / self.segments.node_counts[:, None]).to(self.key_sums.dtype)

    def spread(
        self,
        summary: Tensor,
        out: Tensor | None = None,
        accumulate: bool = False,
        onto: SparseTerm | None = None,
    ) -> Tensor:
        """Puts Q' T summary into `out` as `expand` does."""
        mixed, ptr = self.mixed(summary), self.segments.ptr
        return expand(self.query, mixed, ptr, out=out, accumulate=accumulate, onto=onto)

    def apply(
        self, z: Tensor, out: Tensor, accumulate: bool = False, onto: SparseTerm | None = None
    ) -> Tensor:
        """Puts C z into `out`. Returns the summary for `add`."""
        summary = self.summary(z)
        self.spread(summary, out, accumulate, onto)
        return summary

    def gradient(self, grad_q: Tensor, grad_k: Tensor) -> "LowRankGradient":
        """The gradients of the two bases are added to these, which may be one tensor."""
        return LowRankGradient(self, grad_q, grad_k)


class LowRankGradient:
    def __init__(self, attention: LowRankAttention, grad_q: Tensor, grad_k: Tensor) -> None:
        self._attention, self._ptr = attention, attention.segments.ptr
        norms, extras = attention.keys.norms, attention.key.width - grad_k.shape[1]
        self._query, self._key = (
            Factor(base, torch.zeros_like(norms), norms.new_zeros((*norms.shape, extras)))
            for base in (grad_q, grad_k)
        )
        self._mixing = None if attention.mixing is None else torch.zeros_like(attention.mixing)
        self._key_sums = torch.zeros_like(attention.key_sums)
        self._deferred: Tensor | None = None  # the keys' base is yet to get K'.extra times this

    def add_factored(self, left: Tensor, summary: Tensor, right: Tensor, small: Tensor) -> None:
        """Adds left right^T to the gradient of C, given T K'^T right and T^T Q'^T left."""
        pullback(self._attention.query, summary, left, self._ptr, self._query)
        pullback(self._attention.key, small, right, self._ptr, self._key)

    def add_solution(
        self, adjoint: Tensor, z: Tensor, sums: Tensor, small: Tensor, scratch: Tensor
    ) -> None:
        """`add_factored` where T = I, without z's mean, given z's sums."""
        attention = self._attention
        torch.sub(z, attention.segments.per_node(attention.mean(sums)), out=scratch)
        self.add_factored(adjoint, attention.summary(scratch), scratch, small)

    def add_mixing(self, queried: Tensor, summary: Tensor) -> None:
        """Adds to the gradient of T, given Q'^T left and K'^T right."""
        if self._mixing is None:
            return
        if summary.shape[0] == 1:
            small_product(queried[0], summary[0].T, onto=self._mixing)
        else:
            self._mixing += (queried @ summary.mT).sum(0)

    def add(
        self,
        grad: Tensor,
        z: Tensor,
        summary: Tensor,
        grad_z: Tensor,
        onto: SparseTerm | None = None,
    ) -> None:
        """Goes back through `apply`."""
        self.through_summary(self.through_spread(grad, summary), z, grad_z, onto)

    def through_spread(self, grad: Tensor, summary: Tensor) -> Tensor:
        """Returns this process's share of the summary's gradient."""
        attention = self._attention
        mean = attention.mean(summary[:, -1])[:, None]
        summary = torch.addcmul(summary, attention.key_sums, mean, value=-1)
        pullback(attention.query, attention.mixed(summary), grad, self._ptr, self._query)
        share = self._unmix(summarize(attention.query, grad, self._ptr), summary)
        self._key_sums -= (share * mean).sum(2, keepdim=True)  # as `through_summary` takes z whole
        return share

    def through_summary(
        self, share: Tensor, z: Tensor, grad_z: Tensor, onto: SparseTerm | None = None
    ) -> None:
        """The gradient of z is added to `grad_z`, or to `onto` and written there."""
        attention = self._attention
        small = attention.segments.total(share)
        is_keys = attention.projections is not None and z.is_set_to(attention.key.base)
        if is_keys and grad_z is self._key.base and onto is None:
            self._add_quadratic(small)
        else:
            pullback(attention.key, small, z, self._ptr, self._key)
            expand(attention.key, small, self._ptr, out=grad_z, accumulate=True, onto=onto)

    def _add_quadratic(self, small: Tensor) -> None:
        """Where x is both the keys' base and the values, its two gradients r x S^T and r x S are
        one product with S + S^T. That gives r twice its gradient x S x^T."""
        key, grad = self._attention.key, self._key
        assert grad.scale is not None and self._deferred is None
        square, self._deferred = small.tensor_split([key.base.shape[1]], 1)
        both, twice = (
            torch.cat([square + square.mT, self._deferred], 1),
            torch.zeros_like(grad.scale),
        )
        pullback(key, both, key.base, self._ptr, grad._replace(scale=twice))
        grad.scale.add_(twice, alpha=0.5)

    def _unmix(self, grad: Tensor, summary: Tensor) -> Tensor:
        """Goes back through T summary."""
        self.add_mixing(grad, summary)
        mixing = self._attention.mixing
        return grad if mixing is None else small_product(mixing.T, grad)

    def finish(self) -> tuple[Tensor, Tensor] | None:
        """Goes back through w and r. Returns the gradients of the projections, if there are any."""
        segments, queries, keys, projections, key_sums, mixed_sums = self._attention
        q, k, width = queries.factor.base, keys.factor.base, keys.factor.base.shape[1]

        # w = 1 / (n + r q . T K'^T 1) scales all of Q', and so the sum of the keys has a gradient.
        of_queries = row_scales_backward(queries, self._query, segments, 2)
        extra = None if projections is None else of_queries.along[:, None]
        grad_mixed = _column_sums(Factor(q, of_queries.along, extra), segments)
        self._key_sums += self._unmix(functional.pad(grad_mixed, (0, 0, 0, 1)), key_sums)
        grad_sums = segments.total(self._key_sums)
        keys, vectors = keys._replace(dots=_dots(k, grad_sums, segments)), grad_sums[:, :width].mT
        if self._deferred is not None:  # for the extra columns r and 1, where r is also `along`
            vectors = torch.cat([vectors + self._deferred[:, :1], self._deferred[:, 1:]], 1)
        of_keys = row_scales_backward(keys, self._key, segments, 1 + vectors.shape[1])

        query_side = q, of_queries, mixed_sums[:, :width].mT, self._query.base
        key_side = k, of_keys, vectors, self._key.base
        if projections is None or self._mixing is None:
            self._finish_plain(*query_side)
            self._finish_plain(*key_side)
            return None
        to_query, to_key, grad_mixing = projections.query, projections.key, self._mixing[:-1, :-1]
        return (
            small_product(grad_mixing, to_key, self._finish_projected(to_query, *query_side)),
            small_product(grad_mixing.T, to_query, self._finish_projected(to_key, *key_side)),
        )

    def _finish_plain(self, base: Tensor, rows: RowGradient, vectors: Tensor, grad: Tensor) -> None:
        grad.addcmul_(base, rows.slope[:, None])
        thin = Factor(base[:, :0], None, rows.along[:, None])
        expand(thin, vectors, self._ptr, out=grad, accumulate=True)

    def _finish_projected(
        self, projection: Tensor, base: Tensor, rows: RowGradient, vectors: Tensor, grad: Tensor
    ) -> Tensor:
        """The projected row gets slope [x, 1] P. So x gets slope [x, 1] P P^T, and P gets G P,
        where G = [x, 1]^T slope [x, 1]."""
        slope, square = rows.slope, small_product(projection, projection[:-1].T)
        summary = torch.cat([square.expand(vectors.shape[0], -1, -1), vectors], 1)
        expand(Factor(base, slope, rows.thin), summary, self._ptr, out=grad, accumulate=True)
        gram = summarize(Factor(base, slope, slope[:, None]), base)[0]
        last_column = torch.cat([gram[-1], slope.sum(0, keepdim=True)])
        return small_product(torch.cat([gram, last_column[:, None]], 1), projection)
