"""Dense blocks, one per small graph."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._segments import Blocks, Segments
from fastdiff.ops._kernels.low_rank import row_norms
from fastdiff.ops._solvers.inverse import inverses

# Beyond this size LAPACK's blocked factorization beats plain elimination.
LARGEST_NATIVE_INVERSE = 160


def block_outer(blocks: Blocks, left: Tensor, right: Tensor, onto: Tensor | None = None) -> Tensor:
    """left_u . right_v for all pairs within each graph, added to `onto` if that is given."""
    values = onto
    if values is None:
        values = _native.empty(left, [blocks.entries], _native.accumulator(left.dtype))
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


def block_row_sums(blocks: Blocks, values: Tensor) -> Tensor:
    return block_product(blocks, values, values.new_ones((blocks.nodes, 1)))[:, 0]


class BlockWeights(NamedTuple):
    """The attention matrix C as `weights`, with what its gradient needs."""

    dots: Tensor
    query_norms: Tensor
    key_norms: Tensor
    weights: Tensor
    scales: Tensor  # each row's inverse denominator, or 0 if it attends uniformly


def block_weights(blocks: Blocks, q: Tensor, k: Tensor) -> BlockWeights:
    dots, norms = block_outer(blocks, q, k), row_norms(q)
    result = BlockWeights(dots, norms, row_norms(k), *map(_native.empty_like, (dots, norms)))
    _native.extension.block_weights(_native.target(dots), blocks, result)
    return result


def block_weights_backward_(blocks: Blocks, of: BlockWeights, grad: Tensor) -> Tensor:
    """Turns the gradient of the weights into that of the dots. Returns the [2, N] slopes c for
    which each query and each key x gets the gradient c x through its norm."""
    slopes = _native.empty(grad, (2, blocks.nodes))
    _native.extension.block_weights_backward(_native.target(grad), blocks, of, grad, *slopes)
    return slopes


def block_inverse_(blocks: Blocks, sizes: list[int], values: Tensor) -> Tensor:
    """Inverts float64 blocks in place. A singular one ends with non-finite entries."""
    small = blocks._replace(largest=min(blocks.largest, LARGEST_NATIVE_INVERSE))
    pivots = _native.empty(values, [blocks.nodes], torch.int32)
    _native.extension.block_inverse(_native.target(values), small, values, pivots)
    for size, end in zip(sizes, itertools.accumulate(size * size for size in sizes), strict=True):
        if size > small.largest:
            block = values[end - size * size : end].view(size, size)
            inverse, failure = torch.linalg.inv_ex(block)
            block.copy_(inverse).masked_fill_(failure != 0, torch.inf)
    return values


def inverse_of_each(matrices: Tensor) -> Tensor:
    """[G, n, n] in float64. At these sizes LAPACK takes longer to start than to invert."""
    count, size, _ = matrices.shape
    if size > LARGEST_NATIVE_INVERSE or _native.is_cuda(matrices):
        return inverses(matrices)
    segments = Segments([size] * count, matrices.device)
    values = matrices.clone(memory_format=torch.contiguous_format)
    return block_inverse_(segments.blocks, segments.sizes, values.view(-1)).view_as(values)
