"""The Advective Diffusion Transformer."""

from typing import TypeGuard

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.graph import as_graph, check_count
from fastdiff.nn import (
    Activation,
    ADiTConv,
    AdvectionBlocks,
    GraphLike,
    Linear,
    check_input,
    edge_features,
    features_and_graph,
)
from fastdiff.ops import Features, check_edge_attr, check_rate, check_width, embed, gather_edges


class ADiT(torch.nn.Module):
    """An affine encoder, `num_layers` of `ADiTConv`, and an affine decoder.

    The encoder and each layer are followed by batch norm (if `batch_norm`), ReLU and dropout. In
    the "molecule" and "ham" forms the encoder is an embedding of multi-hot atoms, so nothing
    follows it, and x may be booleans, which is faster. "ham" has layer norm in place of batch norm.

    [N, in_channels] -> [N, out_channels], without a softmax

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the layers.
        out_channels: The width of the output.
        num_layers: The number of attention layers. With `blocks` it may be 0.
        heads: The number of attention heads in each.
        solver: "series", "inverse" or "nonlinear". `ADiTConv` has the equations.
        order: The highest power of the series.
        beta: The weight of advection against attention.
        theta: The shift of the inverse.
        norm: Of the layers' adjacency: "row", "sym" or None.
        dropout: The rate of dropout after the encoder and each layer, and within the blocks.
        residual: Whether a layer's input is added to its output.
        batch_norm: Whether to normalize before each ReLU.
        edge_dim: The width of `edge_attr`. Blocks get each node's mean of it with their input.
        form: "standard", "molecule" or "ham".
        diffusion: False leaves attention out of the layers.
        gamma: The share of advection that takes two hops.
        blocks: The number of `AdvectionBlocks` after the encoder.
        block_kind: Their `kind`, "residual" or "maximum".
        block_norm: Their `norm`, "row" or "sym".
        directions: Theirs: "forward", "backward" or "both".

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> ADiT(8, 16, 3, heads=2)(x, edge_index).shape
        torch.Size([5, 3])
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
        form: str = "standard",
        diffusion: bool = True,
        gamma: float = 0.0,
        blocks: int = 0,
        block_kind: str = "residual",
        block_norm: str = "row",
        directions: str = "forward",
    ) -> None:
        super().__init__()
        check_count("ADiT", "in_channels", in_channels, 1)
        check_count("ADiT", "hidden_channels", hidden_channels, 1)
        check_count("ADiT", "out_channels", out_channels, 1)
        check_count("ADiT", "blocks", blocks, 0)
        check_count("ADiT", "num_layers", num_layers, 0 if blocks else 1)
        check_rate("ADiT", "dropout", dropout)
        self.residual = residual
        if form == "ham" and batch_norm:
            raise ValueError("ADiT: form='ham' has layer norm, so batch_norm must be false")
        standard = form == "standard"
        self.reads_booleans = not standard
        self.encoder = (Linear if standard else _Embedding)(in_channels, hidden_channels)
        self.blocks = self.lin_edge = None
        if blocks:
            settings = block_kind, directions, block_norm, dropout
            self.blocks = AdvectionBlocks(hidden_channels, blocks, *settings)
        if blocks and edge_dim is not None:
            self.lin_edge = Linear(edge_dim, hidden_channels, bias=False)
        self.edge_dim = edge_dim
        layer = hidden_channels, heads, solver, order, beta, theta, norm
        self.convs = torch.nn.ModuleList(
            ADiTConv(*layer, edge_dim=edge_dim, form=form, diffusion=diffusion, gamma=gamma)
            for _ in range(num_layers)
        )
        self.activations = torch.nn.ModuleList(
            _LayerNormActivation(hidden_channels, dropout)
            if form == "ham"
            else Activation(hidden_channels, batch_norm, dropout)
            for _ in range(num_layers + standard)
        )
        self.decoder = Linear(hidden_channels, out_channels)

    def reset_parameters(self) -> None:
        first = (layer for layer in (self.encoder, self.blocks, self.lin_edge) if layer is not None)
        for layer in (*first, *self.convs, *self.activations, self.decoder):
            layer.reset_parameters()

    def forward(
        self,
        x: Features | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        x, source = features_and_graph("ADiT", x, edge_index)
        if not (self.reads_booleans and _is_multi_hot(x)):
            check_input("ADiT", x, self.encoder)
        graph = as_graph(source, x.shape[0], edge_weight, batch)
        if self.edge_dim is not None:
            edge_attr = edge_features(source, edge_attr)
        z, activations = self.encoder(x), list(self.activations)
        check_edge_attr("ADiT", edge_attr, self.edge_dim, z, graph)
        if self.lin_edge is not None and edge_attr is not None:
            z = z + self.lin_edge(gather_edges(edge_attr, graph, "row"))
        if self.blocks is not None:
            z = self.blocks(z, graph)
        if len(activations) > len(self.convs):  # the standard form has one after the encoder
            z = activations.pop(0)(z)
        for conv, activation in zip(self.convs, activations, strict=True):
            z = activation(conv(z, graph, edge_attr=edge_attr), z if self.residual else None)
        return self.decoder(z)


def _is_multi_hot(x: Features) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.dtype == torch.bool and x.dim() == 2


class _Embedding(Linear):
    """The sum of a multi-hot row's embeddings."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, bias=False)

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.weight)

    def forward(self, x: Features) -> Tensor:
        if not _is_multi_hot(x):
            return super().forward(x)
        weight = self.weight
        check_width("ADiT", "x", x.shape[1], weight.shape[1])
        if x.device != weight.device:
            raise ValueError(f"ADiT: x is on {x.device} but the weight is on {weight.device}")
        return embed(x, weight)


class _LayerNormActivation(torch.nn.Module):
    """dropout(relu(layer_norm(x + residual)))"""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.norm = torch.nn.LayerNorm(channels)
        self.activation = Activation(channels, False, dropout)

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        z = x if residual is None else x + residual
        return self.activation(self.norm(z).to(x.dtype))  # a GPU's autocast widens it
