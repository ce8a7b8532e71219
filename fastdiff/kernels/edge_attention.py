"""Attention along edges. Arrays with a row per edge are in the order of the pattern's list."""

from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Layout, Pattern


class Scores(NamedTuple):
    """The edge on which u gathers from v scores LeakyReLU(own_u + other_v + edge) for each head.

    An absent term is 0. The softmax weighs each edge by its `prior`, [E].
    """

    own: Tensor | None = None
    other: Tensor | None = None
    edge: Tensor | None = None
    prior: Tensor | None = None
    slope: float = 1.0

    @property
    def any_term(self) -> Tensor:
        return next(term for term in (self.own, self.other, self.edge) if term is not None)


class Edges(NamedTuple):
    layout: Layout
    positions: Tensor
    rows: Tensor
    columns: Tensor
    partials: Tensor | None


def _edges(pattern: Pattern, transposed: bool, like: Tensor, width: int) -> Edges:
    """With scratch for CUDA's partial sums over very long rows, `width` numbers each."""
    layout, positions, _ = pattern.entries(transposed)
    rows, columns = (pattern.rows, pattern.columns)[:: -1 if transposed else 1]
    partials = like.new_empty((len(layout.hubs.pieces), width)) if layout.hubs else None
    return Edges(layout, positions, rows, columns, partials)


def _totals(pattern: Pattern, weights: Tensor) -> Tensor | None:
    shape = pattern.shape[0], 2 * weights.shape[1]
    return weights.new_empty(shape) if _native.is_cuda(weights) else None


def softmax(pattern: Pattern, scores: Scores) -> Tensor:
    """Of each row's scores: [E, H]"""
    heads = scores.any_term.shape[1]
    weights = _native.empty(scores.any_term, (len(pattern.rows), heads))
    edges, totals = _edges(pattern, False, weights, 2 * heads), _totals(pattern, weights)
    _native.extension.edge_softmax(_native.target(weights), edges, scores, weights, totals)
    return weights


def softmax_backward(
    pattern: Pattern, scores: Scores, weights: Tensor, grad: Tensor
) -> tuple[Tensor | None, Tensor | None, Tensor]:
    """The gradients of the three terms."""
    own, other = (t if t is None else _native.empty_like(t) for t in (scores.own, scores.other))
    out = own, other, _native.empty_like(weights)
    by_row, by_column = (_edges(pattern, way, weights, weights.shape[1]) for way in (False, True))
    _native.extension.edge_softmax_backward(
        _native.target(grad), by_row, scores, weights, _totals(pattern, grad), by_column, grad, out
    )
    return out


def attend(
    pattern: Pattern,
    weights: Tensor,
    source: Tensor,
    transposed: bool = False,
    partner: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Each head's weighted sum of its columns of `source`, and each edge's partner_u . source_v."""
    width = source.shape[1]
    pattern.count_work(width)
    out = _native.empty(source, (pattern.shape[transposed], width))
    dots = None if partner is None else _native.empty_like(weights)
    edges = _edges(pattern, transposed, weights, width)
    _native.extension.edge_attention(
        _native.target(out), edges, weights, source, out, partner, dots
    )
    return out, dots
