"""Attention along edges."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.graph import Pattern, sum_by_index

_LARGEST_EXPONENT = 40


def edge_softmax(
    pattern: Pattern,
    own: Tensor | None,
    other: Tensor | None,
    edge: Tensor | None,
    prior: Tensor | None,
    slope: float,
) -> Tensor:
    """prior exp(s) over its sum in each row, where s = LeakyReLU(own_u + other_v + edge)."""
    rows, columns = pattern.rows.long(), pattern.columns.long()  # `index_add` is slow with int32
    terms = [
        t.index_select(0, ends) for t, ends in ((own, rows), (other, columns)) if t is not None
    ]
    terms += [] if edge is None else [edge]
    scores = functional.leaky_relu(sum(terms[1:], terms[0]), slope)
    prior = scores.new_ones(()) if prior is None else prior[:, None]
    # An edge whose prior is 0 must neither drown the others nor overflow.
    top = scores.new_full((pattern.shape[0], scores.shape[1]), torch.finfo(scores.dtype).min)
    counted = scores.detach().masked_fill(prior == 0, -torch.inf)
    top = top.scatter_reduce(0, rows[:, None].expand_as(scores), counted, "amax")
    shares = prior * (scores - top.index_select(0, rows)).clamp(max=_LARGEST_EXPONENT).exp()
    sums = sum_by_index(shares, rows, pattern.shape[0])
    return shares / sums.where(sums != 0, torch.inf).index_select(0, rows)


def edge_attention(pattern: Pattern, values: Tensor, weights: Tensor) -> Tensor:
    """out_u = sum_e weights_e values_v, where each head has its share of the columns."""
    heads = weights.shape[1]
    gathered = values.index_select(0, pattern.columns)
    messages = weights[:, :, None] * gathered.unflatten(1, (heads, values.shape[1] // heads))
    return sum_by_index(messages.flatten(1), pattern.rows.long(), pattern.shape[0]).to(values.dtype)
