"""GraphTrans (Wu et al., 2021): a GCN, then a Transformer over each graph's nodes."""

import torch
from torch import Tensor
from torch.nn import Dropout, LayerNorm, Module, ModuleList, functional

from fastdiff.graph import Graph
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._gcn import GCN
from fastdiff.models.baselines._mlp import MLP
from fastdiff.nn import Linear
from fastdiff.ops import Features, in_batch_order


class GraphTrans(Baseline):
    """A GCN, then a softmax Transformer over each graph's nodes (Wu et al., 2021).

    As in ADiT's baseline, there is no positional encoding and no readout token. Time is quadratic
    in a graph's size. Attention weights have no dropout, which lets PyTorch's fused attention run
    in linear memory.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        num_layers: The number of convolutions.
        encoder_layers: The number of Transformer layers.
        heads: The number of attention heads.
        dropout: The rate of dropout in the hidden layers.
        batch_norm: Normalize before each ReLU.
        edge_dim: The width of `edge_attr`, [E, edge_dim], which then enters the messages.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GraphTrans(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    has_irregular_cost = True  # attention is quadratic

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        encoder_layers: int = 2,
        heads: int = 4,
        dropout: float = 0.0,
        batch_norm: bool = False,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(edge_dim=edge_dim)
        width, heads = hidden_channels, self._heads(heads, hidden_channels)
        self.gcn = GCN(
            in_channels,
            width,
            width,
            num_layers=num_layers,
            dropout=dropout,
            batch_norm=batch_norm,
            classifier=True,
            edge_dim=edge_dim,
        )
        self.norm_in, self.norm_out = LayerNorm(width), LayerNorm(width)
        self.layers = ModuleList(
            _EncoderLayer(width, heads, dropout)
            for _ in range(self._count("encoder_layers", encoder_layers))
        )
        self.decoder = Linear(width, out_channels)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        z = self.norm_in(self.gcn(x, graph, edge_attr=edge_attr))
        return self.decoder(self.norm_out(in_batch_order(self._encode, graph, z)))

    def _encode(self, graph: Graph, z: Tensor) -> Tensor:
        for layer in self.layers:
            z = layer(z, graph.segments.sizes)
        return z


class _EncoderLayer(Module):
    """PyTorch's `TransformerEncoderLayer` on each graph of a batch, with no padding."""

    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.lin_in = Linear(channels, 3 * channels)
        torch.nn.init.xavier_uniform_(self.lin_in.weight)
        self.lin_out = Linear(channels, channels)
        self.mlp = MLP(channels, 4 * channels, channels, dropout=dropout)
        self.norms = ModuleList(LayerNorm(channels) for _ in range(2))
        self.dropout = Dropout(dropout)

    def forward(self, z: Tensor, sizes: list[int]) -> Tensor:
        qkv = self.lin_in(z).unflatten(1, (3, 1, self.heads, -1)).movedim(0, 3)
        graphs = [functional.scaled_dot_product_attention(*own) for own in qkv.split(sizes, 3)]
        mixed = torch.cat(graphs, 2)[0].transpose(0, 1).flatten(1)
        z = self.norms[0](z + self.dropout(self.lin_out(mixed)))
        return self.norms[1](z + self.dropout(self.mlp(z)))
