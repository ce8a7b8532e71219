"""Scaling rows to unit length: r = 1 / max(|v|, TINY_NORM)."""

from typing import NamedTuple

from torch import Tensor

from fastdiff.ops._kernels.low_rank import row_norms
from fastdiff.ops.reference import TINY_NORM


class Lengths(NamedTuple):
    inverse: Tensor  # r
    clamped: Tensor

    @classmethod
    def of(cls, x: Tensor, projection: Tensor | None = None) -> "Lengths":
        norms = row_norms(x, projection)
        return cls(norms.clamp(min=TINY_NORM).reciprocal_(), norms <= TINY_NORM)

    def slope(self, grad_log: Tensor) -> Tensor:
        """The c for which v gets the gradient c v, given that of log r."""
        return -grad_log * self.inverse.masked_fill(self.clamped, 0).square_()
