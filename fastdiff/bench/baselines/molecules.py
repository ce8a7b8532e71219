"""ADiT on a batch of small graphs: padded blocks, with the linear maps on unpadded rows."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from fastdiff.bench.baselines.attention import Layer, unit


class Padding(NamedTuple):
    adjacency: Tensor  # [graphs, 1, n, n], row-normalized
    real: Tensor  # [graphs, 1, 1, n], 1 for a node and 0 for padding
    slots: Tensor  # [N], each node's row among the graphs * n

    @staticmethod
    def of(data: Data) -> "Padding":
        matrix = to_dense_adj(data.edge_index.flip(0), data.batch)
        matrix /= matrix.sum(2, keepdim=True).clamp_min(1)
        real = torch.arange(matrix.shape[1], device=matrix.device) < data.batch.bincount()[:, None]
        return Padding(matrix[:, None], real[:, None, None].float(), real.flatten().nonzero()[:, 0])

    def pad(self, x: Tensor) -> Tensor:
        """[N, H, d] -> [graphs, H, n, d]"""
        graphs, _, n, _ = self.adjacency.shape
        padded = x.new_zeros(graphs * n, *x.shape[1:]).index_copy_(0, self.slots, x)
        return padded.unflatten(0, (graphs, n)).transpose(1, 2)

    def unpad(self, z: Tensor) -> Tensor:
        """[graphs, H, n, d] -> [N, H, d]"""
        return z.transpose(1, 2).flatten(0, 1).index_select(0, self.slots)


def _operator(layer: Layer, padding: Padding, x: Tensor) -> Tensor:
    """C + beta A, [graphs, H, n, n]. No node gathers from the padding."""
    query, key = (
        padding.pad(unit(linear(x, lin.weight, lin.bias).unflatten(1, (layer.heads, -1))))
        for lin in (layer.query, layer.key)
    )
    scores = query @ key.mT + padding.real
    return (scores / scores.sum(3, keepdim=True)).add(padding.adjacency, alpha=layer.beta)


def series_layer(layer: Layer, padding: Padding, x: Tensor) -> Tensor:
    operator, z, terms = _operator(layer, padding, x), padding.pad(x[:, None]), []
    for _ in range(layer.order):
        z = operator @ z
        terms.append(padding.unpad(z).flatten(1))
    weights = layer.out.weight.unflatten(1, (layer.heads, layer.order + 1, -1)).unbind(2)
    return layer.combine([x, *terms], [weights[0].sum(1), *(w.flatten(1) for w in weights[1:])])


def inverse_layer(layer: Layer, padding: Padding, x: Tensor) -> Tensor:
    operator = _operator(layer, padding, x)
    system = (1 + layer.theta) * torch.eye(operator.shape[2], device=x.device) - operator
    # With fewer nodes than channels, inverting and multiplying beats triangular solves.
    z = torch.linalg.inv_ex(system).inverse @ padding.pad(x[:, None])
    return layer.combine([padding.unpad(z).flatten(1)], [layer.out.weight])
