"""The largest entries in chosen rows of the attention matrix."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.ops._function import without_autocast
from fastdiff.ops.reference import TINY_NORM
from fastdiff.ops.reference.linear_attention import attends_uniformly

_ENTRIES_AT_ONCE = 1 << 24


def top_attention(
    q: Tensor, k: Tensor, batch: Tensor | None, nodes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Of queries [M, H, d] at `nodes` and all keys [N, H, d]: columns and values, [M, H, count]."""
    dtype = torch.promote_types(q.dtype, torch.float32)
    q, k = (functional.normalize(t.to(dtype), dim=-1, eps=TINY_NORM) for t in (q, k))
    batch = nodes.new_zeros(len(k)) if batch is None else batch
    rows = max(1, _ENTRIES_AT_ONCE // max(1, k.shape[0] * k.shape[1]))
    columns, values = [], []
    for own, graphs in zip(q.split(rows), batch[nodes].split(rows), strict=True):
        apart = (graphs[:, None] != batch)[:, None]
        with without_autocast(q.device):  # in 16 bits the strongest would tie
            terms = torch.einsum("mhd,nhd->mhn", own, k).add_(1).masked_fill_(apart, 0)
        sizes, sums = (~apart).sum(2, keepdim=True).to(dtype), terms.sum(2, keepdim=True)
        weights = torch.where(attends_uniformly(sums, sizes), 1 / sizes, terms / sums)
        weights = weights.masked_fill_(apart, -1)
        top = functional.pad(weights, (0, max(0, count - len(k))), value=-1).topk(count)
        columns.append(top.indices.masked_fill(top.values == -1, -1))
        values.append(top.values.clamp(min=0))
    return torch.cat(columns), torch.cat(values)
