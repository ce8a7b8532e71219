"""ADiT-Inverse: a linear solve with attention plus advection."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.graph._segments import Segments
from fastdiff.ops._attention import prefers_blocks
from fastdiff.ops._attention.blocks import BlockAttention
from fastdiff.ops._attention.low_rank import LowRankAttention
from fastdiff.ops._batching import gather_edges, in_batch_order
from fastdiff.ops._checks import check_attention, check_edge_attr, check_norm, check_number
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._kernels.cuda import without_tf32
from fastdiff.ops._kernels.runner import run_program
from fastdiff.ops._kernels.spmm import edge_dots
from fastdiff.ops._library import registered, x_per_head
from fastdiff.ops._solvers.native import Dense, Iterated
from fastdiff.ops._solvers.system import Stalled, System, first_that_works, in_float64_if_sharp
from fastdiff.ops._solvers.woodbury import Woodbury, sparse_inverse
from fastdiff.ops.reference import advective_solve as reference


@registered("advective_solve", x_per_head)
def advective_solve(
    q: Tensor,
    k: Tensor,
    x: Tensor,
    graph: Graph,
    beta: float,
    theta: float,
    norm: str | None = "row",
    *,
    edge_attr: Tensor | None = None,
) -> Tensor:
    """((1 + theta) I - C - beta A)^-1 x for each head (ADiT-Inverse; Wu et al., ICML 2025).

    C is the attention of `linear_attention`, and A the adjacency of `spmm` without added loops.
    With `edge_attr` of shape [E, F], m_u = sum_v A_uv e_uv is added to x. Time and memory are
    linear in the graph's size while beta is well under 1 + theta.

    q, k: [N, H, d] and x: [N, F] -> [N, H, F]

    Raises:
        torch.linalg.LinAlgError: The system is numerically singular, as it is for theta = beta
            and norm="row" when every node of a graph has a neighbour.
    """
    op = "advective_solve"
    check_attention(op, q, k, x, graph)
    check_norm(op, norm)
    beta, theta = check_number(op, "beta", beta), check_number(op, "theta", theta)
    if edge_attr is not None:
        check_edge_attr(op, edge_attr, x.shape[1], x, graph)
        x = x + gather_edges(edge_attr, graph, norm).to(x.dtype)
    if not x.numel():  # q and k still get gradients, which data parallel training waits for
        return x[:, None] + (q + k).sum(2, keepdim=True).to(x.dtype)

    def solve(graph: Graph, *rows: Tensor) -> Tensor:
        adjacency = graph._operator(norm, False, rows[-1].dtype)
        return _Solve(System(adjacency, graph._segments, beta, theta))(*rows, adjacency.values)

    return in_batch_order(
        lambda g, *rows: in_float64_if_sharp(partial(solve, g), *rows), graph, q, k, x
    )


def prefers_dense(segments: Segments, width: int) -> bool:
    """Inverting costs n^3, so one large graph outweighs any number of small ones."""
    return prefers_blocks(segments, width) and segments.largest <= 4 * max(width, 32)


class _Solved(NamedTuple):
    system: System  # with attention's sharpness
    out: Tensor
    solutions: list[Any]


def _solve_heads(
    solve: Callable[..., Any], system: System, heads: Sequence[Any], x: Tensor, *shared: Any
) -> tuple[Tensor, _Solved]:
    out = _native.empty(x, (len(x), len(heads), x.shape[1]))
    solutions = [solve(system, head, x, out[:, h], *shared) for h, head in enumerate(heads)]
    return out, _Solved(system, out, solutions)


@dataclass(frozen=True)
class _Solve(Op):
    system: System
    name = "advective_solve"
    half = False

    def reference(self, q: Tensor, k: Tensor, x: Tensor, values: Tensor) -> Tensor:
        adjacency = self.system.adjacency.with_values(values)
        return reference.advective_solve(q, k, x, replace(self.system, adjacency=adjacency))

    @without_tf32()
    def forward(
        self, needs: Sequence[bool], q: Tensor, k: Tensor, x: Tensor, _: Tensor
    ) -> tuple[Tensor, Any]:
        if prefers_dense(self.system.segments, q.shape[2]):
            return self._densely(q, k, x)
        if sweeps := sparse_inverse(self.system, x.dtype):
            with suppress(Stalled):  # the general solvers get their turn
                system, heads = self._low_rank(q, k)
                y = run_program(system.adjacency, False, x, sweeps)
                return _solve_heads(Woodbury.solve, system, heads, x, sweeps, y)
        return first_that_works(
            self.system,
            dense=lambda: self._densely(q, k, x),
            iterative=lambda: _solve_heads(Iterated.solve, *self._low_rank(q, k), x),
        )

    def _low_rank(self, q: Tensor, k: Tensor) -> tuple[System, list[LowRankAttention]]:
        segments = self.system.segments
        heads = [LowRankAttention.of(q[:, h], k[:, h], segments) for h in range(q.shape[1])]
        return self.system.with_attention(torch.cat([head.weights for head in heads], 1)), heads

    def _densely(self, q: Tensor, k: Tensor, x: Tensor) -> tuple[Tensor, _Solved]:
        segments = self.system.segments
        heads = [BlockAttention.of(q[:, h], k[:, h], segments) for h in range(q.shape[1])]
        return _solve_heads(Dense.solve, self.system, heads, x)

    @without_tf32()
    def backward(
        self,
        needs: Sequence[bool],
        grad: Tensor,
        saved: _Solved,
        q: Tensor,
        k: Tensor,
        x: Tensor,
        values: Tensor,
    ) -> Gradients:
        gradients = partial(self._gradients, grad, q, k, values if needs[3] else None)
        if not isinstance(saved.solutions[0], Iterated):
            return gradients(saved)
        return first_that_works(  # GMRES can stall on one right side and not on another
            self.system,
            dense=lambda: gradients(self._densely(q, k, x)[1]),
            iterative=lambda: gradients(saved),
        )

    def _gradients(
        self, grad: Tensor, q: Tensor, k: Tensor, values: Tensor | None, solved: _Solved
    ) -> Gradients:
        """With a = L^-T grad: x gets a, and the matrix C + beta A gets a z^T."""
        system, out, solutions = solved
        grad_q, grad_k = map(_native.zeros_like, (q, k))
        grad_x = None
        grad_values = None if values is None else torch.zeros_like(values)
        for h, solution in enumerate(solutions):
            gradient = solution.attention.gradient(grad_q[:, h], grad_k[:, h])
            adjoint = solution.adjoint(system, grad[:, h], out[:, h], gradient)
            gradient.finish()
            if grad_values is not None:
                grad_values += edge_dots(system.adjacency, adjoint, out[:, h], system.beta)
            grad_x = adjoint if grad_x is None else grad_x.add_(adjoint)
        return grad_q, grad_k, grad_x, grad_values
