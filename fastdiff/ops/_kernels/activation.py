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
    residual: Tensor | None
    center: Tensor


class Gate(NamedTuple):
    """The gradient behind ReLU and dropout: grad * gain where out > 0."""

    grad: Tensor
    out: Tensor
    gain: float


def column_moments(centered: Centered, gate: Gate | None = None) -> Tensor:
    """The column sums of (t, t t), or of (gate, gate t), as [2, F] in float64."""
    rows, width = centered.x.shape
    chunk_rows = max(_MIN_CHUNK_ROWS, -(-rows // _MAX_CHUNKS))
    partials = _native.empty(centered.x, (-(-rows // chunk_rows), 2, width), torch.float64)
    target = _native.target(centered.x)
    _native.extension.column_moments(target, centered, gate, chunk_rows, partials)
    return partials.sum(0)


def activate(
    centered: Centered,
    scale: Tensor,
    shift: Tensor,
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
    zeros = x.new_zeros(x.shape[1], dtype=_native.accumulator(x.dtype))
    return activate(Centered(x, None, zeros), zeros + 1, zeros, rate, seed, rectify=False)


def activate_backward(
    centered: Centered, gate: Gate, scale: Tensor, slope: Tensor | None, offset: Tensor | None
) -> Tensor:
    """gate scale + t slope + offset"""
    out = _native.empty_like(gate.out)
    target = _native.target(out)
    _native.extension.activate_backward(target, centered, gate, scale, slope, offset, out)
    return out
