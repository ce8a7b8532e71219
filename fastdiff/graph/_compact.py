"""A large graph without weights, in a third of the memory.

Its normalized entry (u, v) is a factor of u times a factor of v. So the values can be computed
where they are stored, and nothing has to lead from a stored entry back to its edge. An op that has
a value per edge still gets all of `Pattern`, which is then built beside these layouts.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._locality import Locality, NodeOrder
from fastdiff.graph._operator import Operator, Sparse, inverse_root
from fastdiff.graph._pattern import Layout, Pattern, entries_of_rows, same_entries, sort_entries

_MIN_EDGES = 1 << 17  # below this, the extra calls cost more than the memory is worth
_CHUNK = 1 << 18  # entries in one pass, so that temporaries stay in cache


def suits_compact(edges: float, edge_weight: Tensor | None, like: Tensor) -> bool:
    return edge_weight is None and edges >= _MIN_EDGES and _native.on_cpu_kernels(like)


def _chunks(offsets: Tensor) -> Iterator[tuple[slice, slice]]:
    """Runs of stored rows, each with its entries."""
    marks = torch.arange(0, int(offsets[-1]), _CHUNK, device="cpu")
    rows = sorted({0, *torch.searchsorted(offsets, marks).tolist(), len(offsets) - 1})
    for run, entries in zip(pairwise(rows), pairwise(offsets[rows].tolist()), strict=True):
        yield slice(*run), slice(*entries)


def _layout_of(rows: Tensor, columns: Tensor, size: int) -> Layout:
    """A list that is sorted already is not copied."""
    for start in range(0, len(rows), _CHUNK):
        part = slice(start, start + _CHUNK + 1)
        keys = columns[part].long().add_(rows[part], alpha=size)
        if (keys[1:] < keys[:-1]).any():
            return sort_entries(rows, columns, (size, size)).layout
    nodes = torch.arange(size + 1, dtype=torch.int32, device="cpu")
    return Layout(torch.searchsorted(rows, nodes), columns, None)


def _reordered(layout: Layout, order: NodeOrder) -> Layout:
    lengths = layout.offsets.diff().index_select(0, order.nodes)
    offsets = torch.cat([layout.offsets[:1], lengths.cumsum(0)])
    columns = _native.empty_like(layout.columns)
    for rows, entries in _chunks(offsets):
        moved = entries_of_rows(layout.offsets, order.nodes[rows])[0]
        torch.index_select(layout.columns, 0, moved, out=columns[entries])
    return Layout(offsets, columns, order.nodes)


def _with_loops(layout: Layout, lacking: Tensor) -> Layout:
    offsets, columns, size = layout.offsets, layout.columns, len(lacking)
    nodes = torch.arange(size, device="cpu") if layout.order is None else layout.order.long()
    lengths, lacking, places = offsets.diff(), lacking[nodes], torch.empty_like(nodes)
    for rows, entries in _chunks(offsets):
        firsts = torch.arange(rows.stop - rows.start, device="cpu") * size
        keys = firsts.repeat_interleave(lengths[rows]).add_(columns[entries])
        places[rows] = torch.searchsorted(keys, firsts + nodes[rows]) + entries.start
    arrays = (tensor.numpy() for tensor in (columns, places[lacking], nodes[lacking]))
    columns = torch.from_numpy(np.insert(*arrays))
    return Layout(offsets + torch.cat([offsets[:1], lacking.cumsum(0)]), columns, layout.order)


class CompactPattern(Pattern):
    """Keeps one layout per direction, in the node order if known, or one for both if equal."""

    def __init__(
        self, rows: Tensor, columns: Tensor, shape: tuple[int, int], locality: Locality
    ) -> None:
        super().__init__(rows, columns, shape, locality)
        self._layouts: dict[bool, Layout] = {}
        self._local: dict[bool, Layout] = {}

    def layout(self, transposed: bool = False) -> Layout:
        transposed = transposed and not self._symmetric
        layout, order = self._layouts.get(transposed), self.order
        if layout is None or (order is not None and layout.order is None):
            with cacheable():
                layout = self._layouts[transposed] = self._build(transposed, layout, order)
        return layout

    def local(self, transposed: bool, order: NodeOrder) -> Layout:
        """The ordered layout, with each node named by its place in the order."""
        transposed = transposed and not self._symmetric
        if transposed not in self._local:
            offsets, columns, *_ = self.layout(transposed)
            with cacheable():
                renamed = _native.empty_like(columns)
                torch.index_select(order.places, 0, columns, out=renamed)
            self._local[transposed] = Layout(offsets, renamed, None)
        return self._local[transposed]

    def is_symmetric(self, values: Tensor | None) -> bool:
        return self._symmetric if values is None else super().is_symmetric(values)

    def counts(self, transposed: bool) -> Tensor:
        """The number of entries in each row, or in each column."""
        return (self.columns if transposed else self.rows).bincount(minlength=self.shape[0])

    def restore(self, layouts: list[Layout]) -> None:
        """Adopts layouts that `layouts()` once returned for the same edges and order."""
        self._layouts = dict(zip((False, True), layouts, strict=False))
        self._symmetric = len(layouts) == 1

    def _build(self, transposed: bool, layout: Layout | None, order: NodeOrder | None) -> Layout:
        ends = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        layout = layout or _layout_of(*ends, self.shape[0])
        return layout if order is None else _reordered(layout, order)

    @cached
    def _symmetric(self) -> bool:
        ours = self.layout()
        theirs = self._build(True, None, None if ours.order is None else self.order)
        if same_entries(ours, theirs):
            return True
        self._layouts[True] = theirs
        return False


class CompactLooped(CompactPattern):
    """`plain` with a loop at each node in the mask `lacking`, which takes no second sort."""

    def __init__(self, plain: CompactPattern, lacking: Tensor) -> None:
        self._plain, self._lacking = plain, lacking
        self.shape, self.locality = plain.shape, plain.locality
        self._layouts, self._local = {}, {}

    @cached
    def rows(self) -> Tensor:
        return torch.cat([self._plain.rows, self._lacking.nonzero().flatten().int()])

    @cached
    def columns(self) -> Tensor:
        return torch.cat([self._plain.columns, self._lacking.nonzero().flatten().int()])

    def counts(self, transposed: bool) -> Tensor:
        return self._plain.counts(transposed) + self._lacking

    def reorder(self) -> None:
        self._plain.reorder()

    def _build(self, transposed: bool, layout: Layout | None, order: NodeOrder | None) -> Layout:
        return _with_loops(self._plain.layout(transposed), self._lacking)

    @cached
    def _symmetric(self) -> bool:
        return self._plain.is_symmetric(None)


class CompactOperator(Operator):
    """What `normalize` makes of weights of one, bit for bit. `degrees` is a float per node."""

    pattern: CompactPattern
    learned = False

    def __init__(self, pattern: CompactPattern, degrees: Tensor, norm: str | None) -> None:
        self.pattern, self.norm, self._stored = pattern, norm, {}
        degrees = degrees.where(degrees > 0, torch.inf)
        if norm is None:
            degrees = torch.ones_like(degrees)
        self._factors = inverse_root(degrees) if norm == "sym" else 1 / degrees

    @cached
    def values(self) -> Tensor:
        values = self._factors.index_select(0, self.pattern.rows)
        if self.norm == "sym":
            values *= self._factors.index_select(0, self.pattern.columns)
        return values

    @cached
    def real_spectrum(self) -> bool:
        return self.pattern.is_symmetric(None)

    def sparse(self, transposed: bool = False, local: bool = False) -> Sparse:
        transposed = transposed and not (self.norm != "row" and self.real_spectrum)
        order = self.pattern.order  # read first, since another thread may be finding the order
        layout, stored = self.pattern.layout(transposed), self._stored.get(transposed)
        if stored is None or stored.layout is not layout:
            stored = None  # freed before its successor is made
            self._stored.pop(transposed, None)
            with cacheable():
                stored = Sparse(layout, self._stored_values(layout, transposed))
            self._stored[transposed] = stored
        if local and order is not None:
            return Sparse(self.pattern.local(transposed, order), stored.values)
        return stored

    def _stored_values(self, layout: Layout, transposed: bool) -> Tensor:
        factors, lengths = self._factors, layout.offsets.diff()
        values = _native.empty(factors, layout.columns.shape)
        if transposed or self.norm == "sym":
            torch.index_select(factors, 0, layout.columns, out=values)
        else:
            values.fill_(1)
        if not transposed or self.norm == "sym":
            of_rows = factors if layout.order is None else factors.index_select(0, layout.order)
            for rows, entries in _chunks(layout.offsets):
                values[entries] *= of_rows[rows].repeat_interleave(lengths[rows])
        return values
