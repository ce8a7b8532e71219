"""From a backbone's outputs per node to one prediction per pair of nodes, or per graph.

An "affine" decoder has no weights of its own where it commutes with the selection or the pooling:
the backbone's last layer serves as it.
"""

import torch
from torch import Tensor
from torch.nn import Dropout, Identity, Module, ReLU, Sequential

from fastdiff.graph import Graph, check_choice
from fastdiff.nn import Linear
from fastdiff.ops import pool


class EdgeDecoder(Module):
    """An affine map or an MLP of [z_u, z_v], or ("symmetric") an MLP of [z_u z_v, z_u + z_v].

    [N, in_channels] and pairs [2, P] -> [P, out_channels]
    """

    def __init__(self, hidden_channels: int, out_channels: int, kind: str) -> None:
        super().__init__()
        check_choice("an edge task", "decoder", kind, ("affine", "mlp", "symmetric"))
        self.kind = kind
        affine = kind == "affine"
        self.in_channels = 2 * out_channels if affine else hidden_channels
        self.mlp = None if affine else _mlp(2 * hidden_channels, hidden_channels, out_channels)

    def forward(self, z: Tensor, pairs: Tensor) -> Tensor:
        if self.mlp is None:
            as_source, as_target = z.chunk(2, 1)
            return as_source.index_select(0, pairs[0]) + as_target.index_select(0, pairs[1])
        source, target = (z.index_select(0, ends) for ends in pairs)
        parts = [source, target] if self.kind == "mlp" else [source * target, source + target]
        return self.mlp(torch.cat(parts, 1))


class GraphDecoder(Module):
    """An affine map or an MLP of each graph's mean, sum or maximum.

    [N, in_channels] -> [G, out_channels]
    """

    def __init__(self, hidden_channels: int, out_channels: int, is_mlp: bool, pooling: str) -> None:
        super().__init__()
        check_choice("a graph task", "pooling", pooling, ("mean", "sum", "max"))
        self.pooling = pooling
        self.in_channels = hidden_channels
        self.mlp: Module
        if is_mlp:
            self.mlp = _mlp(hidden_channels, hidden_channels, out_channels)
        elif pooling != "mean":  # a sum would repeat the bias for each node
            self.mlp = Linear(hidden_channels, out_channels)
        else:
            self.in_channels, self.mlp = out_channels, Identity()

    def forward(self, z: Tensor, graph: Graph) -> Tensor:
        return self.mlp(pool(z, graph, self.pooling))


class JointHead(Module):
    """An MLP of a graph's pooled row beside its extras, whose last columns are a fingerprint.

    Fingerprints can tell every training molecule apart. With most of their bits dropped, the graph
    model still has something to learn.

    [G, channels] and [G, extra_channels] -> [G, out_channels]
    """

    def __init__(
        self,
        channels: int,
        extra_channels: int,
        bits: int,
        out_channels: int,
        dropout: float,
        fingerprint_dropout: float,
    ) -> None:
        super().__init__()
        self._dense = extra_channels - bits
        self.extras = torch.nn.Linear(extra_channels, channels)
        with torch.no_grad():  # so that a bit which training never sees adds nothing
            self.extras.weight[:, self._dense :] = 0
        self.drop_bits = Dropout(fingerprint_dropout)
        self.mlp = Sequential(ReLU(), Dropout(dropout), Linear(channels, out_channels))

    def forward(self, pooled: Tensor, extras: Tensor) -> Tensor:
        if self.training:
            dense, bits = extras.tensor_split([self._dense], 1)
            extras = torch.cat([dense, self.drop_bits(bits)], 1)
        return self.mlp(pooled + self.extras(extras)).to(pooled.dtype)


def _mlp(in_channels: int, hidden_channels: int, out_channels: int) -> Module:
    return Sequential(
        Linear(in_channels, hidden_channels), ReLU(), Linear(hidden_channels, out_channels)
    )
