"""Attention within small graphs, written out as one dense block each."""

from typing import NamedTuple

from torch import Tensor

from fastdiff.graph._segments import Segments
from fastdiff.ops._attention.lengths import Lengths
from fastdiff.ops._kernels.blocks import block_outer, block_product, block_row_sums
from fastdiff.ops._kernels.spmm import SparseTerm
from fastdiff.ops.reference.linear_attention import attends_uniformly


class BlockAttention(NamedTuple):
    segments: Segments
    q: Tensor
    k: Tensor
    query_lengths: Lengths
    key_lengths: Lengths
    cosines: Tensor
    denominator: Tensor
    uniform: Tensor
    weights: Tensor  # C

    @classmethod
    def of(cls, q: Tensor, k: Tensor, segments: Segments) -> "BlockAttention":
        blocks = segments.blocks
        query_lengths, key_lengths = Lengths.of(q), Lengths.of(k)
        cosines = block_outer(blocks, q, k)
        cosines *= query_lengths.inverse.index_select(0, blocks.rows)
        cosines *= key_lengths.inverse.index_select(0, blocks.columns)
        sizes = segments.per_node(segments.ptr.diff()).to(cosines.dtype)
        uniform = attends_uniformly(sizes + block_row_sums(blocks, cosines), sizes)
        weights = cosines.masked_fill(uniform.index_select(0, blocks.rows), 0).add_(1)
        denominator = block_row_sums(blocks, weights)
        weights /= denominator.index_select(0, blocks.rows)
        return cls(
            segments, q, k, query_lengths, key_lengths, cosines, denominator, uniform, weights
        )

    def apply(
        self, z: Tensor, out: Tensor, accumulate: bool = False, onto: SparseTerm | None = None
    ) -> None:
        if onto is not None:
            onto.write(out)
            accumulate = True
        block_product(self.segments.blocks, self.weights, z, out=out, accumulate=accumulate)

    def gradient(self, grad_q: Tensor, grad_k: Tensor) -> "BlockGradient":
        return BlockGradient(self, grad_q, grad_k)


class BlockGradient:
    def __init__(self, attention: BlockAttention, grad_q: Tensor, grad_k: Tensor) -> None:
        self._attention, self._grad_q, self._grad_k = attention, grad_q, grad_k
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
        """d cos_uv = (dC_uv - sum_w dC_uw C_uw) / denominator_u, and cos_uv = r_u r_v q_u . k_v."""
        attention, blocks = self._attention, self._blocks
        mean = block_row_sums(blocks, self._grad_weights * attention.weights)
        scale = attention.denominator.reciprocal().masked_fill_(attention.uniform, 0)
        grad = self._grad_weights.sub_(mean.index_select(0, blocks.rows))
        grad *= scale.index_select(0, blocks.rows)
        grad_logs = grad * attention.cosines
        grad *= attention.query_lengths.inverse.index_select(0, blocks.rows)
        grad *= attention.key_lengths.inverse.index_select(0, blocks.columns)
        for own, other, lengths, out, transposed in (
            (attention.q, attention.k, attention.query_lengths, self._grad_q, False),
            (attention.k, attention.q, attention.key_lengths, self._grad_k, True),
        ):
            block_product(blocks, grad, other, transposed=transposed, out=out, accumulate=True)
            slope = lengths.slope(block_row_sums(blocks, grad_logs, transposed))
            out.addcmul_(own, slope[:, None])
