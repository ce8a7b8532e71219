"""Many graphs, validated and prepared once, and batches of them.

Nothing joins two graphs, so each of them owns one run of every sorted layout and of every
normalization. A batch copies those runs, whose sizes the host knows. It sorts and checks nothing,
and never waits for the device.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._graph import Graph
from fastdiff.graph._hubs import Hubs, pack_tasks, unpack_tasks
from fastdiff.graph._locality import Locality
from fastdiff.graph._operator import Operator
from fastdiff.graph._pattern import Layout, Pattern, Sorted
from fastdiff.graph._runs import Copy, Groups, Runs, copy_runs, take
from fastdiff.graph._segments import Segments
from fastdiff.graph._tensors import Tensors

T = TypeVar("T")


class Collection:
    """The graphs 0 to count - 1 of a batch. Within each, nodes and edges keep their order."""

    def __init__(self, graph: Graph, count: int) -> None:
        edge_index, _, weight, batch = graph._checked_tensors()
        assert batch is not None
        graph_of_edge = batch.index_select(0, edge_index[0])
        self.nodes, self.edges = Groups.of(batch, count), Groups.of(graph_of_edge, count)
        self._node_order, self._edge_order = _order(batch), _order(graph_of_edge)
        self._places = None if self._node_order is None else self._node_order.argsort()
        self._batch, self._count = self.by_node(batch), count
        if self._edge_order is not None:
            edge_index = edge_index[:, self._edge_order]
        weight = None if weight is None else self.by_edge(weight.detach())
        self._whole = whole = Graph.without_copy(
            self.renumbered(edge_index), len(batch), weight, flow=graph._flow
        )
        # The layout is plain: a compact one, or a node order, would mix the graphs' runs.
        whole._plain = Pattern(whole._plain.rows, whole._plain.columns, whole._plain.shape)
        self._derived: dict[object, Any] = {}

    def by_node(self, rows: Tensor) -> Tensor:
        """A row per node, graph by graph, as `take` needs them."""
        return (rows if self._node_order is None else rows[self._node_order]).contiguous()

    def by_edge(self, rows: Tensor) -> Tensor:
        return (rows if self._edge_order is None else rows[self._edge_order]).contiguous()

    def renumbered(self, nodes: Tensor) -> Tensor:
        """The rows at which `by_node` puts these nodes."""
        return nodes if self._places is None else self._places[nodes]

    def _once(self, key: object, derive: Callable[[], T]) -> T:
        if key not in self._derived:
            with cacheable():
                self._derived[key] = derive()
        return self._derived[key]

    def _groups(self, nodes: Tensor) -> Groups:
        return Groups.of(self._batch[nodes], self._count)

    def _maxima(self, per_node: Tensor) -> np.ndarray:
        maxima = per_node.new_zeros(self._count).scatter_reduce_(0, self._batch, per_node, "amax")
        return maxima.cpu().numpy()


def _order(graph_of_item: Tensor) -> Tensor | None:
    return None if (graph_of_item.diff() >= 0).all() else graph_of_item.argsort(stable=True)


class Selection(Graph):
    """Some graphs of a collection, in the order given. `nodes` and `edges` select their rows."""

    grouped = None

    def __init__(self, collection: Collection, graphs: np.ndarray) -> None:
        self._collection, self._graphs = collection, graphs
        self.nodes, self.edges = collection.nodes.runs(graphs), collection.edges.runs(graphs)
        self._whole, self._flow = collection._whole, collection._whole._flow
        every, _, weight, _ = self._whole.tensors
        sizes = collection.nodes.sizes[graphs]
        with cacheable():
            self.segments = Segments(sizes[sizes > 0].tolist() or [0], every.device)
            edge_index = every.new_empty((2, self.edges.total))
            copy_runs(*(Copy(every[i], edge_index[i], self.edges, self.nodes) for i in (0, 1)))
            weight = None if weight is None else take(weight, self.edges)
            nodes = every.new_empty((self.nodes.total, 0))
        self._store(Tensors(edge_index, nodes, weight, self.segments.graph_of_node))

    def adjacency(self, norm: str | None, self_loops: bool, dtype: torch.dtype) -> Operator:
        key = norm, bool(self_loops), _native.accumulator(dtype)
        if key not in self.operators:
            whole = self._whole.adjacency(*key)
            pattern = self._looped if self_loops else self._plain
            with cacheable():
                operator = Operator(pattern, pattern.listed(whole.values), norm)
            operator.real_spectrum = whole.real_spectrum
            if norm is None:
                radii = self._collection._once(
                    key, lambda: self._collection._maxima(whole.row_sums)
                )
                operator.radius = float(radii[self._graphs].max()) or 1.0
            self.operators[key] = operator
        return self.operators[key]

    @cached
    def _plain(self) -> "_SelectedPattern":
        pattern = _SelectedPattern(self, self._whole._plain, self.nodes)
        pattern.rows, pattern.columns = self._ends
        pattern.locality = Locality(self.num_nodes, pattern.rows)
        return pattern

    @cached
    def _looped(self) -> "_SelectedPattern":
        collection, whole = self._collection, self._whole._looped
        added = whole.rows[self._whole.num_edges :]
        loops = collection._once("loops", lambda: collection._groups(added))
        entries = collection._once("looped", lambda: collection._groups(whole.rows))
        pattern = _SelectedPattern(self, whole, self.nodes)
        pattern.stored, pattern.loops = entries.runs(self._graphs), loops.runs(self._graphs)
        pattern.rows = pattern.listed(whole.rows, self.nodes)
        pattern.columns = pattern.listed(whole.columns, self.nodes)
        pattern.locality = self._plain.locality
        return pattern

    @cached
    def _incidence(self) -> "_SelectedPattern":
        pattern = _SelectedPattern(self, self._whole._incidence, self.edges)
        pattern.rows = self._plain.rows
        pattern.columns = torch.arange(self.num_edges, dtype=torch.int32, device=self.device)
        return pattern


class _SelectedPattern(Pattern):
    """Its entries are listed as the edges and then any added loops, and stored graph by graph."""

    def __init__(self, selection: Selection, whole: Pattern, columns: Runs) -> None:
        # No reference to the selection: a cycle would keep every batch until a garbage collection.
        self._collection, self._graphs = selection._collection, selection._graphs
        self._whole = whole
        self._row_runs, self._column_runs, self._edges = selection.nodes, columns, selection.edges
        self.stored = self._edges
        self.loops: Runs | None = None
        self.shape, self.locality = (selection.nodes.total, columns.total), None

    def listed(self, per_entry: Tensor, indexes: Runs | None = None) -> Tensor:
        """The batch's part of a list of the whole pattern."""
        edges = take(per_entry, self._edges, indexes)
        if self.loops is None:
            return edges
        added = per_entry[self._collection._whole.num_edges :]
        return torch.cat([edges, take(added, self.loops, indexes)])

    def is_symmetric(self, values: Tensor | None) -> bool:
        if values is None:
            return self._whole._by_column.layout is self._whole._by_row.layout
        return super().is_symmetric(values)

    @cached
    def _by_row(self) -> Sorted:
        return self._select(self._whole._by_row, self._row_runs, self._column_runs)

    @cached
    def _by_column(self) -> Sorted:
        whole = self._whole._by_column
        if self.is_symmetric(None):
            return Sorted(self._by_row.layout, self._positions(whole.positions))
        return self._select(whole, self._column_runs, self._row_runs)

    def _select(self, whole: Sorted, rows: Runs, columns: Runs) -> Sorted:
        layout, stored = whole.layout, self.stored
        offsets = layout.offsets.new_zeros(rows.total + 1)
        found = layout.columns.new_empty(stored.total)
        copy_runs(
            Copy(layout.offsets[1:], offsets[1:], rows, stored),
            Copy(layout.columns, found, stored, columns),
        )
        hubs = layout.hubs and self._hubs(layout.hubs, rows)
        return Sorted(Layout(offsets, found, None, hubs), self._positions(whole.positions))

    def _positions(self, whole: Tensor) -> Tensor:
        as_edges = take(whole, self.stored, self._edges)
        if self.loops is None:
            return as_edges
        first_loop = self._collection._whole.num_edges
        as_loops = take(whole, self.stored, self.loops) + (self._edges.total - first_loop)
        return as_edges.where(take(whole, self.stored) < first_loop, as_loops)

    def _hubs(self, whole: Hubs, nodes: Runs) -> Hubs | None:
        """The batch's part of the whole's hubs. Its rows are sorted by length within each graph."""
        collection = self._collection

        def by_graph() -> tuple[Groups, tuple[Tensor, ...], tuple[Tensor, ...]]:
            order = collection._batch[whole.rows[:, 3]].argsort(stable=True)
            groups = collection._groups(whole.pieces[:, 3])
            return groups, unpack_tasks(whole.pieces), unpack_tasks(whole.rows[order])

        groups, of_pieces, of_rows = collection._once(whole.pieces, by_graph)
        pieces = groups.runs(self._graphs)
        if not pieces.total:
            return None

        def tasks(along: Runs, starts: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
            lengths = take(lengths, along)
            starts = take(starts, along, pieces).where(
                lengths < 0, take(starts, along, self.stored)
            )
            return pack_tasks(starts, lengths, take(rows, along, nodes))

        return Hubs(tasks(pieces, *of_pieces), tasks(nodes, *of_rows))
