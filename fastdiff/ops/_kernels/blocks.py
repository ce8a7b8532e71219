"""Dense blocks, one per small graph."""

import itertools

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._segments import Blocks

# Beyond this size LAPACK's blocked factorization beats plain elimination.
_LARGEST_NATIVE_INVERSE = 160


def block_outer(blocks: Blocks, left: Tensor, right: Tensor, onto: Tensor | None = None) -> Tensor:
    """left_u . right_v for all pairs within each graph, added to `onto` if that is given."""
    values = onto
    if values is None:
        values = _native.empty(left, blocks.rows.shape, _native.accumulator(left.dtype))
    accumulate = onto is not None
    _native.extension.block_outer(_native.target(left), blocks, values, left, right, accumulate)
    return values


def block_product(
    blocks: Blocks,
    values: Tensor,
    x: Tensor,
    *,
    transposed: bool = False,
    out: Tensor | None = None,
    accumulate: bool = False,
) -> Tensor:
    """out (+)= block x"""
    if out is None:
        out = _native.empty_like(x)
    _native.extension.block_product(
        _native.target(x), blocks, values, x, out, transposed, accumulate
    )
    return out


def block_row_sums(blocks: Blocks, values: Tensor, transposed: bool = False) -> Tensor:
    ones = values.new_ones((len(blocks.origins), 1))
    return block_product(blocks, values, ones, transposed=transposed)[:, 0]


def block_inverse_(blocks: Blocks, sizes: list[int], values: Tensor) -> Tensor:
    """Inverts float64 blocks in place. A singular one ends with non-finite entries."""
    done = 0  # the size up to which the kernel inverts; only CUDA's can skip larger blocks
    if blocks.largest <= _LARGEST_NATIVE_INVERSE or _native.is_cuda(values):
        done = min(blocks.largest, _LARGEST_NATIVE_INVERSE)
        pivots = _native.empty(values, blocks.origins.shape, torch.int32)
        small = blocks._replace(largest=done)
        _native.extension.block_inverse(_native.target(values), small, values, pivots)
    for size, end in zip(sizes, itertools.accumulate(size * size for size in sizes), strict=True):
        if size > done:
            block = values[end - size * size : end].view(size, size)
            inverse, failure = torch.linalg.inv_ex(block)
            block.copy_(inverse).masked_fill_(failure != 0, torch.inf)
    return values
