"""A two-layer MLP whose predictions are then propagated."""

from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._mlp import MLP
from fastdiff.nn import Diffusion, Linear
from fastdiff.ops import Features, spmm


class APPNP(Baseline):
    """An MLP, then personalized PageRank (Gasteiger et al., 2019).

        Z <- (1 - alpha) Â Z + alpha H,  from Z = H = MLP(X)

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        alpha: The probability of teleporting.
        steps: The number of sparse products, K.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> APPNP(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        alpha: float = 0.1,
        steps: int = 10,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout)
        self.mlp = MLP(in_channels, hidden_channels, out_channels, dropout=dropout)
        self.diffusion = Diffusion(self._fraction("alpha", alpha), 1 - alpha, steps=steps)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        return self.diffusion(self.mlp(x), graph)


class AMP(Baseline):
    """An MLP, then AirGNN's adaptive message passing (Liu et al., 2021).

        Z <- H + b (Â Z - H),  from Z = H = MLP(X)
        b = max(0, 1 - shrinkage / (2 (1 - shrinkage) |Â Z - H|)) for each node

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        shrinkage: The paper's lambda, under 1.
        steps: The number of sparse products, K.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> AMP(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        shrinkage: float = 0.5,
        steps: int = 10,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout)
        self.mlp = MLP(in_channels, hidden_channels, out_channels, dropout=dropout)
        self.steps = self._count("steps", steps)
        self.threshold = self._rate("shrinkage", shrinkage) / (2 * (1 - shrinkage))

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        z = start = self.mlp(x)
        for _ in range(self.steps):
            change = spmm(z, graph, "sym", self_loops=True) - start
            length = change.norm(dim=1, keepdim=True)
            share = (length - self.threshold).relu() / length.where(length > 0, 1)
            z = start.addcmul(share, change)
        return z


class DAGNN(Baseline):
    """An MLP, then a gated sum over hops (Liu et al., 2020).

        sum_k sigmoid(w . Z_k + b) Z_k for each node,  with Z_k = Â^k MLP(X)

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        steps: The number of sparse products, K.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> DAGNN(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        steps: int = 10,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout)
        self.mlp = MLP(in_channels, hidden_channels, out_channels, dropout=dropout)
        self.steps = self._count("steps", steps)
        self.gate = Linear(out_channels, 1)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        z = self.mlp(x)
        out = self.gate(z).sigmoid() * z
        for _ in range(self.steps):
            z = spmm(z, graph, "sym", self_loops=True)
            out = out.addcmul(self.gate(z).sigmoid(), z)
        return out
