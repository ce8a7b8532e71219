"""Where a sparse matrix has entries, in the layout that the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cached
from fastdiff.graph._hubs import Hubs, plan_hubs
from fastdiff.graph._locality import Locality, NodeOrder


class Layout(NamedTuple):
    """CSR without values. Stored row i is row order[i], or row i when there is no order."""

    offsets: Tensor  # int64
    columns: Tensor  # int32
    order: Tensor | None  # int32; on the CPU only
    hubs: Hubs | None = None  # on CUDA only


class Sorted(NamedTuple):
    """A pattern's entries as a layout stores them."""

    layout: Layout
    positions: Tensor  # for each stored entry, its place in the pattern's list
    local: Layout | None = None  # the same entries, with each node named by its place in the order


def sort_entries(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> Sorted:
    """By row and then column, so that no sum depends on the order in which edges were listed."""
    if _native.on_cpu_kernels(rows):
        offsets = _native.empty(rows, [shape[0] + 1], torch.int64)
        ordered = _native.empty_like(columns)
        positions = _native.empty(rows, rows.shape, torch.int64)
        _native.extension.sort_entries(rows, columns, shape[1], offsets, ordered, positions)
    else:
        keys, positions = (rows.long() * shape[1] + columns).sort(stable=True)
        starts = torch.arange(shape[0] + 1, device=rows.device) * shape[1]
        offsets, ordered = torch.searchsorted(keys, starts), columns[positions]
    hubs = plan_hubs(offsets, len(ordered)) if _native.is_cuda(rows) else None
    return Sorted(Layout(offsets, ordered, None, hubs), positions)


def same_entries(a: Layout, b: Layout) -> bool:
    return a is b or (torch.equal(a.offsets, b.offsets) and torch.equal(a.columns, b.columns))


def entries_of_rows(starts: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where the entries of these stored rows are, row after row, and the rows' offsets in that."""
    first = starts.index_select(0, rows)
    lengths = starts[1:].index_select(0, rows) - first
    offsets = torch.cat([starts[:1], lengths.cumsum(0)])
    entries = (first - offsets[:-1]).repeat_interleave(lengths)
    return entries.add_(torch.arange(len(entries), device=entries.device)), offsets


def _reorder(entries: Sorted, order: NodeOrder) -> Sorted:
    moved, offsets = entries_of_rows(entries.layout.offsets, order.nodes)
    columns = entries.layout.columns.index_select(0, moved)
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
        """By row or by column, and in the node order once there is one."""
        if self.order is None:
            return self._by_column if transposed else self._by_row
        return self._ordered[transposed]

    def layout(self, transposed: bool = False) -> Layout:
        return self.entries(transposed).layout

    def layouts(self) -> list[Layout]:
        """The matrix's layout, and its transpose's unless that is the same."""
        return [self.layout()] if self.is_symmetric(None) else [self.layout(), self.layout(True)]

    @cached
    def _by_row(self) -> Sorted:
        return sort_entries(self.rows, self.columns, self.shape)

    @cached
    def _by_column(self) -> Sorted:
        """The transpose. A symmetric pattern shares one layout between both."""
        transpose = sort_entries(self.columns, self.rows, self.shape[::-1])
        if same_entries(self._by_row.layout, transpose.layout):
            return Sorted(self._by_row.layout, transpose.positions)
        return transpose

    def is_symmetric(self, values: Tensor | None) -> bool:
        """Whether the matrix with these values (default: ones) equals its transpose."""
        ours, theirs = (self._by_row, self._by_column) if self.order is None else self._ordered
        if not same_entries(ours.layout, theirs.layout):
            return False
        return values is None or torch.equal(
            values.index_select(0, ours.positions), values.index_select(0, theirs.positions)
        )

    def count_work(self, columns: int) -> None:
        """Notes a product of this many columns, which may make the node order worth finding."""
        if self.locality and self.locality.is_due(columns):
            self.reorder()

    def reorder(self) -> None:
        if self.locality and self.locality.is_pending:
            self.locality.find(*((layout.offsets, layout.columns) for layout in self.layouts()))

    @cached
    def _ordered(self) -> tuple[Sorted, Sorted]:
        """The layouts by row and by column in the node order, which replace the others."""
        assert self.order is not None
        by_row, by_column = self._by_row, self._by_column
        ordered = _reorder(by_row, self.order)
        if by_column.layout is by_row.layout:
            moved = entries_of_rows(by_row.layout.offsets, self.order.nodes)[0]
            transpose = ordered._replace(positions=by_column.positions.index_select(0, moved))
        else:
            transpose = _reorder(by_column, self.order)
        for name in ("_by_row", "_by_column"):
            vars(self).pop(name, None)
        return ordered, transpose
