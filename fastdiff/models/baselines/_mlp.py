"""The baseline that ignores the graph."""

from itertools import pairwise

from torch import Tensor
from torch.nn import Module, ModuleList

from fastdiff.graph import Graph, check_count
from fastdiff.nn import Activation, Linear
from fastdiff.ops import Features, check_rate, drop_features


class MLP(Module):
    """Affine maps with ReLU between them. It ignores the graph.

    Batch norm comes before the ReLU, as in the other models. ADiT's baseline has it after.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        num_layers: The number of layers.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.
        batch_norm: Normalize before each ReLU.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> MLP(8, 16, 3)(x, edge_index).shape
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
    ) -> None:
        super().__init__()
        check_count("MLP", "num_layers", num_layers, 1)
        self.input_dropout = check_rate("MLP", "input_dropout", input_dropout)
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
        self.lins = ModuleList(Linear(*pair) for pair in pairwise(widths))
        self.activations = ModuleList(
            Activation(width, batch_norm, dropout) for width in widths[1:-1]
        )

    def forward(self, x: Features, graph: Graph | Tensor | None = None) -> Tensor:
        z = self.lins[0](drop_features(x, self.input_dropout, self.training))
        for index, activation in enumerate(self.activations, start=1):
            z = self.lins[index](activation(z))
        return z
