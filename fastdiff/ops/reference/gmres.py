"""Restarted GMRES, for every graph and column on its own."""

import torch
from torch import Tensor

from fastdiff.ops.reference import Product
from fastdiff.ops.reference.system import Stalled, System

_RESTART = 50
_MAX_CYCLES = 40
_LEAST_PROGRESS = 0.8  # a cycle that leaves more of the residual than this has stalled
_BASIS_BYTES = 512 << 20


def gmres(multiply: Product, b: Tensor, system: System) -> Tensor:
    """z with multiply(z) = b, for b of shape [N, ..., F]. Columns go in panels, to bound memory."""
    ones = torch.ones_like(b[..., :1])
    row_sums = system.norms(multiply(ones))
    # The usual way to be singular is L 1 = 0, which GMRES overlooks if b happens to be in range.
    system.check_regular(system.size * system.norms(ones) / row_sums, row_sums.isfinite(), b.dtype)
    column_bytes = system.segments.num_nodes * ones[0].nbytes  # the same in every process
    width = max(1, int(_BASIS_BYTES / (_RESTART * column_bytes * system.segments.magnification)))
    return torch.cat([_solve(multiply, part, system) for part in b.split(width, -1)], -1)


def _solve(multiply: Product, b: Tensor, system: System) -> Tensor:
    eps = torch.finfo(b.dtype).eps
    z, residual = torch.zeros_like(b), b
    start = before = system.norms(b)
    for _ in range(_MAX_CYCLES):
        z = z + _cycle(multiply, residual, eps * start, system)
        residual = b - multiply(z)
        error, after = system.backward_error(residual, z, b), system.norms(residual)
        if not ((error > 1) & (after < _LEAST_PROGRESS * before)).any():
            break
        before = after
    failed = (error > system.accepted_ulps) | (after > eps**0.5 * start)
    if failed.any():
        worst = float((after / start)[failed].max())
        raise Stalled(
            system.failure(
                f"is singular or too ill-conditioned: GMRES stalled at residual {worst:.1e}"
            )
        )
    return z


def _cycle(multiply: Product, residual: Tensor, goal: Tensor, system: System) -> Tensor:
    """The best correction in a Krylov space, by Arnoldi's process and Givens rotations."""
    segments = system.segments

    def spread(per_graph: Tensor) -> Tensor:
        return segments.per_node(per_graph.to(residual.dtype))

    def ratio(top: Tensor | float, bottom: Tensor) -> Tensor:
        return torch.where(bottom == 0, 0, top / bottom)

    vector, length = residual, system.norms(residual)
    right_side = [length]
    basis: list[Tensor] = []
    triangle: list[list[Tensor]] = []
    rotations: list[tuple[Tensor, Tensor]] = []
    for _ in range(_RESTART):
        # A finished column continues with zero vectors, rather than with normalized noise.
        active = right_side[-1].abs() > goal
        if basis and not active.any():
            break
        basis.append(vector * spread(ratio(1.0, length) * active))
        vector, column = multiply(basis[-1]), []
        for earlier in basis:
            column.append(segments.sum(vector * earlier).to(length.dtype))
            vector.addcmul_(earlier, spread(column[-1]), value=-1)
        length = system.norms(vector)
        for i, (cos, sin) in enumerate(rotations):
            upper, lower = column[i : i + 2]
            column[i : i + 2] = cos * upper + sin * lower, cos * lower - sin * upper
        pivot = torch.hypot(column[-1], length)
        cos, sin = ratio(column[-1], pivot), ratio(length, pivot)
        rotations.append((cos, sin))
        triangle.append([*column[:-1], pivot])
        right_side[-1:] = cos * right_side[-1], -sin * right_side[-1]

    correction = torch.zeros_like(residual)
    for j in reversed(range(len(basis))):
        weight = ratio(right_side[j], triangle[j][j])
        correction.addcmul_(basis[j], spread(weight))
        for i in range(j):
            right_side[i] = right_side[i] - weight * triangle[j][i]
    return correction
