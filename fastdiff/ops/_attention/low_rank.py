"""Attention as C = Q' T K'^T, which acts on z through the small summary K'^T z of each graph.

With r the inverse lengths and w the inverse denominators, the factors are

    from q and k:                 Q' = w [r q, 1]      K' = [r k, 1]      T = I
    from x, with q = [x, 1] Pq:   Q' = w [r x, r, 1]   K' = [r x, r, 1]   T = diag(Pq Pk^T, 1)

The second form never stores q or k, and their gradients go straight to x and the projections.

On a split graph, rows need the `total` of a summary. A weight's gradient is taken before that, so
it stays this process's share, as every other weight's does.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff.graph._segments import Segments
from fastdiff.ops._attention.lengths import Lengths
from fastdiff.ops._kernels.low_rank import Factor, expand, pullback, row_dots, summarize
from fastdiff.ops._kernels.spmm import SparseTerm
from fastdiff.ops.reference.linear_attention import attends_uniformly


class Side(NamedTuple):
    """The queries or the keys: `base` itself, or [base, 1] projection."""

    base: Tensor
    projection: Tensor | None
    lengths: Lengths

    def factor(self, scale: Tensor, last: Tensor) -> Factor:
        columns = [last] if self.projection is None else [scale, last]
        return Factor(self.base, scale, torch.stack(columns, 1))

    def lift(self) -> Tensor:
        """diag(projection, 1), which takes this side's factor to that of the queries or keys."""
        assert self.projection is not None
        return torch.block_diag(self.projection, self.projection.new_ones(1))

    def dots(self, vectors: Tensor, segments: Segments) -> Tensor:
        """r [base, 1] . vector (or r base . vector), with one [D, 1] vector per graph."""
        width = self.base.shape[1]
        dots = row_dots(self.base, vectors[:, :width, 0], segments.ptr)
        if self.projection is not None:
            dots += segments.per_node(vectors[:, width, 0])
        return dots.mul_(self.lengths.inverse)


def _column_sums(factor: Factor, segments: Segments) -> Tensor:
    return summarize(factor, factor.base.new_ones((len(factor.base), 1)), segments.ptr)


def _times(matrix: Tensor | None, summary: Tensor) -> Tensor:
    return summary if matrix is None else matrix @ summary


class LowRankAttention(NamedTuple):
    segments: Segments
    queries: Side
    keys: Side
    query: Factor  # Q'
    key: Factor  # K'
    mixing: Tensor | None  # T
    key_sums: Tensor  # K'^T 1
    cosine_sums: Tensor
    uniform: Tensor
    weight: Tensor  # w
    query_scale: Tensor  # w r

    @classmethod
    def of(
        cls,
        q: Tensor,
        k: Tensor,
        segments: Segments,
        projections: tuple[Tensor, Tensor] | None = None,
    ) -> "LowRankAttention":
        to_query, to_key = projections or (None, None)
        queries = Side(q, to_query, Lengths.of(q, to_query))
        keys = Side(k, to_key, Lengths.of(k, to_key))
        mixing = None
        if to_query is not None and to_key is not None:
            mixing = torch.block_diag(to_query @ to_key.T, to_query.new_ones(1))
        key = keys.factor(keys.lengths.inverse, torch.ones_like(keys.lengths.inverse))
        key_sums = segments.total(_column_sums(key, segments))
        cosine_sums = queries.dots(_times(mixing, key_sums), segments)
        sizes = segments.per_node(segments.node_counts).to(cosine_sums.dtype)
        uniform = attends_uniformly(sizes + cosine_sums, sizes)
        weight = cosine_sums.masked_fill(uniform, 0).add_(sizes).reciprocal_()
        scale = (weight * queries.lengths.inverse).masked_fill_(uniform, 0)
        query = queries.factor(scale, weight)
        return cls(
            segments,
            queries,
            keys,
            query,
            key,
            mixing,
            key_sums,
            cosine_sums,
            uniform,
            weight,
            scale,
        )

    def summary(self, z: Tensor) -> Tensor:
        """K'^T z"""
        return self.segments.total(summarize(self.key, z, self.segments.ptr))

    def spread(
        self,
        summary: Tensor,
        out: Tensor | None = None,
        accumulate: bool = False,
        onto: SparseTerm | None = None,
    ) -> Tensor:
        """Puts Q' T summary into `out` as `expand` does."""
        mixed, ptr = _times(self.mixing, summary), self.segments.ptr
        return expand(self.query, mixed, ptr, out=out, accumulate=accumulate, onto=onto)

    def spread_column(self, summary: Tensor) -> Tensor:
        """Q' T summary for one column, as [N]."""
        mixed = _times(self.mixing, summary)
        attended = self.queries.dots(mixed, self.segments).masked_fill_(self.uniform, 0)
        return attended.add_(self.segments.per_node(mixed[:, -1, 0])).mul_(self.weight)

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
        weight, extras = attention.weight, attention.key.width - grad_k.shape[1]
        self._query, self._key = (
            Factor(base, torch.zeros_like(weight), weight.new_zeros((len(weight), extras)))
            for base in (grad_q, grad_k)
        )
        self._mixing = None if attention.mixing is None else torch.zeros_like(attention.mixing)
        self._deferred: Tensor | None = None  # the keys' base is yet to get K'.extra times this

    def add_factored(self, left: Tensor, summary: Tensor, right: Tensor, small: Tensor) -> None:
        """Adds left right^T to the gradient of C, given T K'^T right and T^T Q'^T left."""
        pullback(self._attention.query, summary, left, self._ptr, self._query)
        pullback(self._attention.key, small, right, self._ptr, self._key)

    def add_mixing(self, queried: Tensor, summary: Tensor) -> None:
        """Adds to the gradient of T, given Q'^T left and K'^T right."""
        if self._mixing is not None:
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
        pullback(attention.query, _times(attention.mixing, summary), grad, self._ptr, self._query)
        return self._unmix(summarize(attention.query, grad, self._ptr), summary)

    def through_summary(
        self, share: Tensor, z: Tensor, grad_z: Tensor, onto: SparseTerm | None = None
    ) -> None:
        """The gradient of z is added to `grad_z`, or to `onto` and written there."""
        attention = self._attention
        small = attention.segments.total(share)
        if z.is_set_to(attention.keys.base) and grad_z is self._key.base and onto is None:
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
        return grad if self._attention.mixing is None else self._attention.mixing.T @ grad

    def finish(self) -> tuple[Tensor, Tensor] | None:
        """Goes back through w and r. Returns the gradients of the projections, if there are any."""
        attention = self._attention
        segments, queries, keys = attention.segments, attention.queries, attention.keys
        weight = attention.weight

        # w = 1 / (n + cosine sum) scales all of Q', and the cosine sum is r q . K'^T 1.
        log_query = attention.query_scale * _scale_gradient(self._query, queries)
        assert self._query.extra is not None
        grad_sums = -weight * (log_query + weight * self._query.extra[:, -1])
        grad_sums.masked_fill_(attention.uniform, 0)
        log_query += grad_sums * attention.cosine_sums
        along_keys = grad_sums * queries.lengths.inverse
        grad_mixed = _column_sums(queries.factor(along_keys, torch.zeros_like(weight)), segments)
        grad_key_sums = segments.total(self._unmix(grad_mixed, attention.key_sums))
        log_key = keys.lengths.inverse * _scale_gradient(self._key, keys)
        log_key += keys.dots(grad_key_sums, segments)

        mixed_sums = _times(attention.mixing, attention.key_sums)
        width = keys.base.shape[1]
        along_queries = along_keys[:, None], mixed_sums[:, :width].mT
        to_query = self._finish_side(queries, log_query, *along_queries, self._query.base)
        along, vectors = keys.lengths.inverse[:, None], grad_key_sums[:, :width].mT
        if self._deferred is not None:
            assert attention.key.extra is not None
            along = torch.cat([along, attention.key.extra], 1)
            vectors = torch.cat([vectors, self._deferred], 1)
        to_key = self._finish_side(keys, log_key, along, vectors, self._key.base)
        if self._mixing is None:
            return None
        assert to_query is not None and to_key is not None
        assert queries.projection is not None and keys.projection is not None
        grad_mixing = self._mixing[:-1, :-1]
        return to_query + grad_mixing @ keys.projection, to_key + grad_mixing.T @ queries.projection

    def _finish_side(
        self, side: Side, grad_log: Tensor, along: Tensor, vectors: Tensor, grad_base: Tensor
    ) -> Tensor | None:
        """Adds the lengths' gradient, and `along` [N, e] times `vectors` [G, e, d]. Returns the
        former for a projection."""
        base, projection, slope = side.base, side.projection, side.lengths.slope(grad_log)
        if projection is None:
            grad_base.addcmul_(base, slope[:, None])
            thin = Factor(base[:, :0], None, along)
            expand(thin, vectors, self._ptr, out=grad_base, accumulate=True)
            return None
        # The projected row gets slope [x, 1] P, so x gets slope [x, 1] P P^T, and P gets G P, where
        # G = [x, 1]^T slope [x, 1].
        square = (projection @ projection[:-1].T).expand(len(vectors), -1, -1)
        summary = torch.cat([square, vectors], 1)
        factor = Factor(base, slope, torch.cat([slope[:, None], along], 1))
        expand(factor, summary, self._ptr, out=grad_base, accumulate=True)
        gram = summarize(Factor(base, slope, slope[:, None]), base)[0]
        last_column = torch.cat([gram[-1], slope.sum(0, keepdim=True)])
        return torch.cat([gram, last_column[:, None]], 1) @ projection


def _scale_gradient(grad: Factor, side: Side) -> Tensor:
    """A projected side's scale is also its first extra column."""
    assert grad.scale is not None and grad.extra is not None
    return grad.scale if side.projection is None else grad.scale + grad.extra[:, 0]
