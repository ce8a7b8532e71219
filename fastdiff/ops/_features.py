"""Node features that are mostly zeros, such as bags of words, kept as a sparse matrix."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff import _native
from fastdiff.graph import Layout, Operator, Pattern, Sparse, cacheable
from fastdiff.ops._dropout import dropout

# A sparse product does about a tenth as many multiply-adds a second as a dense one.
_MAX_DENSITY = 0.1
_DROPPED_ROW = 256  # entries; the dropout kernel shares its work out by rows


class SparseFeatures:
    """A constant [N, F] matrix, which the models' first linear layer multiplies sparsely."""

    def __init__(self, operator: Operator, dtype: torch.dtype) -> None:
        self.operator, self.dtype = operator, dtype
        self.shape = torch.Size(operator.pattern.shape)
        self.device = operator.values.device

    def to(self, device: torch.device | str) -> "SparseFeatures":
        pattern, values = self.operator.pattern, self.operator.values.to(device)
        if values is self.operator.values:
            return self
        moved = Pattern(pattern.rows.to(device), pattern.columns.to(device), pattern.shape)
        return SparseFeatures(Operator(moved, values), self.dtype)


Features = Tensor | SparseFeatures


def compress(x: Tensor) -> Features:
    """x as `SparseFeatures` if that is faster, else x itself."""
    if x.requires_grad or x.count_nonzero() >= _MAX_DENSITY * x.numel():
        return x
    with cacheable():
        rows, columns = x.nonzero(as_tuple=True)
        values = x[rows, columns].to(_native.accumulator(x.dtype))
        pattern = Pattern(rows.int().contiguous(), columns.int().contiguous(), (len(x), x.shape[1]))
    return SparseFeatures(Operator(pattern, values), x.dtype)


def drop_features(x: Features, p: float, training: bool) -> Features:
    """Dropout. A zero stays zero either way, so sparse features draw only for their entries."""
    if not training or p == 0:
        return x
    if isinstance(x, Tensor):
        return dropout(x, p)
    values = x.operator.values
    rows = functional.pad(values, (0, -len(values) % _DROPPED_ROW)).view(-1, _DROPPED_ROW)
    kept = dropout(rows, p).flatten()[: len(values)]
    skips_zeros = (
        _native.on_cpu_kernels(kept) and kept.dtype == torch.float32 and not kept.requires_grad
    )
    return SparseFeatures(
        (_WithoutZeros if skips_zeros else Operator)(x.operator.pattern, kept), x.dtype
    )


class _WithoutZeros(Operator):
    """Features after dropout. Their products skip the entries that are now zero, often most."""

    def sparse(self, transposed: bool = False, local: bool = False) -> Sparse:
        entries = self.pattern.entries(transposed)
        offsets, columns, values = map(_native.empty_like, (*entries.layout[:2], self.values))
        _native.extension.drop_zeros(entries, self.values, offsets, columns, values)
        return Sparse(Layout(offsets, columns[: int(offsets[-1])], None), values)
