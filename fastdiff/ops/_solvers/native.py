"""One head's solution where Woodbury's does not apply. Each keeps what its adjoint will need."""

from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.ops._attention.blocks import BlockAttention, BlockGradient
from fastdiff.ops._attention.low_rank import LowRankAttention, LowRankGradient
from fastdiff.ops._function import adjacent_columns
from fastdiff.ops._kernels.blocks import block_inverse_, block_product, block_row_sums
from fastdiff.ops._kernels.low_rank import expand
from fastdiff.ops._kernels.spmm import SparseTerm
from fastdiff.ops._solvers.gmres import gmres
from fastdiff.ops._solvers.system import System


def _multiply(system: System, attention: LowRankAttention, z: Tensor, transposed: bool) -> Tensor:
    """L z or L^T z."""
    z = adjacent_columns(z)
    advection = SparseTerm(system.adjacency, z, system.beta, transposed)
    if transposed:
        out = expand(attention.key, attention.queried(z), system.segments.ptr, onto=advection)
    else:
        out = attention.spread(attention.summary(z), onto=advection)
    return out.neg_().add_(z, alpha=system.diagonal)


class Iterated(NamedTuple):
    attention: LowRankAttention

    @classmethod
    def solve(cls, system: System, attention: LowRankAttention, x: Tensor, z: Tensor) -> "Iterated":
        z.copy_(gmres(lambda v: _multiply(system, attention, v, False), x, system))
        return cls(attention)

    def adjoint(self, system: System, grad: Tensor, z: Tensor, into: LowRankGradient) -> Tensor:
        attention = self.attention
        adjoint = gmres(lambda v: _multiply(system, attention, v, True), grad, system)
        sums, small = system.segments.sum(z), attention.queried(adjoint)
        into.add_solution(adjoint, z, sums, small, _native.empty_like(z))
        return adjoint


class Dense(NamedTuple):
    attention: BlockAttention
    inverse: Tensor

    @classmethod
    def solve(cls, system: System, attention: BlockAttention, x: Tensor, z: Tensor) -> "Dense":
        segments = system.segments
        matrix = system.sparse_blocks(system.adjacency.values.double()).sub_(attention.weights)
        inverse = block_inverse_(segments.blocks, segments.sizes, matrix).to(x.dtype)
        finite = segments.sum(attention.parts.scales).isfinite()
        condition = system.size * block_row_sums(segments.blocks, inverse.abs())
        system.check_regular(condition, segments.per_node(finite), x.dtype)
        block_product(segments.blocks, inverse, x, out=z)
        return cls(attention, inverse)

    def adjoint(self, system: System, grad: Tensor, z: Tensor, into: BlockGradient) -> Tensor:
        adjoint = block_product(system.segments.blocks, self.inverse, grad, transposed=True)
        into.add_outer(adjoint, z)
        return adjoint
