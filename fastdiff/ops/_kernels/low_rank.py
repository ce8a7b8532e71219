"""Products of tall matrices with small ones, per graph of `ptr` or, without it, as one graph."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._kernels import cuda
from fastdiff.ops._kernels.spmm import SparseTerm

# A summary is summed in at most this many chunks: enough for many cores, few enough to add up.
_MAX_CHUNKS = 128
_MIN_CHUNK_ROWS = 384
# From here on, making a projection triangular costs less than it saves.
_MIN_TRIANGULAR_ROWS = 32768


class Factor(NamedTuple):
    """The tall matrix [scale * base, extra], which is never written out."""

    base: Tensor  # [N, d]
    scale: Tensor | None = None  # [N]
    extra: Tensor | None = None  # [N, e], contiguous

    @property
    def width(self) -> int:
        return self.base.shape[1] + (0 if self.extra is None else self.extra.shape[1])


@lru_cache(maxsize=16)
def _whole_on_cpu(rows: int) -> Tensor:
    return torch.tensor([0, rows], device="cpu")


def _boundaries(ptr: Tensor | None, rows: Tensor) -> Tensor:
    if ptr is not None:
        return ptr
    if not _native.is_cuda(rows):
        return _whole_on_cpu(rows.shape[0])
    return torch.arange(2, device=rows.device).mul_(rows.shape[0])  # no copy from the host


def partial_summaries(z: Tensor, height: int, graphs: int) -> tuple[int, Tensor]:
    """The rows of a chunk, and room for the chunks' summaries of z."""
    rows, width = z.shape
    # The second term keeps the partial summaries several times smaller than the operands.
    chunk_rows = max(_MIN_CHUNK_ROWS, 8 * min(height, width), -(-rows // _MAX_CHUNKS))
    shape = rows // chunk_rows + 1 + graphs, height, width
    return chunk_rows, _native.empty(z, shape, _native.accumulator(z.dtype))


def summarize(factor: Factor, z: Tensor, ptr: Tensor | None = None) -> Tensor:
    """factor^T z: [N, D], [N, F] -> [G, D, F]"""
    if cuda.is_large(z, ptr):
        return cuda.summarize(factor, z)
    ptr = _boundaries(ptr, z)
    graphs = ptr.shape[0] - 1
    chunk_rows, partials = partial_summaries(z, factor.width, graphs)
    out = _native.empty(partials, (graphs, factor.width, z.shape[1]))
    _native.extension.summarize(_native.target(z), factor, z, ptr, chunk_rows, partials, out)
    return out


def expand(
    factor: Factor,
    summary: Tensor,
    ptr: Tensor | None = None,
    *,
    out: Tensor | None = None,
    accumulate: bool = False,
    onto: SparseTerm | None = None,
) -> Tensor:
    """out (+)= factor summary, or out = onto + factor summary: [N, D], [G or 1, D, F] -> [N, F]"""
    base = factor.base
    if out is None:
        out = _native.empty(base, (base.shape[0], summary.shape[2]))
    if onto is not None and onto.is_split:  # its exchange cannot be fused
        onto.write(out)
        onto, accumulate = None, True
    if cuda.takes_step(factor, ptr, onto):
        return cuda.step(factor, summary, ptr, out, accumulate, onto)
    if onto is not None:
        onto.write(out)
        accumulate = True
    ptr = _boundaries(ptr, base)
    _native.extension.expand(_native.target(base), factor, summary, ptr, out, accumulate)
    return out


def pullback(factor: Factor, summary: Tensor, z: Tensor, ptr: Tensor, grad: Factor) -> None:
    """Adds z summary^T, a gradient of the whole factor, to the gradients of its three parts."""
    if cuda.is_large(z, ptr):
        cuda.pullback(factor, summary, z, ptr, grad)
    else:
        _native.extension.pullback(_native.target(z), factor, summary, ptr, z, grad)


def row_norms(x: Tensor, projection: Tensor | None = None) -> Tensor:
    """The L2 norms of the rows of x, or of [x, 1] projection."""
    if projection is not None and cuda.is_large(x):
        x, projection = cuda.project(x, projection), None
    out = _native.empty(x, x.shape[:1], _native.accumulator(x.dtype))
    triangular = False
    if projection is not None and x.shape[0] >= _MIN_TRIANGULAR_ROWS and not _native.is_cuda(x):
        # With P = L Q, the rows' lengths are those under L, which is half zeros.
        upper = torch.linalg.qr(projection.T.double(), mode="r").R
        projection, triangular = upper.T.to(projection.dtype), True
    stack = None if projection is None else projection[None]
    _native.extension.row_norms(_native.target(x), x, stack, out, triangular)
    return out


def row_dots(x: Tensor, vectors: Tensor, ptr: Tensor) -> Tensor:
    """Each row of x times its graph's vector: [N, d], [G, d] -> [N]"""
    out = _native.empty(x, x.shape[:1], vectors.dtype)
    _native.extension.row_dots(_native.target(x), x, vectors.contiguous(), ptr, out)
    return out


def with_ones(x: Tensor) -> Factor:
    """[x, 1], whose last column meets a bias."""
    return Factor(x, None, x.new_ones((x.shape[0], 1), dtype=_native.accumulator(x.dtype)))
