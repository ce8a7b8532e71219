"""ADiT-Inverse: small graphs by dense LU, large ones by GMRES with an implicit gradient."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fastdiff.graph import sum_by_index
from fastdiff.ops.reference import Multiply
from fastdiff.ops.reference.gmres import gmres
from fastdiff.ops.reference.linear_attention import attend, factors, low_rank_product
from fastdiff.ops.reference.system import Stalled, System

# The largest graph that is solved densely by choice, and after an iteration has stalled.
_DENSE_BY_CHOICE = 1024
_DENSE_AT_NEED = 8192
# After `torch.set_num_threads`, MKL's batched LU is silently wrong from about 150 rows on.
_LARGEST_BATCHED = 128


def advect(
    system: System, sparse: Multiply, values: Tensor, z: Tensor, transposed: bool = False
) -> Tensor:
    """((1 - gamma) A + gamma A^2) z, for z of shape [N, H, F]."""
    adjacency, gamma = system.adjacency.with_values(values), system.gamma
    rows = sparse(adjacency, z.flatten(1), transposed)
    if gamma:
        rows = (1 - gamma) * rows + gamma * sparse(adjacency, rows, transposed)
    return rows.view(z.shape)


def advective_solve(
    system: System,
    sparse: Multiply,
    b: Tensor,
    values: Tensor,
    beta: Tensor | float,
    q: Tensor | None,
    k: Tensor | None,
) -> Tensor:
    """L^-1 b as [N, H, F], where L has no attention without queries."""
    parameters = [values, beta if isinstance(beta, Tensor) else b.new_full((1,), beta)]
    if q is not None and k is not None:
        parameters += factors(q, k, system.segments)
        b = b.expand(-1, q.shape[1], -1)
    return _solve(_Matrix(system, sparse), b, *parameters)


def _solve(matrix: "_Matrix", b: Tensor, *parameters: Tensor) -> Tensor:
    """Dense LU for small graphs and GMRES for large ones, with LU as the last resort."""
    segments = matrix.system.segments
    if segments.is_split or segments.largest > _DENSE_BY_CHOICE:
        try:
            return _Solve.apply(matrix, b, *parameters)
        except Stalled:
            if segments.is_split or segments.largest > _DENSE_AT_NEED:
                raise
        message = "ADiT-Inverse runs a dense solver, in cubic time, as GMRES stalled"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return _solve_densely(matrix, b, *parameters)


def _dense_blocks(system: System, values: Tensor) -> list[Tensor]:
    """A with these values, as an n x n block for each graph."""
    pattern, segments = system.adjacency.pattern, system.segments
    first, size = (t[segments.graph_of_node] for t in (segments.ptr, segments.node_counts))
    # With the blocks end to end, entry (u, v) is at origins[u] + v.
    origins = size.cumsum(0) - size - first
    flat = sum_by_index(values, origins[pattern.rows] + pattern.columns, segments.block_entries)
    blocks = flat.split([n * n for n in segments.sizes])
    return [block.view(n, n) for block, n in zip(blocks, segments.sizes, strict=True)]


def _inverses(matrices: Tensor) -> Tensor:
    """[H, n, n], differentiable. A singular matrix raises nothing."""
    if matrices.is_cpu and len(matrices) > 1 and matrices.shape[1] > _LARGEST_BATCHED:
        return torch.stack([torch.linalg.inv_ex(matrix).inverse for matrix in matrices])
    return torch.linalg.inv_ex(matrices).inverse


def _solve_densely(
    of: "_Matrix", b: Tensor, values: Tensor, beta: Tensor, *low_rank: Tensor
) -> Tensor:
    system, solutions, inverse_norms, finite = of.system, [], [], []
    sizes, gamma = system.segments.sizes, system.gamma
    share = (1 - beta if system.is_convex else 1) * bool(low_rank)
    blocks, by_graph = _dense_blocks(system, values), (t.split(sizes) for t in (b, *low_rank))
    for size, a, *parts in zip(sizes, blocks, *by_graph, strict=True):
        own_b, *own = (part.transpose(0, 1) for part in parts)
        a = (1 - gamma) * a + gamma * a @ a if gamma else a
        sparse = system.diagonal * torch.eye(size, dtype=b.dtype, device=b.device) - beta * a
        matrix = sparse - share * (own[0] @ own[1].mT) if own else sparse[None]
        inverse = _inverses(matrix.mT if of.transposed else matrix)
        z = inverse @ own_b
        if not of.transposed:
            # Without z's mean, as in `attend`.
            mean = z.detach().mean(1, keepdim=True)
            z = mean + inverse @ (own_b - (sparse.sum(1, keepdim=True) - share) * mean)
        solutions.append(z.transpose(0, 1))
        inverse_norms.append(torch.linalg.matrix_norm(inverse.detach(), torch.inf).max())
        finite.append(matrix.isfinite().all())
    system.check_regular(torch.stack(inverse_norms) * system.size, torch.stack(finite), b.dtype)
    return torch.cat(solutions)


@dataclass(frozen=True)
class _Matrix:
    """L or its transpose, as a function of its parameters: A's values, beta and C's two factors."""

    system: System
    sparse: Multiply
    transposed: bool = False

    def times(self, z: Tensor, values: Tensor, beta: Tensor, *low_rank: Tensor) -> Tensor:
        system, segments = self.system, self.system.segments
        out = system.diagonal * z - beta * advect(system, self.sparse, values, z, self.transposed)
        if not low_rank:
            return out
        left, right = low_rank
        if self.transposed:
            attended = low_rank_product(right, left, z, segments)
        else:
            attended = attend(left, right, z, segments)
        return out - ((1 - beta) * attended if system.is_convex else attended)


class _Solve(torch.autograd.Function):
    """z = L^-1 b. With a = L^-T grad, b gets a, and L's parameters get the gradient of -a . L z."""

    @staticmethod
    def forward(ctx: Any, matrix: _Matrix, b: Tensor, *parameters: Tensor) -> Tensor:
        system = matrix.system
        if len(parameters) > 2:
            system = system.with_attention(parameters[2][..., -1])
        z = gmres(lambda z: matrix.times(z, *parameters), b, system)
        ctx.matrix = matrix
        ctx.save_for_backward(z, *parameters)
        return z

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (z, *parameters) = ctx.matrix, ctx.saved_tensors
        adjoint = _solve(replace(matrix, transposed=not matrix.transposed), grad, *parameters)
        higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            aliases = [t.view_as(t) if t.requires_grad else t for t in parameters]
            wanted = [t for t in aliases if t.requires_grad]
            product = matrix.times(z, *aliases)
        found = iter(
            torch.autograd.grad(product, wanted, -adjoint, create_graph=higher_order)
            if wanted
            else ()
        )
        return None, adjoint, *(next(found) if t.requires_grad else None for t in aliases)
