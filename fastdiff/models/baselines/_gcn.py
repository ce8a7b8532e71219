"""The graph convolutional network of Kipf and Welling (2017)."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter

from fastdiff.graph import Graph, as_graph
from fastdiff.nn._activation import Activation
from fastdiff.nn._linear import Linear
from fastdiff.ops import spmm
from fastdiff.ops._features import Features, drop_features


class GCN(Module):
    """`num_layers` convolutions with optional BatchNorm, ReLU and dropout between them.

    With `classifier` they all keep the hidden width and an affine map follows, as in ADiT's
    baseline.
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
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"GCN: num_layers must be at least 1, got {num_layers}")
        if not 0 <= input_dropout < 1:
            raise ValueError(f"GCN: input_dropout must be in [0, 1), got {input_dropout}")
        self.input_dropout = input_dropout
        hidden = [hidden_channels] * (num_layers if classifier else num_layers - 1)
        widths = [in_channels, *hidden, out_channels][: num_layers + 1]
        self.convs = ModuleList(_Convolution(*pair) for pair in pairwise(widths))
        self.activations = ModuleList(Activation(width, batch_norm, dropout) for width in hidden)
        self.classifier = Linear(hidden_channels, out_channels) if classifier else None

    def forward(self, x: Features, graph: Graph | Tensor) -> Tensor:
        graph = as_graph(graph, x.shape[0])
        z = self.convs[0](drop_features(x, self.input_dropout, self.training), graph)
        for index in range(1, len(self.convs)):
            z = self.convs[index](self.activations[index - 1](z), graph)
        return z if self.classifier is None else self.classifier(self.activations[-1](z))


class _Convolution(Module):
    """y = D^-1/2 (A + I) D^-1/2 x W + b."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = Linear(in_channels, out_channels, bias=False)
        torch.nn.init.xavier_uniform_(self.lin.weight)
        self.bias = Parameter(torch.zeros(out_channels))

    def forward(self, x: Features, graph: Graph) -> Tensor:
        return spmm(self.lin(x), graph, norm="sym", self_loops=True) + self.bias
