"""Attention with c_uv = (1 + q_u . k_v) / sum_w (1 + q_u . k_w), within each graph."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.ops.reference import TINY_NORM


def attends_uniformly(denominator: Tensor, size: Tensor | int) -> Tensor:
    """Whether the sum of a row's `size` terms 1 + cos is rounding noise, or its node is alone.

    A lone node's weight is 1 by any formula, but only this one is free of cancellation.
    """
    limits = torch.finfo(denominator.dtype)
    noise = size * (16 * limits.eps)  # as kNoiseRoundings in csrc/common/args.h
    if isinstance(noise, Tensor) and isinstance(size, Tensor):
        return denominator <= noise.masked_fill_(size == 1, limits.max)
    return denominator <= (limits.max if size == 1 else noise)


def factors(q: Tensor, k: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """Q' and K' with C = Q' K'^T: [N, H, d] -> [N, H, d + 1] each."""
    q, k = (functional.normalize(t, dim=-1, eps=TINY_NORM) for t in (q, k))
    queries = []
    for own_q, own_k in zip(q.split(sizes), k.split(sizes), strict=True):
        size = len(own_q)
        denominator = size + (own_q * own_k.sum(0)).sum(-1, keepdim=True)
        uniform = attends_uniformly(denominator, size)
        row = functional.pad(own_q.masked_fill(uniform, 0), (0, 1), value=1)
        queries.append(row / denominator.masked_fill(uniform, size))
    return torch.cat(queries), functional.pad(k, (0, 1), value=1)


def low_rank_product(left: Tensor, right: Tensor, z: Tensor, sizes: list[int]) -> Tensor:
    """left (right^T z) per graph and head: [N, H, D] twice and [N, H, F] -> [N, H, F]."""
    parts = zip(left.split(sizes), right.split(sizes), z.split(sizes), strict=True)
    return torch.cat(
        [torch.einsum("nhd,hdf->nhf", a, torch.einsum("nhd,nhf->hdf", b, c)) for a, b, c in parts]
    )


def attend(left: Tensor, right: Tensor, z: Tensor, sizes: list[int]) -> Tensor:
    """C z. C's rows sum to one, so z's mean would only cancel in C's gradient, and cost digits."""
    mean = torch.cat([own.mean(0).expand_as(own) for own in z.detach().split(sizes)])
    # Any shift is right. One of few bits keeps the rows from all rounding the same way.
    mean = mean.bfloat16().to(z.dtype).nan_to_num(0, 0, 0)
    return mean + low_rank_product(left, right, z - mean, sizes)


def per_head(x: Tensor, heads: int) -> Tensor:
    return x[:, None].expand(-1, heads, -1)


def linear_attention(q: Tensor, k: Tensor, x: Tensor, sizes: list[int]) -> Tensor:
    return attend(*factors(q, k, sizes), per_head(x, q.shape[1]), sizes)
