"""A sparse matrix as the ops use it, and the normalizations that make one from a graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._pattern import Layout, Pattern


class Sparse(NamedTuple):
    layout: Layout
    values: Tensor
    partials: Tensor | None = None

    def with_scratch(self, width: int) -> "Sparse":
        """With room for the sums of the hubs' pieces, for one call on rows of this width."""
        hubs = self.layout.hubs
        if hubs is None:
            return self
        return self._replace(partials=self.values.new_empty((len(hubs.pieces), width)))


def sum_by_index(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Adds values[i] to row index[i], by whichever of torch's two ways has a fixed order."""
    zeros = values.new_zeros((size, *values.shape[1:]))
    if _native.is_cuda(values):
        return zeros.index_put((index,), values, accumulate=True)
    return zeros.index_add(0, index, values)


def inverse_root(degrees: Tensor) -> Tensor:
    """A GPU's rsqrt is approximate, and a solver amplifies errors in the adjacency."""
    return degrees.sqrt().reciprocal() if degrees.is_cuda else degrees.rsqrt()


def normalize(pattern: Pattern, weights: Tensor, targets: Tensor, norm: str | None) -> Tensor:
    """The entries of D^-1/2 A D^-1/2, D^-1 A or A, where D sums the weights into `targets`."""
    if norm is None:
        return weights
    degree = sum_by_index(weights, targets, pattern.shape[0])
    degree = degree.where(degree > 0, torch.inf)  # which gives zeros, with finite gradients
    if norm == "row":
        return weights / degree.index_select(0, pattern.rows)
    scale = inverse_root(degree)
    return weights * (scale.index_select(0, pattern.rows) * scale.index_select(0, pattern.columns))


class Operator:
    """A pattern with a value per entry. Only `values` may carry a gradient.

    `weights` are the values before normalization (None for ones). If they are symmetric, every
    normalization of them is similar to a symmetric matrix.
    """

    def __init__(
        self,
        pattern: Pattern,
        values: Tensor,
        norm: str | None = None,
        weights: Tensor | None = None,
    ) -> None:
        self.pattern, self.values, self.norm = pattern, values, norm
        self._weights = weights
        self._stored: dict[bool, Sparse] = {}

    @property
    def learned(self) -> bool:
        return self.values.requires_grad and torch.is_grad_enabled()

    def with_values(self, values: Tensor) -> "Operator":
        return self if values is self.values else Operator(self.pattern, values)

    def sparse(self, transposed: bool = False, local: bool = False) -> Sparse:
        """The matrix or its transpose for the kernels; if `local`, on rows in the node order."""
        transposed = transposed and not (self.norm == "sym" and self.real_spectrum)
        entries = self.pattern.entries(transposed)
        stored = self._stored.get(transposed)
        if stored is None or stored.layout is not entries.layout:
            with cacheable():
                values = self.values.index_select(0, entries.positions)
                stored = Sparse(entries.layout, values)
            self._stored[transposed] = stored
        return Sparse(entries.local, stored.values) if local and entries.local else stored

    @cached
    def real_spectrum(self) -> bool:
        return self.pattern.is_symmetric(self._weights if self.norm else self.values)

    @cached
    def row_sums(self) -> Tensor:
        return sum_by_index(self.values, self.pattern.rows, self.pattern.shape[0])

    @cached
    def radius(self) -> float:
        """A bound on the eigenvalues' size."""
        return 1.0 if self.norm or not self.values.numel() else float(self.row_sums.max())
