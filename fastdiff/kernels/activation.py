"""Residual, batch norm, ReLU and dropout."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native

_MAX_CHUNKS = 512
_MIN_CHUNK_ROWS = 128


class Centered(NamedTuple):
    """t = x + residual - center"""

    x: Tensor
    residual: Tensor | None = None
    center: Tensor | None = None


class Gate(NamedTuple):
    """The gradient behind ReLU and dropout: grad * gain where out > 0."""

    grad: Tensor
    out: Tensor
    gain: float


class Statistics(NamedTuple):
    """Batch norm's running statistics, which training updates and evaluation uses."""

    mean: Tensor
    variance: Tensor
    batches: Tensor
    momentum: float
    eps: float


class ColumnSums(NamedTuple):
    partials: Tensor  # [chunks, 2, F] in float64
    rows: int
    all_rows: Tensor | None = None  # the count over several processes, which replaces `rows`


def column_moments(
    centered: Centered, gate: Gate | None = None, first_row: Tensor | None = None
) -> ColumnSums:
    """The column sums of (gate, gate t), for the backward pass.

    Without a gate they are those of (t, t t), centered on t's first row, which `first_row` gets.
    """
    rows, width = centered.x.shape
    chunk_rows = max(_MIN_CHUNK_ROWS, -(-rows // _MAX_CHUNKS))
    partials = _native.empty(centered.x, (-(-rows // chunk_rows), 2, width), torch.float64)
    target = _native.target(centered.x)
    _native.extension.column_moments(target, centered, gate, chunk_rows, partials, first_row)
    return ColumnSums(partials, rows)


def batch_norm(
    sums: ColumnSums | None, weight: Tensor, running: Statistics, scales: Tensor
) -> None:
    """Fills scales [3, F] with the mean, weight / deviation and 1 / deviation.

    In training these come from `sums`, centered on scales[0], and they update `running`. Without
    sums they come from `running`.
    """
    given = running
    if any(t.dtype != scales.dtype or not t.is_contiguous() for t in running[:2]):
        mean, variance = (t.to(scales.dtype).contiguous() for t in running[:2])
        running = running._replace(mean=mean, variance=variance)
    _native.extension.batch_norm(_native.target(scales), sums, weight, running, scales)
    if running is not given and sums is not None:
        given.mean.copy_(running.mean)
        given.variance.copy_(running.variance)


def batch_norm_backward(sums: ColumnSums, scales: Tensor) -> tuple[Tensor, ...]:
    """The gradients of the weight and the bias, and `activate_backward`'s slope and offset."""
    out = scales.new_empty((4, scales.shape[1]))
    _native.extension.batch_norm_backward(_native.target(scales), sums, scales, out)
    return out.unbind()


def activate(
    centered: Centered,
    scale: Tensor | None,
    shift: Tensor | None,
    dropout: float,
    seed: Tensor | None,
    rectify: bool = True,
) -> Tensor:
    """dropout(relu(t scale + shift)), without the ReLU unless `rectify`."""
    out = _native.empty_like(centered.x)
    target = _native.target(out)
    _native.extension.activate(target, centered, scale, shift, rectify, dropout, seed, out)
    return out


def drop(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Dropout alone, with the mask that `activate` has for this seed."""
    return activate(Centered(x), None, None, rate, seed, rectify=False)


def activate_backward(
    centered: Centered,
    gate: Gate,
    scale: Tensor | None = None,
    slope: Tensor | None = None,
    offset: Tensor | None = None,
) -> Tensor:
    """gate scale + t slope + offset"""
    out = _native.empty_like(gate.out)
    target = _native.target(out)
    _native.extension.activate_backward(target, centered, gate, scale, slope, offset, out)
    return out
