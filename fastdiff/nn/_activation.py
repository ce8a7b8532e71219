"""What follows a layer: residual, batch norm, ReLU and dropout."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff import _native
from fastdiff._tracing import is_tracing
from fastdiff.nn._plain import is_plain
from fastdiff.ops._activation import Activate, Peers, Statistics
from fastdiff.ops._checks import check_floats, check_like_x, check_rate, check_width


class Activation(torch.nn.Module):
    """dropout(relu(batch_norm(x + residual))), fused. [N, channels] -> [N, channels]"""

    peers: Peers | None = None  # set while several processes train, each on some of the rows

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
        if norm is None:
            return Activate(None, False, dropout)(x, residual, None, None)
        check_width("Activation", "x", x.shape[1], norm.num_features)
        check_like_x("Activation", "batch norm's weight", norm.weight, x, weight=True)
        assert norm.running_mean is not None and norm.running_var is not None
        assert norm.num_batches_tracked is not None
        if norm.training:
            if len(x) < 2 and self.peers is None:
                raise ValueError(f"batch norm needs at least 2 nodes to train on, got {len(x)}")
            norm.num_batches_tracked += 1
        momentum = (
            1 / max(1, int(norm.num_batches_tracked)) if norm.momentum is None else norm.momentum
        )
        statistics = Statistics(norm.running_mean, norm.running_var, momentum, norm.eps)
        weight, bias = (t.to(_native.accumulator(x.dtype)) for t in (norm.weight, norm.bias))
        return Activate(statistics, norm.training, dropout, self.peers)(x, residual, weight, bias)


def _fuses(norm: torch.nn.BatchNorm1d) -> bool:
    return (
        is_plain(norm, torch.nn.BatchNorm1d)
        and norm.track_running_stats
        and all(t is not None for t in (norm.weight, norm.bias, norm.running_mean))
    )
