"""Attention with c_uv = (1 + q_u . k_v) / sum_w (1 + q_u . k_w), within each graph."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.graph import Segments, Total
from fastdiff.ops.reference import NOISE_ULPS, TINY_NORM


def attends_uniformly(denominator: Tensor, size: Tensor | int) -> Tensor:
    """Whether the sum of a row's `size` terms 1 + cos is rounding noise, or its node is alone.

    A lone node's weight is 1 by any formula, but only this one is free of cancellation.
    """
    limits = torch.finfo(denominator.dtype)
    noise = size * (NOISE_ULPS * limits.eps)
    if isinstance(noise, Tensor) and isinstance(size, Tensor):
        return denominator <= noise.masked_fill_(size == 1, limits.max)
    return denominator <= (limits.max if size == 1 else noise)


def _total(share: Tensor, segments: Segments) -> Tensor:
    return Total.apply(segments, share) if segments.is_split else share


def _graphs(segments: Segments, *rows: Tensor) -> Iterator[tuple[Any, ...]]:
    """Each graph's size, and its rows of each tensor."""
    if segments.count == 1:
        return iter([(segments.num_nodes, *rows)])
    return zip(segments.sizes, *(t.split(segments.sizes) for t in rows), strict=True)


def _unit(rows: Tensor) -> Tensor:
    return functional.normalize(rows, dim=-1, eps=TINY_NORM)


def factors(q: Tensor, k: Tensor, segments: Segments) -> tuple[Tensor, Tensor]:
    """Q' and K' with C = Q' K'^T: [N, H, d] -> [N, H, d + 1] each."""
    k, queries = _unit(k), []
    for size, own_q, own_k in _graphs(segments, _unit(q), k):
        denominator = size + (own_q * _total(own_k.sum(0), segments)).sum(-1, keepdim=True)
        uniform = attends_uniformly(denominator, size)
        row = functional.pad(own_q.masked_fill(uniform, 0), (0, 1), value=1)
        queries.append(row / denominator.masked_fill(uniform, size))
    return torch.cat(queries), functional.pad(k, (0, 1), value=1)


def low_rank_product(left: Tensor, right: Tensor, z: Tensor, segments: Segments) -> Tensor:
    """left (right^T z) per graph and head: [N, H, D] twice and [N, H, F] -> [N, H, F]."""
    return torch.cat(
        [
            torch.einsum("nhd,hdf->nhf", a, _total(torch.einsum("nhd,nhf->hdf", b, c), segments))
            for _, a, b, c in _graphs(segments, left, right, z)
        ]
    )


def _mean(z: Tensor, size: int, segments: Segments) -> Tensor:
    return _total(z.sum(0), segments) / size


def attend(left: Tensor, right: Tensor, z: Tensor, segments: Segments) -> Tensor:
    """C z. C's rows sum to one, so z's mean would only cancel in C's gradient, and cost digits."""
    parts = _graphs(segments, z.detach())
    mean = torch.cat([_mean(own, size, segments).expand_as(own) for size, own in parts])
    # Any shift gives the same result. One with few bits does not round all rows the same way.
    mean = mean.bfloat16().to(z.dtype).nan_to_num(0, 0, 0)
    return mean + low_rank_product(left, right, z - mean, segments)


def summary(k: Tensor, z: Tensor, segments: Segments) -> Tensor:
    """All that C z takes from one graph's keys and values, as [H, d + 1, F + 1]: their covariance,
    with the mean key beside it and the mean value below."""
    k, size = _unit(k), segments.num_nodes
    mean_key, mean = _mean(k, size, segments), _mean(z, size, segments)
    covariance = _total(torch.einsum("nhd,nhf->hdf", k - mean_key, z - mean), segments) / size
    below = functional.pad(mean, (0, 1), value=1)[:, None]
    return torch.cat([torch.cat([covariance, mean_key[..., None]], 2), below], 1)


def recall(q: Tensor, summary: Tensor) -> Tensor:
    """What the queries get from the nodes of a `summary`."""
    both = torch.einsum("nhd,hdf->nhf", _unit(q), summary[:, :-1])
    sums = 1 + both[..., -1:]
    uniform = sums <= NOISE_ULPS * torch.finfo(q.dtype).eps
    deviation = both[..., :-1].masked_fill(uniform, 0) / sums.masked_fill(uniform, 1)
    return summary[:, -1, :-1] + deviation
