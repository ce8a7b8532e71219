"""Graph diffusion convolution (Gasteiger et al., 2019)."""

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph, Operator, cacheable
from fastdiff.models.baselines._gcn import GCN, gcn_adjacency
from fastdiff.models.baselines._heat import poisson, poisson_length
from fastdiff.ops import polynomial

_PANEL = 256  # rows of the kernel that exist at a time


class GDC(GCN):
    """`GCN` on a sparsified heat kernel, exp(time (Â - I)) (Gasteiger et al., 2019).

    The kernel is a series cut at rounding. Each row keeps its largest entries, with ties broken
    arbitrarily, and is scaled to sum 1. This takes O(n E) time, where the largest graph of a batch
    has n nodes, and O(N) memory. The matrix is kept with the `Graph`.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        time: The time of diffusion.
        neighbours: The number of entries that a row keeps.
        num_layers: The number of layers.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.
        batch_norm: Normalize before each ReLU.
        classifier: Keep the hidden width in every convolution and end with an affine map, as ADiT's
            baseline does.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GDC(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    has_irregular_cost = True  # its graph is denser than the given one

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        time: float = 5.0,
        neighbours: int = 64,
        num_layers: int = 2,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        batch_norm: bool = False,
        classifier: bool = False,
    ) -> None:
        super().__init__(
            in_channels,
            hidden_channels,
            out_channels,
            num_layers=num_layers,
            dropout=dropout,
            input_dropout=input_dropout,
            batch_norm=batch_norm,
            classifier=classifier,
        )
        self.time = self._positive("time", time)
        self.neighbours = self._count("neighbours", neighbours)

    def _adjacency(self, graph: Graph, dtype: torch.dtype) -> Operator:
        if graph.live_weights:
            raise ValueError("GDC: its sparsified kernel has no gradient to the edge weights")
        dtype = _native.accumulator(dtype)
        key = ("heat", self.time, self.neighbours, dtype)
        if key not in graph.operators:
            with cacheable():
                graph.operators[key] = _sparse_heat_kernel(graph, *key[1:])
        return graph.operators[key]


def _sparse_heat_kernel(graph: Graph, time: float, neighbours: int, dtype: torch.dtype) -> Operator:
    adjacency, nodes = gcn_adjacency(graph, dtype), graph.num_nodes
    if not nodes:
        return adjacency
    # The kernel's rows are the columns of the same series in the transpose.
    ends = torch.stack([adjacency.pattern.rows, adjacency.pattern.columns])
    transpose = Graph(ends, nodes, adjacency.values)
    terms = poisson(torch.tensor(time, dtype=torch.float64), poisson_length(time, dtype))
    members = _nodes_of_each(graph)
    largest = max(map(len, members))
    edges: list[Tensor] = []
    weights: list[Tensor] = []
    # No heat flows between the graphs of a batch, so a column serves one node of each.
    for start in range(0, largest, _PANEL):
        panels = [(own, own[start : start + _PANEL]) for own in members if len(own) > start]
        units = adjacency.values.new_zeros(nodes, min(_PANEL, largest - start))
        for _, panel in panels:
            units.scatter_(0, panel[None], 1.0)
        heat = polynomial(units, transpose, terms, norm=None, self_loops=False)
        for own, panel in panels:
            rows = heat[:, : len(panel)].index_select(0, own).T.contiguous()
            kept, places = rows.topk(min(neighbours, len(own)), sorted=False)
            reached = kept > 0
            edges.append(torch.stack([own[places], panel[:, None].expand_as(places)])[:, reached])
            weights.append(kept[reached])
    return Graph(torch.cat(edges, 1), nodes, torch.cat(weights)).adjacency("row", False, dtype)


def _nodes_of_each(graph: Graph) -> tuple[Tensor, ...]:
    if (grouped := graph.grouped) is not None:
        return grouped.nodes.split(grouped.graph.segments.sizes)
    return torch.arange(graph.num_nodes, device=graph.device).split(graph.segments.sizes)
