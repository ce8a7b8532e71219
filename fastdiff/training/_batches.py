"""What is predicted on some graphs, whole or a few graphs at a time.

With several processes, each has either its part of one graph, which then has a `cut`, or all of
many graphs, of which it takes every n-th.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from fastdiff.distributed import ALONE, Halo
from fastdiff.graph import Copy, Groups, Selection, copy_runs, take
from fastdiff.training._graphs import Batch, Graphs, with_extras
from fastdiff.training._node_batches import node_batches

# Many graphs are evaluated about this many nodes at a time, which bounds the memory.
CHUNK_NODES = 8192


class _Targets(NamedTuple):
    """The targets, grouped by their graph."""

    groups: Groups
    rows: Tensor  # the place of each among the split's targets
    nodes: Tensor | None  # [1 or 2, P], in the collection's numbers


class Examples:
    """What is predicted on some graphs: nodes [P], pairs [2, P] or, with None, each graph.

    On a graph with a cut, nodes are rows of this process, and pairs are numbered as the cut is.
    """

    def __init__(self, graphs: Graphs, index: Tensor | None, extras: Tensor | None = None) -> None:
        self.graphs = graphs
        self._extras = None if extras is None else extras.to(graphs.x.device)
        self.index = None if index is None else index.to(graphs.x.device)
        # The processes that divide the graphs among them.
        self._sharers = graphs.group if graphs.cut is None else ALONE

    def batches(self, size: int, nodes: int = 0) -> Iterator[Batch]:
        """Batches of at most so many `nodes`, or else of `size` graphs (0 for all), shuffled."""
        for batch in self._batches(size, nodes):
            rows = slice(None) if batch.rows is None else batch.rows
            yield batch if self._extras is None else replace(batch, extras=self._extras[rows])

    def _batches(self, size: int, nodes: int) -> Iterator[Batch]:
        if nodes:
            yield from node_batches(self.graphs, self.index, nodes)
            return
        if not 0 < size < self.graphs.count:
            if self.graphs.group.size == 1:
                self.whole.graph.expect_training()
            yield self.whole if self._sharers.size == 1 else self._share_of_all
            return
        shuffled = self._scored[torch.randperm(len(self._scored), device="cpu").numpy()]
        # Sizes are even, since a last batch of one atom would fail batch norm.
        steps = -(-len(shuffled) // size)
        if size >= self._sharers.size:  # then no step is too short for the processes
            steps = min(steps, max(1, len(shuffled) // self._sharers.size))
        for graphs in np.array_split(shuffled, steps):
            yield self._share(graphs)

    def predict(self, model: Module) -> Tensor:
        """The outputs for this process's targets."""
        is_small = self.graphs.count == 1 or len(self.graphs.x) <= CHUNK_NODES
        if (is_small and self._sharers.size == 1) or not len(self._scored):
            return with_extras(model, self.whole.predict(model), self.own_extras)
        chunks, places = self._chunks
        output = torch.cat([chunk.predict(model) for chunk in chunks])[places]
        return with_extras(model, output, self.own_extras)

    @cached_property
    def own_extras(self) -> Tensor | None:
        return None if self._extras is None else self.own(self._extras)

    def own(self, per_target: Tensor) -> Tensor:
        """The rows that go with the outputs of `predict`."""
        if self._sharers.size == 1:
            return per_target
        return per_target[self._rows(self._own_graphs(self._scored)).sort().values]

    @cached_property
    def whole(self) -> Batch:
        graphs, index, halo = self.graphs, self.index, None
        if graphs.cut is not None and index is not None and index.dim() == 2:
            halo = Halo(graphs.group, graphs.cut.starts, index)
            index = halo.places(index)
        elif index is not None and index.shape == graphs.batch.shape:
            index = None if torch.equal(index, torch.arange(len(index)).to(index)) else index
        return replace(graphs.whole, index=index, halo=halo)

    @cached_property
    def _share_of_all(self) -> Batch:
        return self._share(np.arange(self.graphs.count))

    def _share(self, graphs: np.ndarray) -> Batch:
        """This process's graphs of one step."""
        if len(graphs) < self._sharers.size:
            has_more = self.graphs.count >= self._sharers.size
            remedy = ", or take more with --set batch_size=N" if has_more else ""
            raise ValueError(
                f"a step has {len(graphs)} of its split's {self.graphs.count} graphs, too few for "
                f"{self._sharers.size} processes; start fewer{remedy}"
            )
        return self.select(self._own_graphs(graphs))

    def _own_graphs(self, graphs: np.ndarray) -> np.ndarray:
        return graphs[self._sharers.rank :: self._sharers.size]

    @cached_property
    def _targets(self) -> _Targets:
        graphs = self.graphs
        if self.index is None:
            each = torch.arange(graphs.count, device=graphs.x.device)
            return _Targets(Groups.of(each, graphs.count), each, None)
        index = torch.atleast_2d(self.index)
        owners = graphs.batch[index]
        if not torch.equal(owners[0], owners[-1]):
            raise ValueError("a pair joins two graphs of the batch, but must stay within one")
        rows = owners[0].argsort(stable=True)
        index = graphs.collection.renumbered(index[:, rows]).long().contiguous()
        return _Targets(Groups.of(owners[0], graphs.count), rows, index)

    @cached_property
    def _scored(self) -> np.ndarray:
        """The graphs that have a target."""
        return self._targets.groups.sizes.nonzero()[0]

    @cached_property
    def _chunks(self) -> tuple[list[Batch], Tensor]:
        """Graphs of like size together, and where each target is among the chunks' outputs."""
        scored, sizes = self._own_graphs(self._scored), self.graphs.collection.nodes.sizes
        if not len(scored):  # any graph will show how wide the outputs are
            return [self.select(self._scored[:1])], self._rows(scored)
        scored = scored[sizes[scored].argsort(kind="stable")]
        groups = np.split(scored, np.diff(sizes[scored].cumsum() // CHUNK_NODES).nonzero()[0] + 1)
        return [self.select(graphs) for graphs in groups], self._rows(scored).argsort()

    def _rows(self, graphs: np.ndarray) -> Tensor:
        return take(self._targets.rows, self._targets.groups.runs(graphs))

    def select(self, graphs: np.ndarray) -> Batch:
        graph, (groups, rows, every) = Selection(self.graphs.collection, graphs), self._targets
        runs, index = groups.runs(graphs), None
        if every is not None and self.index is not None:
            index = every.new_empty((len(every), runs.total))
            copy_runs(*(Copy(every[i], index[i], runs, graph.nodes) for i in range(len(every))))
            index = index if self.index.dim() == 2 else index[0]
        x, edge_attr, trained_on = self.graphs.rows(graph)
        return Batch(x, graph, edge_attr, trained_on, index, take(rows, runs))


@torch.no_grad()
def predict(
    model: Module,
    data: Data,
    level: str = "node",
    pairs: Tensor | None = None,
    flow: str = "source_to_target",
) -> Tensor:
    """The raw outputs, on the CPU, for every node, pair (by default the edges) or graph."""
    index = {
        "node": torch.arange(len(data.x)),
        "edge": data.edge_index if pairs is None else pairs,
        "graph": None,
    }[level]
    graphs = Graphs(data, flow, next(model.parameters()).device)
    return Examples(graphs, index).predict(model.eval()).cpu()
