"""One head's solution on the kernels. Each way keeps what its adjoint solve will need."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops import _programs as programs
from fastdiff.ops._attention.blocks import BlockAttention, BlockGradient
from fastdiff.ops._attention.low_rank import LowRankAttention, LowRankGradient
from fastdiff.ops._function import adjacent_columns
from fastdiff.ops._kernels.blocks import (
    block_inverse_,
    block_product,
    block_row_sums,
    inverse_of_each,
)
from fastdiff.ops._kernels.low_rank import Factor, expand, row_dots, summarize
from fastdiff.ops._kernels.spmm import Program, SparseTerm, run_program
from fastdiff.ops._solvers.gmres import gmres
from fastdiff.ops._solvers.system import ACCEPTED_ROUNDINGS, Stalled, System

_MAX_SWEEPS = 150  # beyond this, M is too close to singular to be a good part of L to invert


def sparse_inverse(system: System, dtype: torch.dtype) -> Program | None:
    """The sweeps that apply M^-1 = ((1 + theta) I - beta A)^-1, or None if too many are needed."""
    adjacency, eps = system.adjacency, torch.finfo(dtype).eps
    diagonal, reach = system.diagonal, system.beta * adjacency.radius
    if abs(reach) >= diagonal:
        return None
    if reach == 0:
        return programs.horner((1 / diagonal,))
    # 1 / (1 - r t) = sum_k r^k t^k = (1 + 2 sum_k s^k T_k(t)) / w, where w = sqrt(1 - r^2) and
    # s = r / (1 + w). The second form converges faster, but on a real spectrum only.
    ratio = reach / diagonal
    root = math.sqrt(1 - ratio * ratio)
    rate, lead = (ratio / (1 + root), 2 / root) if adjacency.real_spectrum else (ratio, 1.0)
    sweeps = max(1, int(math.log(eps * (1 - abs(rate)) / lead) / math.log(abs(rate))))
    if sweeps > _MAX_SWEEPS:
        return None
    terms = [lead * rate**k / diagonal for k in range(sweeps + 1)]
    terms[-1] /= 1 - rate  # adding the tail is exact at t = 1, where L amplifies errors most
    if adjacency.real_spectrum:
        return programs.clenshaw((terms[0] / 2, *terms[1:]), 1 / adjacency.radius)
    return programs.horner(tuple(terms), 1 / adjacency.radius)


def _summary(system: System, factor: Factor, z: Tensor) -> Tensor:
    return system.segments.total(summarize(factor, z, system.segments.ptr))


def _multiply(system: System, attention: LowRankAttention, z: Tensor, transposed: bool) -> Tensor:
    """L z or L^T z."""
    z = adjacent_columns(z)
    left, right = (attention.query, attention.key)[:: -1 if transposed else 1]
    ptr, advection = system.segments.ptr, SparseTerm(system.adjacency, z, system.beta, transposed)
    out = expand(left, _summary(system, right, z), ptr, onto=advection)
    return out.neg_().add_(z, alpha=system.diagonal)


class Woodbury(NamedTuple):
    """With W = M^-1 Q' and Y = M^-1 x: z = Y + W S, where S = (I - K'^T W)^-1 K'^T Y = K'^T z."""

    attention: LowRankAttention
    solved_query: Factor  # W
    small_inverse: Tensor
    summary: Tensor  # S

    @classmethod
    def solve(
        cls, system: System, q: Tensor, k: Tensor, x: Tensor, z: Tensor, sweeps: Program, y: Tensor
    ) -> "Woodbury":
        ptr = system.segments.ptr
        attention = LowRankAttention.of(q, k, system.segments)
        key = attention.key
        scaled = torch.mul(q, attention.query_scale[:, None], out=_native.empty_like(q))
        base, extra = (
            run_program(system.adjacency, False, part, sweeps)
            for part in (scaled, attention.weight[:, None])
        )
        small = -torch.cat([_summary(system, key, part) for part in (base, extra)], 2).double()
        small.diagonal(dim1=1, dim2=2).add_(1)
        inverse = inverse_of_each(small)
        condition = torch.linalg.matrix_norm(inverse, torch.inf)
        system.check_regular(condition, small.isfinite().flatten(1).all(1), x.dtype)
        summary = (inverse @ _summary(system, key, y).double()).to(x.dtype)
        solved_query = Factor(base, None, extra)
        expand(solved_query, summary, ptr, out=z.copy_(y), accumulate=True)
        _check_residual(system, attention, x, z)
        return cls(attention, solved_query, inverse, summary)

    def adjoint(self, system: System, grad: Tensor, z: Tensor, into: LowRankGradient) -> Tensor:
        """a = L^-T grad = M^-T (grad + K' T), where T = (I - W^T K')^-1 W^T grad = Q'^T a."""
        ptr, sweeps = system.segments.ptr, sparse_inverse(system, grad.dtype)
        assert sweeps is not None
        projected = _summary(system, self.solved_query, grad).double()
        small = (self.small_inverse.mT @ projected).to(grad.dtype)
        right_side = _native.empty_like(grad).copy_(grad)
        expand(self.attention.key, small, ptr, out=right_side, accumulate=True)
        adjoint = run_program(system.adjacency, True, right_side, sweeps)
        into.add_factored(adjoint, self.summary, z, small)
        return adjoint


def _check_residual(system: System, attention: LowRankAttention, x: Tensor, z: Tensor) -> None:
    """The true residual of one fixed mixture of the columns, at the price of a single column."""
    segments = system.segments
    mixture = torch.arange(x.shape[1], dtype=x.dtype, device=x.device).square().cos()
    mixture = mixture.expand(segments.count, -1)
    x, z = (row_dots(t, mixture, segments.ptr)[:, None] for t in (x, z))
    error = system.backward_error(x - _multiply(system, attention, z, False), z, x)
    if (error > ACCEPTED_ROUNDINGS).any():
        raise Stalled(system.failure("left too large a residual"))


class Iterated(NamedTuple):
    attention: LowRankAttention

    @classmethod
    def solve(cls, system: System, q: Tensor, k: Tensor, x: Tensor, z: Tensor) -> "Iterated":
        attention = LowRankAttention.of(q, k, system.segments)
        z.copy_(gmres(lambda v: _multiply(system, attention, v, False), x, system))
        return cls(attention)

    def adjoint(self, system: System, grad: Tensor, z: Tensor, into: LowRankGradient) -> Tensor:
        attention = self.attention
        adjoint = gmres(lambda v: _multiply(system, attention, v, True), grad, system)
        summary = _summary(system, attention.key, z)
        into.add_factored(adjoint, summary, z, _summary(system, attention.query, adjoint))
        return adjoint


class Dense(NamedTuple):
    attention: BlockAttention
    inverse: Tensor

    @classmethod
    def solve(cls, system: System, q: Tensor, k: Tensor, x: Tensor, z: Tensor) -> "Dense":
        segments = system.segments
        attention = BlockAttention.of(q, k, segments)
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
