"""A graph or a union of graphs on the device, whole or a few graphs at a time.

Each process of a team has either its part of one graph, which then has a `cut`, or all of many
graphs, of which it is dealt some.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask, mask_to_index

from fastdiff.distributed import ALONE, Team
from fastdiff.distributed._graph import Cut, SplitGraph
from fastdiff.distributed._halo import Halo
from fastdiff.graph import Graph
from fastdiff.ops._features import Features, compress
from fastdiff.training._node_batches import node_batches

# Many graphs are evaluated about this many nodes at a time, which bounds the memory.
CHUNK_NODES = 8192


@dataclass(frozen=True)
class Batch:
    """One call of a model. `index` selects nodes [P] or pairs [2, P]; None keeps every output."""

    x: Features
    graph: Graph
    edge_attr: Tensor | None
    trained_on: Tensor | None  # a mask of the training nodes, which GRAND++ reads
    index: Tensor | None = None
    rows: Tensor | None = None  # the targets that the outputs belong to, if not all
    halo: Halo | None = None  # the other processes' nodes among the pairs

    def predict(self, model: Module) -> Tensor:
        x = _as_float(self.x) if isinstance(self.x, Tensor) else self.x
        extras = {} if self.edge_attr is None else {"edge_attr": _as_float(self.edge_attr)}
        if self.trained_on is not None and getattr(model, "reads_training_nodes", False):
            extras["training_nodes"] = mask_to_index(self.trained_on)
        if self.index is not None and self.index.dim() == 2:
            extend = None if self.halo is None else self.halo.extend
            return model(x, self.graph, pairs=self.index, extend=extend, **extras)
        output = model(x, self.graph, **extras)
        return output if self.index is None else output.index_select(0, self.index)


class _ByGraph:
    """Finds the items (nodes, edges or targets) of a few graphs without a pass over all items."""

    def __init__(self, graph_of_item: Tensor, graphs: int) -> None:
        self.order = graph_of_item.argsort(stable=True)
        self.sizes = graph_of_item.bincount(minlength=graphs)
        self.starts = self.sizes.cumsum(0) - self.sizes

    def items(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """The items, graph by graph, and for each the position of its graph in `graphs`."""
        sizes = self.sizes[graphs]
        owner = torch.repeat_interleave(sizes)
        shift = self.starts[graphs] - (sizes.cumsum(0) - sizes)
        return self.order[torch.arange(len(owner), device=owner.device) + shift[owner]], owner


class Graphs:
    """The tensors of a `Data` on the device. Splits of one `Data` share it, and so its `Graph`."""

    def __init__(
        self,
        data: Data,
        flow: str,
        device: torch.device,
        training_nodes: Tensor | None = None,
        team: Team = ALONE,
    ) -> None:
        self.team = team
        self.cut: Cut | None = getattr(data, "cut", None)
        self._prepared: Graph | None = getattr(data, "graph", None)
        self.x, self.edge_index, self.flow = data.x.to(device), data.edge_index.to(device), flow
        self.edge_weight, self.edge_attr = (
            tensor if tensor is None else tensor.to(device)
            for tensor in (data.edge_weight, data.edge_attr)
        )
        batch = torch.zeros(len(self.x), dtype=torch.int64) if data.batch is None else data.batch
        self.batch, self.count = batch.to(device), int(batch.max()) + 1
        self.trained_on = None
        if training_nodes is not None:
            self.trained_on = index_to_mask(training_nodes.to(device), len(self.x))

    @cached_property
    def whole(self) -> Batch:
        if self._prepared is not None and self.x.is_cpu and self.cut is None:
            graph = self._prepared
        elif self.cut is None:
            batch = self.batch if self.count > 1 else None
            graph = Graph._sharing(self.edge_index, len(self.x), self.edge_weight, batch, self.flow)
        else:
            graph = SplitGraph(self.edge_index, self.edge_weight, self.flow, self.cut, self.team)
        x = _as_float(self.x)
        # Edge features may be appended to x, which must then be dense.
        features = compress(x) if self.edge_attr is None else x
        return Batch(features, graph, self.edge_attr, self.trained_on)

    @cached_property
    def nodes(self) -> _ByGraph:
        return _ByGraph(self.batch, self.count)

    @cached_property
    def _edges(self) -> _ByGraph:
        source, target = self.batch[self.edge_index]
        if not torch.equal(source, target):
            raise ValueError("an edge joins two graphs of the batch, but must stay within one")
        return _ByGraph(source, self.count)

    @cached_property
    def _place_in_graph(self) -> Tensor:
        return self.nodes.order.argsort() - self.nodes.starts[self.batch]

    def renumber(self, nodes: Tensor, owner: Tensor, graphs: Tensor) -> Tensor:
        """The numbers in `select(graphs)` of `nodes`, which lie in the graphs `graphs[owner]`."""
        sizes = self.nodes.sizes[graphs]
        return self._place_in_graph[nodes] + (sizes.cumsum(0) - sizes)[owner]

    def select(self, graphs: Tensor) -> Batch:
        (nodes, batch), (edges, owner) = self.nodes.items(graphs), self._edges.items(graphs)
        edge_index = self.renumber(self.edge_index[:, edges], owner, graphs)
        edge_weight, edge_attr = (
            tensor if tensor is None else tensor.index_select(0, edges)
            for tensor in (self.edge_weight, self.edge_attr)
        )
        graph = Graph._sharing(edge_index, len(nodes), edge_weight, batch, self.flow)
        trained_on = None if self.trained_on is None else self.trained_on[nodes]
        return Batch(self.x.index_select(0, nodes), graph, edge_attr, trained_on)


class Examples:
    """What is predicted on some graphs: nodes [P], pairs [2, P] or, with None, each graph.

    On a graph with a cut, nodes are rows of this process, and pairs are numbered as the cut is.
    """

    def __init__(self, graphs: Graphs, index: Tensor | None) -> None:
        self._graphs = graphs
        self._index = None if index is None else index.to(graphs.x.device)
        self._dealer = graphs.team if graphs.cut is None else ALONE

    def batches(self, size: int, nodes: int = 0) -> Iterator[Batch]:
        """At most so many `nodes`, else graphs (0 for all), as drawn from torch's generator."""
        if nodes:
            yield from node_batches(self._graphs, self._index, nodes)
            return
        if not 0 < size < self._graphs.count:
            if self._graphs.team.size == 1:
                self._whole.graph._expect_training()
            yield self._whole if self._dealer.size == 1 else self._share_of_all
            return
        shuffled = self._scored[torch.randperm(len(self._scored))]
        # Sizes are even, since a last batch of one atom would fail batch norm.
        steps = -(-len(shuffled) // size)
        if size >= self._dealer.size:  # then no step is too short for the processes
            steps = min(steps, max(1, len(shuffled) // self._dealer.size))
        for graphs in shuffled.tensor_split(steps):
            yield self._share(graphs)

    def predict(self, model: Module) -> Tensor:
        """The outputs for this process's targets."""
        is_small = self._graphs.count == 1 or len(self._graphs.x) <= CHUNK_NODES
        if (is_small and self._dealer.size == 1) or not len(self._scored):
            return self._whole.predict(model)
        chunks, places = self._chunks
        return torch.cat([chunk.predict(model) for chunk in chunks])[places]

    def own(self, per_target: Tensor) -> Tensor:
        """The rows that go with the outputs of `predict`."""
        if self._dealer.size == 1:
            return per_target
        return per_target[self._targets.items(self._dealt(self._scored))[0].sort().values]

    @cached_property
    def _whole(self) -> Batch:
        graphs, index, halo = self._graphs, self._index, None
        if graphs.cut is not None and index is not None and index.dim() == 2:
            halo = Halo(graphs.team, graphs.cut.starts, index)
            index = halo.places(index)
        return replace(graphs.whole, index=index, halo=halo)

    @cached_property
    def _share_of_all(self) -> Batch:
        return self._share(torch.arange(self._graphs.count, device=self._graphs.x.device))

    def _share(self, graphs: Tensor) -> Batch:
        """This process's graphs of one step."""
        if len(graphs) < self._dealer.size:
            has_more = self._graphs.count >= self._dealer.size
            raise ValueError(
                f"a step has {len(graphs)} of its split's {self._graphs.count} graphs, too few for "
                f"{self._dealer.size} processes; start fewer"
                + ", or take more with --set batch_size=N"
                * has_more
            )
        return self._select(self._dealt(graphs))

    def _dealt(self, graphs: Tensor) -> Tensor:
        return graphs[self._dealer.rank :: self._dealer.size]

    @cached_property
    def _targets(self) -> _ByGraph:
        graphs = self._graphs
        if self._index is None:
            return _ByGraph(torch.arange(graphs.count, device=graphs.x.device), graphs.count)
        owners = torch.atleast_2d(graphs.batch[self._index])
        if not torch.equal(owners[0], owners[-1]):
            raise ValueError("a pair joins two graphs of the batch, but must stay within one")
        return _ByGraph(owners[0], graphs.count)

    @cached_property
    def _scored(self) -> Tensor:
        """The graphs that have a target."""
        return self._targets.sizes.nonzero().flatten()

    @cached_property
    def _chunks(self) -> tuple[list[Batch], Tensor]:
        """Graphs of like size together, and where each target is among the chunks' outputs."""
        scored = self._dealt(self._scored)
        if not len(scored):  # any graph will show how wide the outputs are
            return [self._select(self._scored[:1])], scored
        sizes, order = self._graphs.nodes.sizes[scored].sort(stable=True)
        counts = (sizes.cumsum(0) // CHUNK_NODES).unique_consecutive(return_counts=True)[1]
        groups = scored[order].split(counts.tolist())
        rows = self._targets.items(scored[order])[0]
        return [self._select(graphs) for graphs in groups], rows.argsort()

    def _select(self, graphs: Tensor) -> Batch:
        rows, owner = self._targets.items(graphs)
        index = self._index
        if index is not None:
            index = self._graphs.renumber(index[..., rows], owner, graphs)
        return replace(self._graphs.select(graphs), index=index, rows=rows)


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


def _as_float(features: Tensor) -> Tensor:
    return features if features.is_floating_point() else features.float()
