"""The normalized adjacency product, and the linear recurrences built from it."""

from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph, Operator
from fastdiff.kernels.program import run_program
from fastdiff.kernels.spmm import ONE_PRODUCT, Program, edge_dots
from fastdiff.ops._checks import check_nodes, check_norm
from fastdiff.ops._function import adjacent_columns, in_supported_type, profiled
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


@registered("gather_edges", lambda edge_attr, nodes, **_: (nodes.shape[0], edge_attr.shape[1]))
def gather_edges(edge_attr: Tensor, graph: Graph, norm: str | None) -> Tensor:
    """m_u = sum_v A_uv e_uv: [E, F] -> [N, F]"""
    return multiply(graph.edge_adjacency(norm, edge_attr.dtype), edge_attr)


def multiply(operator: Operator, x: Tensor, transposed: bool = False) -> Tensor:
    """A x, differentiable to any order in x and the operator's values."""

    def compute(x: Tensor) -> Tensor:
        if not _native.has_kernels(x.device):
            return product_with(operator, transposed)(x)
        return _apply(x, operator, transposed, ONE_PRODUCT, "spmm")

    return in_supported_type(compute, x)


def recurrence(name: str, operator: Operator, x: Tensor, program: Program) -> Tensor:
    """Runs a polynomial in a constant operator, on a device that has kernels."""
    half = suits_half(len(program), max(sweep.c for sweep in program))
    return in_supported_type(lambda x: _apply(x, operator, False, program, name), x, half=half)


def suits_half(sweeps: int, kept: float) -> bool:
    """Whether 16 bits can hold the state between sweeps, where a step keeps this share of it.

    A step that keeps most of its state may change it by less than one ulp, and so not at all.
    """
    return sweeps <= 32 and kept <= 0.5


def _apply(x: Tensor, operator: Operator, transposed: bool, program: Program, name: str) -> Tensor:
    values = operator.values if operator.learned else None
    if values is not None or (x.requires_grad and torch.is_grad_enabled()):
        return _Recurrence.apply(x, values, operator, transposed, program, name)
    with profiled(f"fastdiff::{name}"):
        return run_program(operator, transposed, adjacent_columns(x), program)


class _Recurrence(torch.autograd.Function):
    """y = p(A) x. x gets the gradient p(A^T) dy, for which no tensor is saved.

    Learned `values` are given only for y = A x, where entry (u, v) gets dy_u . x_v.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        values: Tensor | None,
        operator: Operator,
        transposed: bool,
        program: Program,
        name: str,
    ) -> Tensor:
        ctx.call = operator, transposed, program, name
        if values is not None:
            ctx.save_for_backward(x, values)
        return _apply(x, operator, transposed, program, name)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operator, transposed, program, name = ctx.call
        grad_x = grad_values = None
        if ctx.needs_input_grad[0]:
            grad_x = _apply(grad, operator, not transposed, program, f"{name}_backward")
        if ctx.needs_input_grad[1]:
            x = ctx.saved_tensors[0]
            grad_values = EdgeDots.apply(*((x, grad) if transposed else (grad, x)), operator)
        return grad_x, grad_values, None, None, None, None


class EdgeDots(torch.autograd.Function):
    """left_u . right_v for each entry (u, v), in O(E) memory."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, operator: Operator) -> Tensor:
        ctx.operator = operator
        ctx.save_for_backward(left, right)
        with profiled("fastdiff::edge_dots"):
            return edge_dots(operator, adjacent_columns(left), adjacent_columns(right))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        weighted = ctx.operator.with_values(grad)
        return multiply(weighted, right), multiply(weighted, left, transposed=True), None
