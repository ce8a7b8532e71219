"""A graph or a union of graphs on the device, and one call of a model on some of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask, mask_to_index

from fastdiff.distributed import ALONE, Cut, Halo, ProcessGroup, SplitGraph
from fastdiff.graph import Collection, Graph, Selection, take
from fastdiff.ops import Features, compress
from fastdiff.training._threads import fit_threads_to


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
    extras: Tensor | None = None  # inputs that go past the graph model

    def predict(self, model: Module) -> Tensor:
        x = self.x
        fit_threads_to(x, self.graph)
        if isinstance(x, Tensor) and not (
            x.dtype == torch.bool and getattr(model, "reads_booleans", False)
        ):
            x = _as_float(x)
        extras = {} if self.edge_attr is None else {"edge_attr": _as_float(self.edge_attr)}
        if self.trained_on is not None and getattr(model, "reads_training_nodes", False):
            extras["training_nodes"] = mask_to_index(self.trained_on)
        if self.index is not None and self.index.dim() == 2:
            extend = None if self.halo is None else self.halo.extend
            output = model(x, self.graph, pairs=self.index, extend=extend, **extras)
        else:
            output = model(x, self.graph, **extras)
            output = output if self.index is None else output.index_select(0, self.index)
        output = output.float() if output.dtype == torch.bfloat16 else output
        return with_extras(model, output, self.extras)


class Graphs:
    """The tensors of a `Data` on the device. Splits of one `Data` share it, and so its `Graph`."""

    def __init__(
        self,
        data: Data,
        flow: str,
        device: torch.device,
        training_nodes: Tensor | None = None,
        group: ProcessGroup = ALONE,
        sparse: bool = True,
    ) -> None:
        self.group, self._sparse = group, sparse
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
            graph = Graph.without_copy(
                self.edge_index, len(self.x), self.edge_weight, batch, self.flow
            )
        else:
            graph = SplitGraph(self.edge_index, self.edge_weight, self.flow, self.cut, self.group)
        x = _as_float(self.x)
        # Edge features may be appended to x, which must then be dense.
        features = compress(x) if self._sparse and self.edge_attr is None else x
        return Batch(features, graph, self.edge_attr, self.trained_on)

    @cached_property
    def collection(self) -> Collection:
        graph = Graph.without_copy(
            self.edge_index, len(self.x), self.edge_weight, self.batch, self.flow
        )
        return Collection(graph, self.count)

    @cached_property
    def _by_graph(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        by_node, by_edge = self.collection.by_node, self.collection.by_edge
        return (
            by_node(self.x),
            None if self.edge_attr is None else by_edge(self.edge_attr),
            None if self.trained_on is None else by_node(self.trained_on),
        )

    def rows(self, graph: Selection) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Its part of x, of `edge_attr` and of `trained_on`."""
        x, edge_attr, trained_on = self._by_graph
        return (
            take(x, graph.nodes),
            None if edge_attr is None else take(edge_attr, graph.edges),
            None if trained_on is None else take(trained_on, graph.nodes),
        )


def with_extras(model: Any, output: Tensor, extras: Tensor | None) -> Tensor:
    return output if extras is None else model.combine(output, extras)


def _as_float(features: Tensor) -> Tensor:
    return features if features.is_floating_point() else features.float()
