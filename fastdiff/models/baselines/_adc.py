"""Adaptive diffusion convolution (Zhao et al., 2021)."""

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from fastdiff.graph import Graph
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._heat import poisson
from fastdiff.nn import Activation, Linear, affine, check_operands
from fastdiff.ops import Features, spmm

_SHORTEST_TIME = 1e-6


class ADC(Baseline):
    """Adaptive diffusion convolution (Zhao et al., 2021): two layers with learned times t.

        Z <- sum_(k <= K) e^-t t^k / k! Â^k Z W + b

    Every input channel of a layer has its own t. As in the paper, the trainer steps the times on
    the validation loss (Adam, rate 0.01), so the validation score is optimistic.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        time: The first value of every t.
        steps: The highest power, K.
        dropout: The rate of dropout in the hidden layers.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> ADC(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        time: float = 5.0,
        steps: int = 9,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout)
        time, steps = self._positive("time", time), self._count("steps", steps)
        self.first = _HeatLayer(in_channels, hidden_channels, time, steps)
        self.activation = Activation(hidden_channels, False, dropout)
        self.second = _HeatLayer(hidden_channels, out_channels, time, steps)

    def validation_parameters(self) -> list[Parameter]:
        """The trainer steps these on the validation loss, and not on the training loss."""
        return [self.first.time, self.second.time]

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        return self.second(self.activation(self.first(x, graph)), graph)


class _HeatLayer(Module):
    """sum_k Â^k x diag(c_k) W + b. With c_k folded into W, sparse features stay sparse."""

    def __init__(self, in_channels: int, out_channels: int, time: float, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.lin = Linear(in_channels, out_channels)
        self.time = Parameter(torch.full((in_channels,), time))

    def forward(self, x: Features, graph: Graph) -> Tensor:
        check_operands("ADC", x, self.lin)
        weight = self.lin.weight
        *lower, top = poisson(self.time.clamp(min=_SHORTEST_TIME), self.steps + 1)
        z = affine(x, weight * top)
        for coefficients in reversed(lower):
            z = spmm(z, graph, "sym", self_loops=True) + affine(x, weight * coefficients)
        return z + self.lin.bias
