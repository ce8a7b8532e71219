"""dropout(relu(batch_norm(x + residual))) in one pass over the rows, after one for statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.kernels import activation as kernels
from fastdiff.kernels.activation import Centered, ColumnSums, Gate, Statistics
from fastdiff.ops._function import Gradients, Op, Saved


class Group(Protocol):
    """What batch norm needs of `fastdiff.distributed.ProcessGroup`, which ops cannot import."""

    def total(self, partial: Tensor) -> Tensor:
        """The sum over all processes."""

    def moments(self, mean: Tensor, variance: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, variance and count of all processes' rows."""


@dataclass
class Activate(Op):
    """Inputs: x and residual [N, F]; batch norm's weight and bias [F] in the accumulator type.

    All but x may be None, and the weights are given exactly when the statistics are.
    """

    statistics: Statistics | None
    training: bool
    dropout: float  # 0 outside training
    group: Group | None = None
    name = "activation"
    _seed: Tensor | None = None  # of the kernel's mask, which second derivatives must use too
    _called = False  # whether the kernel has updated the running statistics already
    _all_rows: Tensor | None = None  # of all processes

    def reference(
        self, x: Tensor, residual: Tensor | None, weight: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        if self.group is not None and self.training:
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
        running_mean, running_variance, batches, momentum, _ = self.statistics
        batches += 1
        unbiased = variance * (rows / (rows - 1))
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
        running_variance.lerp_(unbiased.to(running_variance.dtype), momentum)

    def _scales(self, x: Tensor, residual: Tensor | None, weight: Tensor) -> Tensor:
        assert self.statistics is not None
        scales, sums = weight.new_empty((3, x.shape[1])), None
        if self.training:
            sums = kernels.column_moments(Centered(x, residual), first_row=scales)
        if sums is not None and self.group is not None:
            offset, square = sums.partials.sum(0) / len(x)
            variance = square.addcmul_(offset, offset, value=-1).clamp_(min=0)
            scales[0], variance, rows = self.group.moments(scales[0] + offset, variance, len(x))
            around_mean = torch.stack([torch.zeros_like(variance), variance * rows])
            sums, self._all_rows = ColumnSums(around_mean[None], 0, rows), rows
        kernels.batch_norm(sums, weight.contiguous(), self.statistics, scales)
        return scales

    def forward(
        self,
        needs: Sequence[bool],
        x: Tensor,
        residual: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
    ) -> tuple[Tensor, Saved]:
        self._called = True
        if self.dropout:
            self._seed = torch.randint(2**62, (1,), device=x.device)
        scales = scale = None
        if weight is not None and bias is not None:
            scales = self._scales(x, residual, weight)
            scale, bias = scales[1], bias.contiguous()
        # The first row of the scales is the mean.
        out = kernels.activate(Centered(x, residual, scales), scale, bias, self.dropout, self._seed)
        return out, (out, scales)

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
        out, scales = saved
        centered, gate = Centered(x, residual, scales), Gate(grad, out, 1 / (1 - self.dropout))
        if scales is None:
            grad_x = kernels.activate_backward(centered, gate)
            return grad_x, grad_x if needs[1] else None, None, None
        sums = kernels.column_moments(centered, gate)
        grad_weight, grad_bias, *through_moments = kernels.batch_norm_backward(sums, scales)
        if not self.training:
            through_moments = []
        elif self.group is not None:  # x needs the sums of all processes; DDP adds the weights'
            total = self.group.total(sums.partials.sum(0, keepdim=True))
            sums = ColumnSums(total, 0, self._all_rows)
            _, _, *through_moments = kernels.batch_norm_backward(sums, scales)
        grad_x = kernels.activate_backward(centered, gate, scales[1], *through_moments)
        return grad_x, grad_x if needs[1] else None, grad_weight, grad_bias
