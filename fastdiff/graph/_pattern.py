"""Where a sparse matrix has entries, in the layout that the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cached
from fastdiff.graph._hubs import Hubs, plan_hubs


class Layout(NamedTuple):
    """CSR without values. Stored row i is row order[i], or row i when there is no order."""

    offsets: Tensor  # int64
    columns: Tensor  # int32
    order: Tensor | None  # int32; on the CPU only
    hubs: Hubs | None = None  # on CUDA only


class Sorted(NamedTuple):
    layout: Layout
    positions: Tensor  # for each stored entry, its place in the pattern's list


def _sort(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> Sorted:
    """By row and then column, so that no sum depends on the order in which edges were listed."""
    on_cuda = _native.is_cuda(rows)
    if rows.is_cpu and _native.extension and not on_cuda:
        offsets = _native.empty(rows, [shape[0] + 1], torch.int64)
        ordered = _native.empty_like(columns)
        positions = _native.empty(rows, rows.shape, torch.int64)
        _native.extension.sort_entries(rows, columns, shape[1], offsets, ordered, positions)
    else:
        keys, positions = (rows.long() * shape[1] + columns).sort(stable=True)
        starts = torch.arange(shape[0] + 1, device=rows.device) * shape[1]
        offsets, ordered = torch.searchsorted(keys, starts), columns[positions]
    hubs = plan_hubs(offsets, len(ordered)) if on_cuda else None
    return Sorted(Layout(offsets, ordered, None, hubs), positions)


class Pattern:
    """A list of (row, column) entries, as contiguous int32. Duplicates stay separate entries."""

    def __init__(self, rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> None:
        self.rows, self.columns, self.shape = rows, columns, shape

    @cached
    def by_row(self) -> Sorted:
        return _sort(self.rows, self.columns, self.shape)

    @cached
    def by_column(self) -> Sorted:
        """The transpose. A symmetric pattern shares one layout between both."""
        transpose = _sort(self.columns, self.rows, self.shape[::-1])
        ours, theirs = self.by_row.layout, transpose.layout
        if torch.equal(ours.offsets, theirs.offsets) and torch.equal(ours.columns, theirs.columns):
            return Sorted(ours, transpose.positions)
        return transpose

    def is_symmetric(self, values: Tensor | None) -> bool:
        """Whether the matrix with these values (default: ones) equals its transpose."""
        if self.by_row.layout is not self.by_column.layout:
            return False
        return values is None or torch.equal(
            values.index_select(0, self.by_row.positions),
            values.index_select(0, self.by_column.positions),
        )

    def count_work(self, columns: int) -> None:
        pass

    def reorder(self) -> None:
        pass
