"""What follows a layer: residual, batch norm, ReLU and dropout."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff import _native
from fastdiff._pool import SMALLEST_BYTES
from fastdiff._tracing import is_tracing
from fastdiff.kernels.activation import Statistics
from fastdiff.nn._hooks import is_unmodified
from fastdiff.ops import Activate, Group, check_floats, check_like_x, check_rate, check_width


class Activation(torch.nn.Module):
    """dropout(relu(batch_norm(x + residual))), fused. [N, channels] -> [N, channels]"""

    group: Group | None = None  # set while several processes train, each on some of the rows

    def __init__(self, channels: int, batch_norm: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        self.channels = channels
        self.dropout = check_rate("Activation", "dropout", dropout)
        self.norm = torch.nn.BatchNorm1d(channels) if batch_norm else None

    def reset_parameters(self) -> None:
        if self.norm is not None:
            self.norm.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.channels}, dropout={self.dropout}"

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        check_floats("Activation", "x", x, "N", str(self.channels))
        check_width("Activation", "x", x.shape[1], self.channels)
        if residual is not None:
            check_like_x("Activation", "residual", residual, x, weight=True)
            residual = residual.to(x.dtype).expand_as(x)
        dropout, norm = self.dropout if self.training else 0.0, self.norm
        if is_tracing():  # the compiler fuses these itself
            z = x if residual is None else x + residual
            return functional.dropout((z if norm is None else norm(z)).relu(), dropout)
        if norm is not None and not _fuses(norm):  # SyncBatchNorm, say
            x, residual, norm = norm(x if residual is None else x + residual), None, None
        if norm is None and not dropout and x.nbytes < SMALLEST_BYTES:  # torch's call costs less
            return x.relu() if residual is None else (x + residual).relu_()
        if norm is None:
            return Activate(None, False, dropout)(x, residual, None, None)
        check_width("Activation", "x", x.shape[1], norm.num_features)
        check_like_x("Activation", "batch norm's weight", norm.weight, x, weight=True)
        mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
        assert mean is not None and variance is not None and batches is not None
        if norm.training and x.shape[0] < 2 and self.group is None:
            raise ValueError(f"batch norm needs at least 2 nodes to train on, got {len(x)}")
        momentum = 1 / (int(batches) + 1) if norm.momentum is None else norm.momentum
        statistics = Statistics(mean, variance, batches, momentum, norm.eps)
        weight, bias = (t.to(_native.accumulator(x.dtype)) for t in (norm.weight, norm.bias))
        return Activate(statistics, norm.training, dropout, self.group)(x, residual, weight, bias)


def _fuses(norm: torch.nn.BatchNorm1d) -> bool:
    """Whether the kernels can stand in for it. They write to its buffers, and check nothing."""
    if not (is_unmodified(norm, torch.nn.BatchNorm1d) and norm.track_running_stats):
        return False
    weight, batches = norm.weight, norm.num_batches_tracked
    if weight is None or batches is None or batches.dtype != torch.int64:
        return False
    shape, device = weight.shape, weight.device
    vectors = norm.bias, norm.running_mean, norm.running_var
    return (shape, device) == ((norm.num_features,), batches.device) and all(
        t is not None and t.shape == shape and t.device == device for t in vectors
    )
