"""The Advective Diffusion Transformer."""

import torch
from torch import Tensor

from fastdiff.graph import Graph, as_graph
from fastdiff.graph._validation import check_count
from fastdiff.nn import ADiTConv
from fastdiff.nn._activation import Activation
from fastdiff.nn._linear import Linear, check_input
from fastdiff.ops._checks import check_rate
from fastdiff.ops._features import Features


class ADiT(torch.nn.Module):
    """An affine encoder, `num_layers` of `ADiTConv`, and an affine decoder.

    The encoder and each layer are followed by batch norm (if `batch_norm`), ReLU and dropout. With
    `residual`, a layer's input is first added to its output. The other arguments are `ADiTConv`'s.

    [N, in_channels] -> [N, out_channels], without a softmax
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 1,
        heads: int = 1,
        solver: str = "series",
        order: int = 1,
        beta: float = 0.5,
        theta: float = 1.0,
        norm: str | None = "row",
        dropout: float = 0.0,
        residual: bool = False,
        batch_norm: bool = False,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__()
        check_count("ADiT", "in_channels", in_channels, 1)
        check_count("ADiT", "hidden_channels", hidden_channels, 1)
        check_count("ADiT", "out_channels", out_channels, 1)
        check_count("ADiT", "num_layers", num_layers, 1)
        check_rate("ADiT", "dropout", dropout)
        self.residual = residual
        self.encoder = Linear(in_channels, hidden_channels)
        self.convs = torch.nn.ModuleList(
            ADiTConv(hidden_channels, heads, solver, order, beta, theta, norm, edge_dim=edge_dim)
            for _ in range(num_layers)
        )
        self.activations = torch.nn.ModuleList(
            Activation(hidden_channels, batch_norm, dropout) for _ in range(num_layers + 1)
        )
        self.decoder = Linear(hidden_channels, out_channels)

    def reset_parameters(self) -> None:
        for layer in (self.encoder, *self.convs, *self.activations, self.decoder):
            layer.reset_parameters()

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        check_input("ADiT", x, self.encoder)
        graph = as_graph(edge_index, x.shape[0], edge_weight, batch)
        first, *activations = self.activations
        z = first(self.encoder(x))
        for conv, activation in zip(self.convs, activations, strict=True):
            z = activation(conv(z, graph, edge_attr=edge_attr), z if self.residual else None)
        return self.decoder(z)
