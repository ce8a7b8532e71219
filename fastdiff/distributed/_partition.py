"""Cutting a graph into one part per process."""

from typing import Self

import safetensors.torch
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.distributed._graph import Cut
from fastdiff.distributed._process_group import ProcessGroup
from fastdiff.graph import Graph, partition_nodes
from fastdiff.models import SPLITTABLE


def has_many_graphs(data: Data) -> bool:
    return data.batch is not None and bool(data.batch.any())


def describe_sharing(data: Data, group: ProcessGroup) -> str:
    work = "a part of the graph's nodes" if "cut" in data else "some of the graphs of a step"
    return f"{group.size} processes, each with {work}"


def require_splittable(model: str, data: Data) -> None:
    if "cut" in data and model not in SPLITTABLE:
        raise ValueError(
            f"{model} needs the whole graph in one process; train it without torchrun, or choose "
            f"from {', '.join(SPLITTABLE)}"
        )


class Partition:
    """The nodes renumbered, so that each part is a run of them. New node i is old `nodes[i]`."""

    def __init__(self, data: Data, flow: str, nodes: Tensor, cut: Cut) -> None:
        if data.edge_attr is not None:
            raise ValueError("a graph with edge features cannot be split between processes")
        self.data, self.nodes, self.cut = data, nodes, cut
        self._places = nodes.argsort().int()
        self._gathering = self._places[data.edge_index[int(flow == "source_to_target")]]

    @classmethod
    def of(cls, data: Data, flow: str, parts: int, owners: Tensor | None = None) -> Self:
        """By default few edges are cut. Within a part, neighbours get numbers close together."""
        graph = getattr(data, "graph", None)  # a prepared file has one, with its order
        graph = graph or Graph.without_copy(
            data.edge_index, len(data.x), data.edge_weight, flow=flow
        )
        if owners is None:
            owners = partition_nodes(graph, parts)
        symmetric = graph.adjacency("row", False, torch.float64).real_spectrum
        (pattern := graph.pattern(False)).reorder()
        nodes = torch.arange(len(owners)) if pattern.order is None else pattern.order.nodes.long()
        starts = [0, *owners.bincount(minlength=parts).cumsum(0).tolist()]
        return cls(data, flow, nodes[owners[nodes].argsort(stable=True)], Cut(starts, symmetric))

    @classmethod
    def shared(cls, data: Data, flow: str, group: ProcessGroup) -> Self:
        """The first process's partition of a graph that all of them have."""
        cut, content = {}, b""
        if group.is_first:
            own = cls.of(data, flow, group.size)
            cut, content = vars(own.cut), safetensors.torch.save({"nodes": own.nodes})
        nodes = safetensors.torch.load(group.scatter(lambda _: content))["nodes"]
        return cls(data, flow, nodes, Cut(**group.broadcast(cut)))

    def tensors(self, part: int) -> dict[str, Tensor]:
        """The rows of the part's nodes, their old numbers, and the edges that they gather."""
        data, nodes = self.data, self.nodes[slice(*self.cut.starts[part : part + 2])]
        edges = self._within(part, self._gathering)
        found = {"nodes": nodes, "edge_index": self._places[data.edge_index[:, edges]].contiguous()}
        for name, index in (("x", nodes), ("y", nodes), ("edge_weight", edges)):
            if name in data:
                found[name] = data[name][index]
        return found

    def targets(self, part: int, index: Tensor) -> tuple[Tensor, Tensor]:
        """The part's nodes [P] or pairs [2, P] of `index`, renumbered, and where they were in it.

        A pair goes with its first node.
        """
        index = self._places[index].long()
        rows = self._within(part, torch.atleast_2d(index)[0])
        return index[..., rows], rows

    def describe(self) -> str:
        starts = self._places.new_tensor(self.cut.starts)
        owners = torch.bucketize(self._places, starts, right=True, out_int32=True)
        sources, targets = owners[self.data.edge_index]
        edges, cut, sizes = len(sources), int((sources != targets).sum()), starts.diff()
        return (
            f"{len(owners):,} nodes, {int(sizes.min()):,} to {int(sizes.max()):,} in a part; "
            f"{edges:,} edges, {cut / max(edges, 1):.1%} of them cut"
        )

    def _within(self, part: int, nodes: Tensor) -> Tensor:
        first, end = self.cut.starts[part : part + 2]
        return ((nodes >= first) & (nodes < end)).nonzero().flatten()
