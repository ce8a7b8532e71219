"""Where a sparse matrix has entries, in the layout that the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._hubs import Hubs, plan_hubs
from fastdiff.graph._locality import Locality, NodeOrder


class Layout(NamedTuple):
    """CSR without values. Stored row i is row order[i], or row i when there is no order."""

    offsets: Tensor  # int64
    columns: Tensor  # int32
    order: Tensor | None  # int32; on the CPU only
    hubs: Hubs | None = None  # on CUDA only


class Sorted(NamedTuple):
    layout: Layout
    positions: Tensor  # for each stored entry, its place in the pattern's list
    local: Layout | None = None  # the same entries, with each node named by its place in the order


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


def _reorder(entries: Sorted, order: NodeOrder) -> Sorted:
    starts, columns = entries.layout.offsets, entries.layout.columns
    lengths = starts.diff().index_select(0, order.nodes)
    offsets = torch.cat([starts[:1], lengths.cumsum(0)])
    shifts = starts.index_select(0, order.nodes) - offsets[:-1]
    moved = torch.arange(len(columns), device=columns.device)
    moved += shifts.repeat_interleave(lengths, output_size=len(columns))
    columns = columns.index_select(0, moved)
    local = Layout(offsets, order.places.index_select(0, columns), None)
    return Sorted(
        Layout(offsets, columns, order.nodes), entries.positions.index_select(0, moved), local
    )


class Pattern:
    """A list of (row, column) entries, as contiguous int32. Duplicates stay separate entries."""

    def __init__(
        self,
        rows: Tensor,
        columns: Tensor,
        shape: tuple[int, int],
        locality: Locality | None = None,
    ) -> None:
        self.rows, self.columns, self.shape = rows, columns, shape
        self.locality = locality

    @property
    def order(self) -> NodeOrder | None:
        return self.locality.order if self.locality else None

    def entries(self, transposed: bool = False) -> Sorted:
        """The best layout there is so far."""
        if self.order is None:
            return self._by_column if transposed else self._by_row
        return self._ordered_by_column if transposed else self._ordered_by_row

    @cached
    def _by_row(self) -> Sorted:
        return _sort(self.rows, self.columns, self.shape)

    @cached
    def _by_column(self) -> Sorted:
        """The transpose. A symmetric pattern shares one layout between both."""
        transpose = _sort(self.columns, self.rows, self.shape[::-1])
        ours, theirs = self._by_row.layout, transpose.layout
        if torch.equal(ours.offsets, theirs.offsets) and torch.equal(ours.columns, theirs.columns):
            return Sorted(ours, transpose.positions)
        return transpose

    def is_symmetric(self, values: Tensor | None) -> bool:
        """Whether the matrix with these values (default: ones) equals its transpose."""
        if self._by_row.layout is not self._by_column.layout:
            return False
        return values is None or torch.equal(
            values.index_select(0, self._by_row.positions),
            values.index_select(0, self._by_column.positions),
        )

    def count_work(self, columns: int) -> None:
        """Notes a product of this many columns, which may make the node order worth finding."""
        if self.locality and self.locality.is_due(columns):
            self.reorder()

    def neighbours(self) -> list[tuple[Tensor, Tensor]]:
        """Offsets and columns by row and, unless that is the same, by column."""
        layouts = [self._by_row.layout]
        if not self.is_symmetric(None):
            layouts.append(self._by_column.layout)
        return [(layout.offsets, layout.columns) for layout in layouts]

    def reorder(self) -> None:
        if self.locality:
            with cacheable():
                self.locality.find(*self.neighbours())

    @cached
    def _ordered_by_row(self) -> Sorted:
        assert self.order is not None
        return _reorder(self._by_row, self.order)

    @cached
    def _ordered_by_column(self) -> Sorted:
        assert self.order is not None
        return _reorder(self._by_column, self.order)
