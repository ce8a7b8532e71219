"""L = M - Q' K'^T as sparse plus low rank, where M = (1 + theta) I - beta A is easy to invert."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops import _programs as programs
from fastdiff.ops._attention.low_rank import LowRankAttention, LowRankGradient
from fastdiff.ops._kernels.blocks import inverse_of_each
from fastdiff.ops._kernels.low_rank import Factor, expand, row_dots, summarize
from fastdiff.ops._kernels.runner import Runner, run_program
from fastdiff.ops._kernels.spmm import Program, product
from fastdiff.ops._solvers.system import Stalled, System

Norm = TypeVar("Norm", Tensor, float)

_MAX_SWEEPS = 150  # beyond this, M is too close to singular to be a good part of L to invert


def sparse_inverse(system: System, dtype: torch.dtype) -> Program | None:
    """The sweeps that apply M^-1 = ((1 + theta) I - beta A)^-1, or None if too many are needed."""
    adjacency, eps = system.adjacency, torch.finfo(_native.accumulator(dtype)).eps
    diagonal, reach = system.diagonal, system.beta * adjacency.radius
    if abs(reach) >= diagonal:
        return None
    if reach == 0:
        return programs.horner((1 / diagonal,))
    return _series(diagonal, reach, adjacency.radius, adjacency.real_spectrum, eps)


@lru_cache(maxsize=64)
def _series(
    diagonal: float, reach: float, radius: float, real_spectrum: bool, eps: float
) -> Program | None:
    # 1 / (1 - r t) = sum_k r^k t^k = (1 + 2 sum_k s^k T_k(t)) / w, where w = sqrt(1 - r^2) and
    # s = r / (1 + w). The second form converges faster, but on a real spectrum only.
    ratio = reach / diagonal
    root = math.sqrt(1 - ratio * ratio)
    rate, lead = (ratio / (1 + root), 2 / root) if real_spectrum else (ratio, 1.0)
    sweeps = max(1, int(math.log(eps * (1 - abs(rate)) / lead) / math.log(abs(rate))))
    if sweeps > _MAX_SWEEPS:
        return None
    terms = [lead * rate**k / diagonal for k in range(sweeps + 1)]
    terms[-1] /= 1 - rate  # adding the tail is exact at t = 1, where L amplifies errors most
    if real_spectrum:
        return programs.clenshaw((terms[0] / 2, *terms[1:]), 1 / radius)
    return programs.horner(tuple(terms), 1 / radius)


def invert_small(system: System, coupling: Tensor, last: Tensor) -> Tensor:
    """(I - K'^T W)^-1 in float64, given K'^T W as [H, G, D, D] and W's last columns as [N, H]. It
    is singular when L is."""
    small = -coupling.double().flatten(0, 1)
    # Near 1, when L is near singular.
    small[:, -1, -1] = -system.segments.sum(last.double()).T.flatten()
    small.diagonal(dim1=1, dim2=2).add_(1)
    inverse = inverse_of_each(small)
    condition = torch.linalg.matrix_norm(inverse, torch.inf)
    regular = system.is_regular(condition, last.dtype) | ~small.isfinite().flatten(1).all(1)
    check_small(system, bool(regular.all()), last.dtype)
    return inverse.view_as(coupling)


def check_small(system: System, is_regular: bool, dtype: torch.dtype) -> None:
    if not is_regular:  # as sharp attention alone may make it look
        raise (Stalled if system.is_sharp else torch.linalg.LinAlgError)(system.singular(dtype))


def judge_small(
    system: System, sharpness: Sequence[float], conditions: Sequence[float], dtype: torch.dtype
) -> System:
    """The system with attention's sharpness, if what a kernel found for each head passes."""
    system = system.with_sharpness(max(sharpness), dtype)
    check_small(system, all(system.is_regular(c, dtype) for c in conditions), dtype)
    return system


def mixture(system: System, x: Tensor) -> Tensor:
    """[G, F]: fixed weights that mix all columns into one, whose residual is cheap to check."""
    weights = torch.arange(x.shape[1], dtype=x.dtype, device=x.device).square().cos()
    return weights.expand(system.segments.count, -1)


def check_residual(system: System, heads: Sequence[LowRankAttention], x: Tensor, z: Tensor) -> None:
    """Raises `Stalled` unless each head's column of z [N, H] solves its L z = x, for x [N, 1]."""
    residual = torch.sub(x, z, alpha=system.diagonal)
    product(system.adjacency, z, system.beta, plus=residual, out=residual)
    for attention, own, left in zip(heads, z.split(1, 1), residual.split(1, 1), strict=True):
        attention.apply(own, left, accumulate=True)
    check_norms(system, system.norms(residual), system.norms(z), system.norms(x), x.dtype)


def check_norms(system: System, residual: Norm, z: Norm, x: Norm, dtype: torch.dtype) -> None:
    """The same, given the norms of the residual, of z and of x."""
    rounding = torch.finfo(dtype).eps * (system.size * z + x)
    inexact = residual > system.accepted_roundings * rounding
    if inexact if isinstance(inexact, bool) else inexact.any():
        raise Stalled(system.failure("left too large a residual"))


class Woodbury(NamedTuple):
    """With W = M^-1 Q' and Y = M^-1 x: z = Y + W S, where S = (I - K'^T W)^-1 K'^T Y = K'^T z."""

    attention: LowRankAttention
    solved_query: Factor  # W
    small_inverse: Tensor
    sums: Tensor  # 1^T z, the last row of S

    @classmethod
    def solve(
        cls,
        system: System,
        attention: LowRankAttention,
        x: Tensor,
        z: Tensor,
        sweeps: Program,
        y: Tensor,
    ) -> "Woodbury":
        ptr, solve = system.segments.ptr, Runner(system.adjacency, False, sweeps)
        base, extra = solve(attention.query.base, attention.query.scale), solve(attention.weights)
        coupling = torch.cat([attention.summary(part) for part in (base, extra)], 2)
        inverse = invert_small(system, coupling[None], extra)[0]
        summary = (inverse @ attention.summary(y).double()).to(x.dtype)
        solved_query = Factor(base, None, extra)
        expand(solved_query, summary, ptr, out=z.copy_(y), accumulate=True)
        weights = mixture(system, x)
        check_residual(system, [attention], *(row_dots(t, weights, ptr)[:, None] for t in (x, z)))
        return cls(attention, solved_query, inverse, summary[:, -1])

    def adjoint(self, system: System, grad: Tensor, z: Tensor, into: LowRankGradient) -> Tensor:
        """a = L^-T grad = M^-T (grad + K' T), where T = (I - W^T K')^-1 W^T grad = Q'^T a."""
        ptr, sweeps = system.segments.ptr, sparse_inverse(system, grad.dtype)
        assert sweeps is not None
        projected = system.segments.total(summarize(self.solved_query, grad, ptr)).double()
        small = (self.small_inverse.mT @ projected).to(grad.dtype)
        right_side = _native.empty_like(grad).copy_(grad)
        expand(self.attention.key, small, ptr, out=right_side, accumulate=True)
        adjoint = run_program(system.adjacency, True, right_side, sweeps)
        into.add_solution(adjoint, z, self.sums, small, right_side)
        return adjoint
