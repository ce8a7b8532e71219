"""Attention along edges, in memory that grows with edges times heads, and not times channels.

Arrays with a row per edge are in the order of the pattern's list, and have a column per head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Operator, Pattern
from fastdiff.kernels.edge_attention import Scores, attend, softmax, softmax_backward
from fastdiff.ops._checks import check_rows, check_width
from fastdiff.ops._function import Gradients, Op, Saved, in_supported_type, without_autocast
from fastdiff.ops._linear import tall_linear
from fastdiff.ops._spmm import EdgeDots
from fastdiff.ops.reference import edge_attention as reference


def edge_softmax(pattern: Pattern, scores: Scores) -> Tensor:
    """The softmax of each row's scores: [E, H], in float32 or float64.

    A row whose priors are all 0 gets zeros.
    """
    dtype = _native.accumulator(scores.any_term.dtype)
    own, other, edge, prior = (t if t is None else t.to(dtype) for t in scores[:4])
    terms, edges = (own, other, edge), len(pattern.rows)
    for name, term, rows in zip(Scores._fields, terms, (*pattern.shape, edges), strict=False):
        if term is not None:
            check_rows("edge_softmax", name, term, rows)
            check_width("edge_softmax", name, term.shape[1], scores.any_term.shape[1])
    if prior is not None and prior.requires_grad:  # the kernels have no gradient for it
        return reference.edge_softmax(pattern, *terms, prior, scores.slope)
    given = tuple(term is not None for term in terms)
    op = _EdgeSoftmax(pattern, given, prior if prior is None else prior.contiguous(), scores.slope)
    return op(*(term for term in terms if term is not None))


def edge_attention(pattern: Pattern, weights: Tensor, values: Tensor) -> Tensor:
    """For each head, the weighted sum of the values that a row gathers.

    weights [E, H], values [columns, H C] -> [rows, H C]
    """
    check_rows("edge_attention", "weights", weights, len(pattern.rows))
    check_rows("edge_attention", "values", values, pattern.shape[1])
    if not weights.shape[1] or values.shape[1] % weights.shape[1]:
        raise ValueError(
            f"edge_attention: {weights.shape[1]} heads cannot share {values.shape[1]} columns"
        )
    return _EdgeAttention(pattern)(values, weights.to(_native.accumulator(values.dtype)))


def head_scores(z: Tensor, heads: int, *vectors: Tensor) -> tuple[Tensor, ...]:
    """For each vector of H C numbers, each head's dot product with it: z [N, H C] -> [N, H] each.

    They are one linear map, in the vectors' type even under autocast.
    """
    stacked = torch.stack([vector.reshape(1, heads, -1) for vector in vectors])
    diagonal = torch.eye(heads, dtype=stacked.dtype, device=z.device)[:, :, None]
    weight = (diagonal * stacked).view(len(vectors) * heads, z.shape[1])
    with without_autocast(z.device):
        return tall_linear(z.to(weight.dtype), weight).chunk(len(vectors), 1)


def edge_products(structure: Operator, left: Tensor, right: Tensor) -> Tensor:
    """left_u . right_v for each entry (u, v): [N, d] twice -> [E]"""
    if _native.has_kernels(left.device):
        return in_supported_type(lambda *ends: EdgeDots.apply(*ends, structure), left, right)
    pattern = structure.pattern
    return (left.index_select(0, pattern.rows) * right.index_select(0, pattern.columns)).sum(1)


@dataclass
class _EdgeSoftmax(Op):
    """Its inputs are those of the three terms that are `given`."""

    pattern: Pattern
    given: tuple[bool, ...]
    prior: Tensor | None
    slope: float
    name = "edge_softmax"

    def _scores(self, terms: Sequence[Tensor]) -> Scores:
        listed = iter(terms)
        own, other, edge = (next(listed) if is_given else None for is_given in self.given)
        return Scores(own, other, edge, self.prior, self.slope)

    def reference(self, *terms: Tensor) -> Tensor:
        return reference.edge_softmax(self.pattern, *self._scores(terms))

    def forward(self, needs: Sequence[bool], *terms: Tensor) -> tuple[Tensor, Saved]:
        weights = softmax(self.pattern, self._scores(terms))
        return weights, (weights,)

    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, *terms: Any) -> Gradients:
        found = softmax_backward(self.pattern, self._scores(terms), saved[0], grad)
        return [gradient for gradient, is_given in zip(found, self.given, strict=True) if is_given]


@dataclass
class _EdgeAttention(Op):
    pattern: Pattern
    name = "edge_attention"

    def reference(self, values: Tensor, weights: Tensor) -> Tensor:
        return reference.edge_attention(self.pattern, values, weights)

    def forward(
        self, needs: Sequence[bool], values: Tensor, weights: Tensor
    ) -> tuple[Tensor, Saved]:
        return attend(self.pattern, weights, values)[0], ()

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Saved, values: Tensor, weights: Tensor
    ) -> Gradients:
        return attend(self.pattern, weights, grad, True, values if needs[1] else None)
