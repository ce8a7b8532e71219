"""ADiT-Inverse: small graphs by dense LU, large ones by GMRES with an implicit gradient."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastdiff.ops._solvers.gmres import gmres
from fastdiff.ops._solvers.inverse import inverses
from fastdiff.ops._solvers.system import System, first_that_works, in_float64_if_sharp
from fastdiff.ops.reference.advective_series import advect
from fastdiff.ops.reference.linear_attention import attend, factors, low_rank_product, per_head
from fastdiff.ops.reference.spmm import product_with


def advective_solve(q: Tensor, k: Tensor, x: Tensor, system: System) -> Tensor:
    """((1 + theta) I - C - beta A)^-1 x, as [N, H, F]."""

    def solve(values: Tensor, q: Tensor, k: Tensor, x: Tensor) -> Tensor:
        left, right = factors(q, k, system.segments.sizes)
        return _solve(_Matrix(system), per_head(x, q.shape[1]), left, right, values)

    return in_float64_if_sharp(solve, system.adjacency.values, q, k, x)


def _solve(matrix: "_Matrix", b: Tensor, *parameters: Tensor) -> Tensor:
    return first_that_works(
        matrix.system,
        dense=lambda: _solve_densely(matrix, b, *parameters),
        iterative=lambda: _Solve.apply(matrix, b, *parameters),
    )


def _solve_densely(of: "_Matrix", b: Tensor, left: Tensor, right: Tensor, values: Tensor) -> Tensor:
    system = of.system
    sizes = system.segments.sizes
    sparse_parts = system.sparse_blocks(values).split([n * n for n in sizes])
    solutions, inverse_norms, finite = [], [], []
    for sparse, *parts in zip(
        sparse_parts, *(t.split(sizes) for t in (b, left, right)), strict=True
    ):
        own_b, own_left, own_right = (part.transpose(0, 1) for part in parts)
        size = own_b.shape[1]
        sparse = sparse.view(size, size)
        matrix = sparse - own_left @ own_right.mT
        inverse = inverses(matrix.mT if of.transposed else matrix)
        z = inverse @ own_b
        if not of.transposed:
            # Without z's mean, as in `attend`.
            mean = z.detach().mean(1, keepdim=True)
            z = mean + inverse @ (own_b - (sparse.sum(1, keepdim=True) - 1) * mean)
        solutions.append(z.transpose(0, 1))
        inverse_norms.append(torch.linalg.matrix_norm(inverse.detach(), torch.inf).max())
        finite.append(matrix.isfinite().all())
    system.check_regular(torch.stack(inverse_norms) * system.size, torch.stack(finite), b.dtype)
    return torch.cat(solutions)


@dataclass(frozen=True)
class _Matrix:
    """L or its transpose, as a function of the tensors that define it."""

    system: System
    transposed: bool = False

    def times(self, left: Tensor, right: Tensor, values: Tensor) -> Any:
        system = self.system
        adjacency = product_with(system.adjacency.with_values(values), self.transposed)
        attention = (
            partial(low_rank_product, right, left)
            if self.transposed
            else partial(attend, left, right)
        )

        def multiply(z: Tensor) -> Tensor:
            step = attention(z, system.segments.sizes) + system.beta * advect(adjacency, z)
            return system.diagonal * z - step

        return multiply


class _Solve(torch.autograd.Function):
    """z = L^-1 b. With a = L^-T grad, b gets a, and L's parameters get the gradient of -a . L z."""

    @staticmethod
    def forward(ctx: Any, matrix: _Matrix, b: Tensor, *parameters: Tensor) -> Tensor:
        system = matrix.system.with_attention(parameters[0][..., -1])
        z = gmres(matrix.times(*parameters), b, system)
        ctx.matrix = matrix
        ctx.save_for_backward(z, *parameters)
        return z

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (z, *parameters) = ctx.matrix, ctx.saved_tensors
        adjoint = _solve(_Matrix(matrix.system, not matrix.transposed), grad, *parameters)
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            aliases = [t.view_as(t) for t in parameters]
            wanted = [t for t in aliases if t.requires_grad]
            product = matrix.times(*aliases)(z)
        found = iter(
            torch.autograd.grad(product, wanted, -adjoint, create_graph=higher_order)
            if wanted
            else ()
        )
        return None, adjoint, *(next(found) if t.requires_grad else None for t in aliases)
