"""Polynomials in the normalized adjacency."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import poly2cheb
from torch import Tensor

from fastdiff import _native
from fastdiff._tracing import is_tracing
from fastdiff.graph import Graph, Operator
from fastdiff.kernels.program import run_program
from fastdiff.kernels.spmm import Program, product
from fastdiff.ops import _programs as programs
from fastdiff.ops._checks import check_nodes, check_norm, check_number
from fastdiff.ops._function import Gradients, Op, Saved, profiled
from fastdiff.ops._library import like_x, registered
from fastdiff.ops._spmm import multiply, recurrence
from fastdiff.ops.reference import polynomial as reference
from fastdiff.ops.reference.spmm import product_with


def polynomial(
    x: Tensor,
    graph: Graph,
    coefficients: Sequence[float] | Tensor,
    norm: str | None = "sym",
    self_loops: bool = True,
) -> Tensor:
    """A polynomial of the adjacency, `sum_k c_k A^k x`.

    Memory does not grow with the degree K, unless the edge weights require a gradient. One [N, F]
    tensor is then kept for each product.

    Args:
        x: Node features, [N, F].
        graph: A graph of N nodes.
        coefficients: c_0 to c_K, as numbers or as a [K + 1] tensor, which may require a gradient.
        norm: "sym", "row" or None, as in `spmm`.
        self_loops: First give a loop of weight 1 to each node that lacks one.

    Returns:
        [N, F].

    Examples:
        >>> import torch
        >>> from fastdiff import Graph, ops
        >>> path, x = Graph(torch.tensor([[0, 1], [1, 2]])), torch.tensor([[1.0], [0.0], [0.0]])
        >>> ops.polynomial(x, path, [1, 0.5, 0.25], norm="row", self_loops=False).flatten()
        tensor([1.0000, 0.5000, 0.2500])
    """
    if is_tracing() and not isinstance(coefficients, Tensor):
        coefficients = torch.tensor(coefficients, dtype=torch.float64, device="cpu")
    return _polynomial(x, graph, coefficients, norm, self_loops)  # type: ignore[arg-type]


@registered("polynomial", like_x)
def _polynomial(
    x: Tensor, graph: Graph, coefficients: Tensor, norm: str | None, self_loops: bool
) -> Tensor:
    check_nodes("polynomial", x, graph)
    check_norm("polynomial", norm)
    numbers = _numbers(coefficients)
    operator = graph.adjacency(norm, self_loops, x.dtype)
    terms: Sequence[float] | Tensor = numbers
    if isinstance(coefficients, Tensor) and coefficients.requires_grad:
        terms = coefficients.to(x.device, _native.accumulator(x.dtype))
    if operator.learned or not _native.has_kernels(x.device):
        with profiled("fastdiff::polynomial"):
            return reference.polynomial(x, partial(multiply, operator), terms)
    if isinstance(terms, Tensor):  # learned ones change every step, so no shorter program is sought
        return _LearnedPolynomial(operator, programs.horner(numbers))(x, terms)
    program = _program(numbers, is_symmetric(operator), _native.eps(x.dtype))
    return recurrence("polynomial", operator, x, program)


def is_symmetric(operator: Operator) -> bool:
    """Whether the matrix is symmetric with eigenvalues in [-1, 1]."""
    return operator.norm == "sym" and operator.real_spectrum


def _numbers(coefficients: Sequence[float] | Tensor) -> tuple[float, ...]:
    listed = coefficients.tolist() if isinstance(coefficients, Tensor) else coefficients
    if not hasattr(listed, "__len__") or len(listed) == 0:
        raise ValueError(
            f"polynomial: coefficients must list c_0 to c_K, at least one, got {coefficients!r}"
        )
    return tuple(check_number("polynomial", f"coefficients[{k}]", c) for k, c in enumerate(listed))


@lru_cache(maxsize=64)
def _program(coefficients: tuple[float, ...], symmetric: bool, eps: float) -> Program:
    exact = programs.horner(coefficients)
    if not symmetric:
        return exact
    return programs.shortest(exact, Chebyshev(poly2cheb(coefficients)), eps)


@dataclass
class _LearnedPolynomial(Op):
    operator: Operator
    program: Program
    name = "polynomial"

    def reference(self, x: Tensor, coefficients: Tensor) -> Tensor:
        return reference.polynomial(x, product_with(self.operator), coefficients)

    def forward(self, needs: Sequence[bool], x: Tensor, _: Tensor) -> tuple[Tensor, Saved]:
        return run_program(self.operator, False, x, self.program), ()

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Saved, x: Tensor, coefficients: Tensor
    ) -> Gradients:
        """With t_k = (A^T)^k grad: dc_k = t_k . x and dx = sum_k c_k t_k."""
        grad_x = _native.zeros_like(x) if needs[0] else None
        terms = _native.empty(x, x.shape, coefficients.dtype)
        dots = []
        for k, coefficient in enumerate(coefficients):
            grad = product(self.operator, grad, transposed=True) if k else grad
            dots.append(torch.mul(grad, x, out=terms).sum())
            if grad_x is not None:
                grad_x.addcmul_(grad, coefficient)
        return grad_x, torch.stack(dots)
