"""dropout(relu(batch_norm(x + residual))) in one pass over the rows, after one for statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff import _native
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._kernels import activation as kernels
from fastdiff.ops._kernels.activation import Centered, Gate


class Peers(Protocol):
    """The processes that hold the other rows of a batch."""

    def total(self, partial: Tensor) -> Tensor:
        """The sum over all processes."""

    def pool(self, mean: Tensor, variance: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The same three of all processes' rows."""


class Statistics(NamedTuple):
    """Batch norm's running statistics, which training updates and evaluation uses."""

    mean: Tensor
    variance: Tensor
    momentum: float
    eps: float


@dataclass
class Activate(Op):
    """Inputs: x and residual [N, F]; batch norm's weight and bias [F] in the accumulator type.

    All but x may be None, and the weights are given exactly when the statistics are.
    """

    statistics: Statistics | None
    training: bool
    dropout: float  # 0 outside training
    peers: Peers | None = None
    name = "activation"
    _seed: Tensor | None = None  # once the kernel has drawn a mask, the reference repeats that call
    _called = False
    _rows: Any = 0  # that the moments were taken of

    def reference(
        self, x: Tensor, residual: Tensor | None, weight: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        if self.peers is not None and self.training:
            raise NotImplementedError("batch norm over several processes needs the native kernels")
        z = x if residual is None else x + residual
        if self.statistics is not None and weight is not None and bias is not None:
            if self.training:
                variance, mean = torch.var_mean(z, 0, correction=0)
                if not self._called:
                    self._track(mean.detach(), variance.detach(), len(z))
            else:
                mean, variance = self.statistics[:2]
            z = (z - mean) * (variance + self.statistics.eps).rsqrt() * weight + bias
        if self._seed is None:
            return functional.dropout(z.relu(), self.dropout)
        return z.relu() * kernels.drop(z.new_ones(z.shape), self.dropout, self._seed)

    def _track(self, mean: Tensor, variance: Tensor, rows: int) -> None:
        assert self.statistics is not None
        running_mean, running_variance, momentum, _ = self.statistics
        unbiased = variance * (rows / (rows - 1))
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
        running_variance.lerp_(unbiased.to(running_variance.dtype), momentum)

    def _moments(self, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        assert self.statistics is not None
        dtype = _native.accumulator(x.dtype)
        if not self.training:
            return self.statistics.mean.to(dtype, copy=True), self.statistics.variance.to(dtype)
        # Sums around the first row do not cancel when the mean dwarfs the deviation.
        origin = (x[0] if residual is None else x[0] + residual[0]).to(dtype)
        offset, square = kernels.column_moments(Centered(x, residual, origin)) / len(x)
        variance = square.addcmul_(offset, offset, value=-1).clamp_(min=0)
        mean, self._rows = origin + offset, len(x)
        if self.peers is not None:
            mean, variance, self._rows = self.peers.pool(mean, variance, len(x))
        mean, variance = mean.to(dtype), variance.to(dtype)
        self._track(mean, variance, self._rows)
        return mean, variance

    def forward(
        self,
        needs: Sequence[bool],
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
    ) -> tuple[Tensor, Any]:
        self._called = True
        if self.statistics is None or weight is None or bias is None:
            mean = bias = x.new_zeros(x.shape[1], dtype=_native.accumulator(x.dtype))
            scale = inverse_deviation = mean + 1
        else:
            mean, variance = self._moments(x, residual)
            inverse_deviation = (variance + self.statistics.eps).rsqrt()
            scale = weight * inverse_deviation
        if self.dropout:
            self._seed = torch.randint(2**62, (1,), device=x.device)
        centered = Centered(x, residual, mean)
        out = kernels.activate(centered, scale, bias.contiguous(), self.dropout, self._seed)
        return out, (out, mean, scale, inverse_deviation)

    def backward(
        self,
        needs: Sequence[bool],
        grad: Tensor,
        saved: Any,
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
    ) -> Gradients:
        """With g the gate and s the inverse deviation, training gives t the gradient
        scale (g - mean(g) - t s^2 mean(g t))."""
        out, mean, scale, inverse_deviation = saved
        centered, gate = Centered(x, residual, mean), Gate(grad, out, 1 / (1 - self.dropout))
        grad_weight = grad_bias = slope = offset = None
        if self.statistics is not None:
            sums = kernels.column_moments(centered, gate)
            grad_bias, moment = sums.to(scale.dtype, copy=True)
            grad_weight = moment * inverse_deviation
            if self.training:
                gates, spread = grad_bias, grad_weight
                if self.peers is not None:  # the weights keep this process's share
                    gates, moment = self.peers.total(sums).to(scale.dtype)
                    spread = moment * inverse_deviation
                per_row = scale / -self._rows
                slope, offset = per_row * inverse_deviation * spread, per_row * gates
        grad_x = kernels.activate_backward(centered, gate, scale, slope, offset)
        return grad_x, grad_x if needs[1] else None, grad_weight, grad_bias
