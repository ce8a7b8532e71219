"""A polynomial in the adjacency."""

from collections.abc import Sequence

from torch import Tensor

from fastdiff.ops.reference import Product


def polynomial(x: Tensor, adjacency: Product, coefficients: Tensor | Sequence[float]) -> Tensor:
    """sum_k c_k A^k x, by Horner's rule."""
    out = coefficients[-1] * x
    for k in reversed(range(len(coefficients) - 1)):
        out = adjacency(out) + coefficients[k] * x
    return out
