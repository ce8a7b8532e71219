"""DIFFormer (Wu et al., 2023), in the form that ADiT's paper compares against."""

from torch import Tensor
from torch.nn import Module, ModuleList

from fastdiff.graph import Graph
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._gcn import Convolution, gcn_adjacency
from fastdiff.nn import Activation, Linear
from fastdiff.ops import Features, linear_attention


class DIFFormer(Baseline):
    """A GCN beside ADiT's linear attention C (Wu et al., 2023).

        Z <- ReLU((U + Z) / 2),  U = (mean_h C_h Z W_h + GCN(Z)) / 2

    This is the form that ADiT's paper compares against. The original normalizes queries and keys as
    whole matrices, and has layer norm and no ReLU.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        num_layers: The number of layers.
        heads: The number of attention heads.
        dropout: The rate of dropout in the hidden layers.
        batch_norm: Normalize before each ReLU.
        edge_dim: The width of `edge_attr`, [E, edge_dim], which then enters the messages.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> DIFFormer(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        heads: int = 1,
        dropout: float = 0.0,
        batch_norm: bool = False,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(edge_dim=edge_dim)
        self.encoder = Linear(in_channels, hidden_channels)
        self.layers = ModuleList(
            _Layer(hidden_channels, self._count("heads", heads), edge_dim)
            for _ in range(self._count("num_layers", num_layers))
        )
        self.activations = ModuleList(
            Activation(hidden_channels, batch_norm, dropout) for _ in range(num_layers + 1)
        )
        self.decoder = Linear(hidden_channels, out_channels)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        first, *activations = self.activations
        z = first(self.encoder(x))
        for layer, activation in zip(self.layers, activations, strict=True):
            z = activation(z.lerp(layer(z, graph, edge_attr).to(z.dtype), 0.5))
        return self.decoder(z)


class GlobalAttention(Module):
    """[C_1 z, ..., C_heads z], with queries and keys from z: [N, d] -> [N, heads d]"""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.lin_query = Linear(channels, heads * channels)
        self.lin_key = Linear(channels, heads * channels)

    def forward(self, z: Tensor, graph: Graph) -> Tensor:
        q, k = (lin(z).unflatten(1, (self.heads, -1)) for lin in (self.lin_query, self.lin_key))
        return linear_attention(q, k, z.to(q.dtype), graph).flatten(1)


class _Layer(Module):
    def __init__(self, channels: int, heads: int, edge_dim: int | None) -> None:
        super().__init__()
        self.attention = GlobalAttention(channels, heads)
        self.lin_value = Linear(heads * channels, channels)  # C (Z W) = (C Z) W
        self.conv = Convolution(channels, channels, edge_dim)

    def forward(self, z: Tensor, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        far = self.lin_value(self.attention(z, graph)) / self.attention.heads
        return (far + self.conv(z, gcn_adjacency(graph, z.dtype), edge_attr)) / 2
