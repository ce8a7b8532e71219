"""The graph attention network of Velickovic et al. (2018)."""

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter, functional

from fastdiff.graph import Graph, sum_by_index
from fastdiff.models.baselines._base import Baseline
from fastdiff.nn import Linear
from fastdiff.ops import Features, Scores, edge_attention, edge_softmax, head_scores


class GAT(Baseline):
    """The graph attention network of Velickovic et al. (2018).

        z_u <- ELU(sum_v softmax_v(LeakyReLU(a . [W z_u, W z_v])) W z_v)

    Node u attends to its edges and to itself. A hidden layer concatenates its heads, and the output
    layer has one head.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers, a multiple of `heads`.
        out_channels: The width of the output.
        num_layers: The number of layers.
        heads: The number of heads in a hidden layer.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.
        attention_dropout: The rate of dropout on the attention weights.
        classifier: Make every layer a hidden one and end with an affine map, as ADiT's baseline
            does.
        edge_dim: The width of `edge_attr`, [E, edge_dim], which then enters the scores.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GAT(8, 16, 3, heads=2)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        heads: int = 8,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        attention_dropout: float = 0.0,
        classifier: bool = False,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(input_dropout, edge_dim)
        self.dropout = self._rate("dropout", dropout)
        shared = self._rate("attention_dropout", attention_dropout), edge_dim
        self._heads(heads, hidden_channels)
        hidden = self._count("num_layers", num_layers) - (not classifier)
        *inputs, last = [in_channels, *[hidden_channels] * hidden]
        self.layers = ModuleList(_Layer(width, hidden_channels, heads, *shared) for width in inputs)
        self.output = (
            Linear(last, out_channels) if classifier else _Layer(last, out_channels, 1, *shared)
        )

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        for layer in self.layers:
            x = functional.elu(layer(x, graph, edge_attr))
            x = functional.dropout(x, self.dropout, self.training)
        return (
            self.output(x) if isinstance(self.output, Linear) else self.output(x, graph, edge_attr)
        )


class _Layer(Module):
    """PyG's `GATConv` with edge weights. A loop that the graph lists is kept as it is."""

    def __init__(
        self, in_channels: int, out_channels: int, heads: int, dropout: float, edge_dim: int | None
    ) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.lin = Linear(in_channels, out_channels, bias=False)
        self.own, self.other = (Parameter(torch.empty(out_channels)) for _ in range(2))
        for weight in (self.lin.weight, self.own.view(heads, -1), self.other.view(heads, -1)):
            torch.nn.init.xavier_uniform_(weight)
        self.bias = Parameter(torch.zeros(out_channels))
        if edge_dim is not None:
            self.lin_edge = Linear(edge_dim, heads, bias=False)

    def forward(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        z = self.lin(x)
        edges = graph.adjacency(None, True, z.dtype)
        own, other = head_scores(z, self.heads, self.own, self.other)
        edge = None
        if edge_attr is not None:
            edge = _with_loops(self.lin_edge(edge_attr), edges.pattern.rows.long(), len(z))
        weights = edge_softmax(edges.pattern, Scores(own, other, edge, edges.values, 0.2))
        weights = functional.dropout(weights, self.dropout, self.training)
        return edge_attention(edges.pattern, weights, z) + self.bias


def _with_loops(per_edge: Tensor, rows: Tensor, nodes: int) -> Tensor:
    """An added loop gets the mean over its node's edges, as in PyG."""
    listed, looped = rows[: len(per_edge)], rows[len(per_edge) :]
    counts = sum_by_index(per_edge.new_ones(len(listed), 1), listed, nodes).clamp(min=1)
    means = sum_by_index(per_edge, listed, nodes) / counts
    return torch.cat([per_edge, means.index_select(0, looped)])
