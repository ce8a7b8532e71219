"""Attention within small graphs, written out as one dense block each."""

from typing import NamedTuple

from torch import Tensor

from fastdiff.graph._segments import Segments
from fastdiff.ops._kernels.blocks import (
    BlockWeights,
    block_outer,
    block_product,
    block_weights,
    block_weights_backward_,
)
from fastdiff.ops._kernels.spmm import SparseTerm


class BlockAttention(NamedTuple):
    segments: Segments
    q: Tensor
    k: Tensor
    parts: BlockWeights

    @classmethod
    def of(cls, q: Tensor, k: Tensor, segments: Segments) -> "BlockAttention":
        return cls(segments, q, k, block_weights(segments.blocks, q, k))

    @property
    def weights(self) -> Tensor:
        return self.parts.weights

    def apply(
        self, z: Tensor, out: Tensor, accumulate: bool = False, onto: SparseTerm | None = None
    ) -> None:
        if onto is not None:
            onto.write(out)
            accumulate = True
        block_product(self.segments.blocks, self.weights, z, out=out, accumulate=accumulate)

    def gradient(self, grad_q: Tensor, grad_k: Tensor) -> "BlockGradient":
        return BlockGradient(self, (grad_q, grad_k))


class BlockGradient:
    """`finish` adds to the gradients of the queries and keys in `onto`."""

    def __init__(self, attention: BlockAttention, onto: tuple[Tensor, Tensor]) -> None:
        self._attention, self._onto = attention, onto
        self._blocks = attention.segments.blocks
        self._grad_weights = attention.weights.new_zeros(attention.weights.shape)

    def add_outer(self, left: Tensor, right: Tensor) -> None:
        """Adds left right^T to the gradient of C."""
        block_outer(self._blocks, left, right, onto=self._grad_weights)

    def add(
        self, grad: Tensor, z: Tensor, saved: None, grad_z: Tensor, onto: SparseTerm | None = None
    ) -> None:
        if onto is not None:
            onto.write(grad_z)
        self.add_outer(grad, z)
        weights = self._attention.weights
        block_product(self._blocks, weights, grad, transposed=True, out=grad_z, accumulate=True)

    def finish(self) -> None:
        _, q, k, parts = self._attention
        blocks, grad_dots = self._blocks, self._grad_weights
        slopes = block_weights_backward_(blocks, parts, grad_dots)[:, :, None]
        for transposed, own, other in ((False, q, k), (True, k, q)):
            grad = self._onto[transposed].addcmul_(own, slopes[int(transposed)])
            block_product(
                blocks, grad_dots, other, transposed=transposed, out=grad, accumulate=True
            )
