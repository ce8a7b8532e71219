"""Load balancing on CUDA: a hub, which is a very long row, is summed in pieces."""

from typing import NamedTuple

import torch
from torch import Tensor

# A few lanes sum a row in about a microsecond per four entries, so a longer row would finish late.
_LONGEST_WHOLE = 128
# In a dense graph only rows far above the mean are cut, which keeps the pieces fewer than the rows.
_MEANS_PER_HUB = 4


class Hubs(NamedTuple):
    """Lists of tasks, as int32 [count, 4]: a 64-bit start, a length and a row."""

    pieces: Tensor  # runs of entries
    rows: Tensor  # the same, but a hub has its run of pieces, with the length negated


def pack_tasks(starts: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
    return torch.stack([starts, lengths & 0xFFFFFFFF | rows << 32], 1).view(torch.int32)


def unpack_tasks(tasks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return tasks.view(torch.int64)[:, 0].contiguous(), tasks[:, 2].long(), tasks[:, 3].long()


def plan_hubs(offsets: Tensor, entries: int) -> Hubs | None:
    lengths = offsets.diff()
    longest_whole = max(_LONGEST_WHOLE, _MEANS_PER_HUB * entries // max(1, len(lengths)))
    hubs = (lengths > longest_whole).nonzero().flatten()
    if not len(hubs):
        return None
    # A piece is summed serially, and so are a row's pieces: a square root balances the two.
    sizes = lengths[hubs].sqrt().long().clamp_(min=longest_whole // 2)
    counts = (lengths[hubs] + sizes - 1) // sizes
    hub, firsts = torch.repeat_interleave(counts), counts.cumsum(0) - counts
    row, size = hubs[hub], sizes[hub]
    starts = offsets[row] + (torch.arange(len(hub), device=hub.device) - firsts[hub]) * size
    pieces = pack_tasks(starts, size.minimum(offsets[row + 1] - starts), row)
    # A block lasts as long as its longest row, so rows of one length go together.
    order = lengths.argsort(descending=True, stable=True)
    starts, lengths = offsets[:-1].index_copy(0, hubs, firsts), lengths.index_copy(0, hubs, -counts)
    return Hubs(pieces, pack_tasks(starts[order], lengths[order], order))
