"""The scalars that turn queries and keys into attention's factors, and their gradients."""

from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.graph._segments import Segments
from fastdiff.ops._kernels.low_rank import Factor


class Dots(NamedTuple):
    """Each row's dot product with its graph's vector, as rows_v + shifts[graph of v]."""

    rows: Tensor
    shifts: Tensor | None


class RowScales(NamedTuple):
    norms: Tensor
    dots: Dots | None
    sizes: Tensor | None  # None for keys
    factor: Factor


def row_scales(
    base: Tensor, norms: Tensor, dots: Dots | None, segments: Segments, extras: int
) -> RowScales:
    """The keys' factor or, given their dots with the sum of the keys, the queries'."""
    factor = Factor(base, _native.empty_like(norms), _native.empty(norms, (*norms.shape, extras)))
    scales = RowScales(norms, dots, None if dots is None else segments.node_counts, factor)
    _native.extension.row_scales(_native.target(base), scales, segments.ptr)
    return scales


class RowGradient(NamedTuple):
    """A query or key v gets the gradient slope v + along (the vector of its dots)."""

    slope: Tensor
    along: Tensor
    thin: Tensor  # [slope, along], or [slope, along, 1]


def row_scales_backward(
    scales: RowScales, grad: Factor, segments: Segments, thin_width: int
) -> RowGradient:
    """For keys, `scales.dots` must be those with the gradient of their sum."""
    norms = scales.norms
    thin = _native.empty(norms, (*norms.shape, thin_width))
    result = RowGradient(_native.empty_like(norms), _native.empty_like(norms), thin)
    _native.extension.row_scales_backward(
        _native.target(grad.base), scales, segments.ptr, grad, *result
    )
    return result
