"""The normalized adjacency product, and the linear recurrences built from it."""

from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph, Operator
from fastdiff.kernels.runner import run_program
from fastdiff.kernels.spmm import ONE_PRODUCT, Program, edge_dots
from fastdiff.ops._checks import check_nodes, check_norm
from fastdiff.ops._function import adjacent_columns, in_supported_type, labelled
from fastdiff.ops._library import like_x, registered
from fastdiff.ops.reference.spmm import product_with


@registered("spmm", like_x)
def spmm(x: Tensor, graph: Graph, norm: str | None = "sym", self_loops: bool = False) -> Tensor:
    """The sparse product A x: each node's weighted sum of the nodes that it gathers from.

    Args:
        x: Node features, [N, F].
        graph: A graph of N nodes.
        norm: The matrix is `D^-1/2 A D^-1/2` for "sym", `D^-1 A` for "row" and `A` for None, where
            D holds the weighted in-degrees.
        self_loops: First give a loop of weight 1 to each node that lacks one.

    Returns:
        [N, F]. A node that gathers from nobody gets zeros.

    Examples:
        >>> import torch
        >>> from fastdiff import Graph, ops
        >>> graph = Graph(torch.tensor([[0, 1], [2, 2]]))  # 0 -> 2 and 1 -> 2
        >>> ops.spmm(torch.tensor([[2.0], [4.0], [8.0]]), graph, norm="row").flatten()
        tensor([0., 0., 3.])
    """
    check_nodes("spmm", x, graph)
    check_norm("spmm", norm)
    return multiply(graph.adjacency(norm, self_loops, x.dtype), x)


@registered("sum_neighbours", like_x)
def sum_neighbours(x: Tensor, graph: Graph, transposed: bool) -> Tensor:
    """A x or A^T x for checked arguments, where A is not normalized and has no added loops."""
    return multiply(graph.adjacency(None, False, x.dtype), x, transposed)


def multiply(operator: Operator, x: Tensor, transposed: bool = False) -> Tensor:
    """A x, differentiable to any order in x and the operator's values."""

    def compute(x: Tensor) -> Tensor:
        if not _native.has_kernels(x.device):
            return product_with(operator, transposed)(x)
        if operator.learned:
            return _LearnedProduct.apply(x, operator.values, operator, transposed)
        return _apply(x, operator, transposed, ONE_PRODUCT, "spmm")

    return in_supported_type(compute, x)


def recurrence(name: str, operator: Operator, x: Tensor, program: Program) -> Tensor:
    """Runs a polynomial in a constant operator, on a device that has kernels."""
    half = suits_half(len(program), max(sweep.c for sweep in program))
    return in_supported_type(lambda x: _apply(x, operator, False, program, name), x, half=half)


def suits_half(sweeps: int, kept: float) -> bool:
    """Whether 16 bits will do between steps that each keep this share of their state.

    Otherwise a step's change can be under the state's rounding, and be lost every time.
    """
    return sweeps <= 32 and kept <= 0.5


def _apply(x: Tensor, operator: Operator, transposed: bool, program: Program, name: str) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        return _Recurrence.apply(x, operator, transposed, program, name)
    with labelled(f"fastdiff::{name}"):
        return run_program(operator, transposed, adjacent_columns(x), program)


class _Recurrence(torch.autograd.Function):
    """y = p(A) x has the gradient p(A^T) dy, so no tensor is saved."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, operator: Operator, transposed: bool, program: Program, name: str
    ) -> Tensor:
        ctx.adjoint = operator, not transposed, program, f"{name}_backward"
        return _apply(x, operator, transposed, program, name)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _apply(grad, *ctx.adjoint), None, None, None, None


class _LearnedProduct(torch.autograd.Function):
    """y = A x, where entry (u, v) gets the gradient dy_u . x_v."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, values: Tensor, operator: Operator, transposed: bool
    ) -> Tensor:
        ctx.operator, ctx.transposed = operator, transposed
        ctx.save_for_backward(x, values)
        with labelled("fastdiff::spmm"):
            return run_program(operator, transposed, adjacent_columns(x), ONE_PRODUCT)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, operator = ctx.saved_tensors[0], ctx.operator
        grad_x = multiply(operator, grad, not ctx.transposed) if ctx.needs_input_grad[0] else None
        left, right = (x, grad) if ctx.transposed else (grad, x)
        return grad_x, EdgeDots.apply(left, right, operator), None, None


class EdgeDots(torch.autograd.Function):
    """left_u . right_v for each entry (u, v), in O(E) memory."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, operator: Operator) -> Tensor:
        ctx.operator = operator
        ctx.save_for_backward(left, right)
        with labelled("fastdiff::edge_dots"):
            return edge_dots(operator, adjacent_columns(left), adjacent_columns(right))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        weighted = ctx.operator.with_values(grad)
        return multiply(weighted, right), multiply(weighted, left, transposed=True), None
