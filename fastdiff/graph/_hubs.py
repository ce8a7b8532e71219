"""The plan by which the CUDA kernels cut the longest rows of a sparse matrix into pieces."""

from typing import NamedTuple

import torch
from torch import Tensor

# A few lanes sum a row in about a microsecond per four entries, so a longer row would finish late.
_LONGEST_WHOLE = 128
# In a dense graph only rows far above the mean are cut, which keeps the pieces fewer than the rows.
_MEANS_PER_HUB = 4


class Hubs(NamedTuple):
    """Each piece runs from its start to that of the next, or to the end of its row."""

    rows: Tensor  # int32, ascending
    starts: Tensor  # int64
    longest_whole: int


def plan_hubs(offsets: Tensor, entries: int) -> Hubs | None:
    lengths = offsets.diff()
    longest_whole = max(_LONGEST_WHOLE, _MEANS_PER_HUB * entries // max(1, len(lengths)))
    hubs = (lengths > longest_whole).nonzero().flatten()
    if not len(hubs):
        return None
    # A piece is summed serially, and so are a row's pieces: a square root balances the two.
    sizes = lengths[hubs].sqrt().long().clamp_(min=longest_whole // 2)
    counts = (lengths[hubs] + sizes - 1) // sizes
    hub = torch.repeat_interleave(counts)
    place = torch.arange(len(hub), device=hub.device) - (counts.cumsum(0) - counts)[hub]
    return Hubs(hubs[hub].int(), offsets[hubs[hub]] + place * sizes[hub], longest_whole)
