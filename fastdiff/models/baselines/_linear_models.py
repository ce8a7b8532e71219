"""Logistic regression on diffused features.

The weights are applied before the diffusion. That is the same function, and the sparse products
are then as narrow as the output.
"""

import torch
from torch import Tensor
from torch.nn import Parameter

from fastdiff.graph import Graph
from fastdiff.models.baselines._base import Baseline
from fastdiff.nn import Diffusion, Linear
from fastdiff.ops import Features


class SGC(Baseline):
    """A linear model of smoothed features, `Â^K X W + b` (Wu et al., 2019).

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: Unused, since there is no hidden layer.
        out_channels: The width of the output.
        steps: The number of sparse products, K.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> SGC(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        steps: int = 2,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout)
        self.lin = Linear(in_channels, out_channels, bias=False)
        self.bias = Parameter(torch.zeros(out_channels))
        self.diffusion = Diffusion(0, 1, steps=self._count("steps", steps))

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        return self.diffusion(self.lin(x), graph) + self.bias


class DGC(SGC):
    """`SGC` in many short Euler steps (Wang et al., 2021).

        ((1 - T / K) I + (T / K) Â)^K X W + b

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: Unused, since there is no hidden layer.
        out_channels: The width of the output.
        time: The time of diffusion, T. Above `steps` the model is unstable, and warns.
        steps: The number of sparse products, K.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> DGC(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        time: float = 5.27,
        steps: int = 250,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(
            in_channels, hidden_channels, out_channels, steps=steps, input_dropout=input_dropout
        )
        self.diffusion = Diffusion(0, 1, self._positive("time", time) / steps, steps)
