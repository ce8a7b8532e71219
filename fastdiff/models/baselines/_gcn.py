"""The graph convolutional network of Kipf and Welling (2017)."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter

from fastdiff.graph import Graph, Operator, sum_by_index
from fastdiff.models.baselines._base import Baseline
from fastdiff.nn import Activation, Linear
from fastdiff.ops import Features, multiply


class GCN(Baseline):
    """The graph convolutional network of Kipf and Welling (2017).

        Z <- ReLU(Â Z W + b)

    With edge features e the messages are OGB's, `Â_uv ReLU(W z_v + W_e e_uv)`. These are never
    negative, so `edge_dim` implies `classifier`.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        num_layers: The number of layers.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.
        batch_norm: Normalize before each ReLU.
        classifier: Keep the hidden width in every convolution and end with an affine map, as ADiT's
            baseline does.
        edge_dim: The width of `edge_attr`, [E, edge_dim], which then enters the messages.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GCN(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        batch_norm: bool = False,
        classifier: bool = False,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(input_dropout, edge_dim)
        self._count("num_layers", num_layers)
        classifier = classifier or edge_dim is not None
        hidden = [hidden_channels] * (num_layers if classifier else num_layers - 1)
        widths = [in_channels, *hidden, out_channels][: num_layers + 1]
        self.convs = ModuleList(Convolution(*pair, edge_dim) for pair in pairwise(widths))
        self.activations = ModuleList(Activation(width, batch_norm, dropout) for width in hidden)
        self.classifier = Linear(hidden_channels, out_channels) if classifier else None

    def _adjacency(self, graph: Graph, dtype: torch.dtype) -> Operator:
        return gcn_adjacency(graph, dtype)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        adjacency = self._adjacency(graph, x.dtype)
        z = self.convs[0](x, adjacency, edge_attr)
        for index in range(1, len(self.convs)):
            z = self.convs[index](self.activations[index - 1](z), adjacency, edge_attr)
        return z if self.classifier is None else self.classifier(self.activations[-1](z))


def gcn_adjacency(graph: Graph, dtype: torch.dtype) -> Operator:
    """Â = D^-1/2 (A + I) D^-1/2"""
    return graph.adjacency("sym", True, dtype)


class Convolution(Module):
    """y = Â x W + b, or with edge features OGB's y_u = sum_v Â_uv ReLU(W x_v + W_e e_uv) + b.

    An added loop has a learned vector in place of W_e e.
    """

    def __init__(self, in_channels: int, out_channels: int, edge_dim: int | None = None) -> None:
        super().__init__()
        self.lin = Linear(in_channels, out_channels, bias=False)
        torch.nn.init.xavier_uniform_(self.lin.weight)
        self.bias = Parameter(torch.zeros(out_channels))
        if edge_dim is not None:
            self.lin_edge = Linear(edge_dim, out_channels)
            self.loop = Parameter(torch.zeros(out_channels))

    def forward(self, x: Features, adjacency: Operator, edge_attr: Tensor | None) -> Tensor:
        z = self.lin(x)
        if edge_attr is None:
            return multiply(adjacency, z) + self.bias
        rows, columns = adjacency.pattern.rows, adjacency.pattern.columns
        loops = self.loop.expand(len(rows) - len(edge_attr), -1)
        messages = (
            z.index_select(0, columns) + torch.cat([self.lin_edge(edge_attr), loops])
        ).relu()
        weights = adjacency.values.to(messages.dtype)[:, None]
        return sum_by_index(weights * messages, rows.long(), len(z)) + self.bias
