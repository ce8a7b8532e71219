"""The tall products of one large graph on CUDA: cuBLAS multiplies, and row kernels do the rest.

Batches stay with the tile kernels, since cuBLAS has no call for graphs of unequal sizes. So do
small graphs, where the number of launches matters most. 16-bit operands are multiplied in float32:
a summary grows with the number of nodes, and a row's scale shrinks with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._kernels.spmm import SparseTerm

if TYPE_CHECKING:
    from fastdiff.ops._kernels.low_rank import Factor

_LARGE_ROWS = 4096
_MIN_CHUNK_ROWS = 32
# Up to this rank the step kernel multiplies by itself, reading the summary from the cache.
_WIDEST_UNTILED_FACTOR = 80

_tf32_avoided = ContextVar("tf32_avoided", default=False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """If torch lets cuBLAS round to TF32, uses the tile kernels: a solver could not converge."""
    token = _tf32_avoided.set(torch.backends.cuda.matmul.fp32_precision == "tf32")
    try:
        yield
    finally:
        _tf32_avoided.reset(token)


def is_large(rows: Tensor, ptr: Tensor | None = None) -> bool:
    if not _native.is_cuda(rows) or _tf32_avoided.get():
        return False
    return len(rows) >= _LARGE_ROWS and (ptr is None or len(ptr) == 2)


def takes_step(factor: "Factor", ptr: Tensor | None, onto: SparseTerm | None) -> bool:
    """Whether `step` does an expansion better than the tile kernel."""
    rowwise = onto is not None or not factor.base.shape[1]
    if rowwise and factor.width <= _WIDEST_UNTILED_FACTOR:
        return _native.is_cuda(factor.base)
    return is_large(factor.base, ptr)


def _widened(rows: Tensor) -> Tensor:
    return rows.to(_native.accumulator(rows.dtype))


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """left^T right by chunks of rows, which fill the GPU and keep every running sum short."""
    rows = max(_MIN_CHUNK_ROWS, 4 * min(left.shape[1], right.shape[1]))
    whole = len(left) - len(left) % rows
    left_chunks, right_chunks = (
        t[:whole].unflatten(0, (whole // rows, rows)) for t in (left, right)
    )
    return (left_chunks.mT @ right_chunks).sum(0).addmm_(left[whole:].T, right[whole:])


def summarize(factor: "Factor", z: Tensor) -> Tensor:
    base, scale, extra = factor
    right = z = _widened(z)
    if scale is None:
        base = _widened(base)
    elif z.shape[1] < base.shape[1]:
        base, right = _widened(base), z * scale[:, None]
    else:
        base = base * scale[:, None]
    summary = _inner(base, right)
    return (summary if extra is None else torch.cat([summary, _inner(extra, z)]))[None]


def step(
    factor: "Factor",
    summary: Tensor,
    ptr: Tensor | None,
    out: Tensor,
    accumulate: bool,
    onto: SparseTerm | None,
) -> Tensor:
    """`expand`, with the row scales, the extra columns and the sparse term in one pass."""
    base, product = factor.base, None
    if base.shape[1] and is_large(base, ptr):
        bare = factor.scale is None and factor.extra is None and onto is None
        if bare and out.dtype == summary.dtype:
            return out.addmm_(base, summary[0], beta=int(accumulate))
        product = _widened(base) @ summary[0, : base.shape[1]]
    addend, sparse, source, weight = out if accumulate else None, None, None, 0.0
    if onto is not None:
        operator, source, weight, transposed, addend = onto
        sparse = operator.sparse(transposed).with_scratch(out.shape[1])
    target, summary = _native.target(out), summary.contiguous()
    _native.extension.step(
        target, factor, summary, ptr, out, addend, product, sparse, source, weight
    )
    return out


def pullback(factor: "Factor", summary: Tensor, z: Tensor, ptr: Tensor, grad: "Factor") -> None:
    product = _widened(z) @ summary[0, : factor.base.shape[1]].T
    target = _native.target(z)
    _native.extension.finish_pullback(target, factor, summary.contiguous(), ptr, z, grad, product)


def project(x: Tensor, projection: Tensor) -> Tensor:
    """[x, 1] projection"""
    return torch.addmm(projection[-1].contiguous(), _widened(x), projection[:-1])
