"""GraphGPS (Rampasek et al., 2022) with a GCN and Performer attention."""

import math

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Dropout, Module, ModuleList, functional

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._gcn import Convolution, gcn_adjacency
from fastdiff.models.baselines._mlp import MLP
from fastdiff.nn import Linear, affine
from fastdiff.ops import Features, LowRankProduct, in_batch_order

_FEATURE_FLOOR = 1e-3  # keeps every denominator positive


class GraphGPS(Baseline):
    """A GCN beside Performer attention (Rampasek et al., 2022).

        U = BN(Z + GCN(Z)) + BN(Z + Performer(Z)),  Z <- BN(U + FFN(U))

    There is no positional encoding, as in ADiT's baseline. Performer has ReLU random features,
    drawn once. Unlike PyG's, its result does not depend on the other graphs of a batch.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        num_layers: The number of layers.
        heads: The number of attention heads.
        dropout: The rate of dropout in the hidden layers.
        edge_dim: The width of `edge_attr`, [E, edge_dim], which then enters the messages.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GraphGPS(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        heads: int = 4,
        dropout: float = 0.0,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(edge_dim=edge_dim)
        heads, dropout = self._heads(heads, hidden_channels), self._rate("dropout", dropout)
        self.encoder = Linear(in_channels, hidden_channels)
        self.layers = ModuleList(
            _Layer(hidden_channels, heads, dropout, edge_dim)
            for _ in range(self._count("num_layers", num_layers))
        )
        self.decoder = Linear(hidden_channels, out_channels)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        z = self.encoder(x)
        for layer in self.layers:
            z = layer(z, graph, edge_attr)
        return self.decoder(z)


class _Layer(Module):
    """PyG's `GPSConv`, except that it pads nothing: there, padding enters the denominators."""

    def __init__(self, channels: int, heads: int, dropout: float, edge_dim: int | None) -> None:
        super().__init__()
        self.conv = Convolution(channels, channels, edge_dim)
        self.attention = _Performer(channels, heads)
        self.mlp = MLP(channels, 2 * channels, channels, dropout=dropout)
        self.norms = ModuleList(BatchNorm1d(channels) for _ in range(3))
        self.dropout = Dropout(dropout)

    def forward(self, z: Tensor, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        near = self.conv(z, gcn_adjacency(graph, z.dtype), edge_attr)
        far = in_batch_order(self.attention, graph, z)
        both = self.norms[0](z + self.dropout(near)) + self.norms[1](z + self.dropout(far))
        return self.norms[2](both + self.dropout(self.mlp(both)))


class _Performer(Module):
    """Attention with weights phi(q) . phi(k), where phi is the ReLU of d log d random features."""

    projection: Tensor

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads, width = heads, channels // heads
        self.lin_query, self.lin_key, self.lin_value = (
            Linear(channels, channels, bias=False) for _ in range(3)
        )
        self.lin_out = Linear(channels, channels)
        features = max(width, int(width * math.log(width)))
        rotations = torch.linalg.qr(torch.randn(math.ceil(features / width), width, width)).Q
        self.register_buffer("projection", rotations.mT.flatten(0, 1)[:features].clone())

    def forward(self, graph: Graph, z: Tensor) -> Tensor:
        segments, heads = graph.segments, []
        maps = self.lin_query, self.lin_key, self.lin_value
        for q, k, value in zip(*(lin(z).chunk(self.heads, 1) for lin in maps), strict=True):
            q, k = (affine(t, self.projection).relu() + _FEATURE_FLOOR for t in (q, k))
            operands = map(_native.widen_float16, (q, k, functional.pad(value, (0, 1), value=1)))
            sums = LowRankProduct(segments, q.shape[1])(*operands)
            heads.append((sums[:, :-1] / sums[:, -1:]).to(value.dtype))
        return self.lin_out(torch.cat(heads, 1))
