"""Linear systems in the two-hop operator V = (1 - gamma) A + gamma A^2.

(s I - beta V)^-1 is 1 / q(A) for a quadratic q, so its series is known in advance: a solve is one
polynomial, cut where the tail falls under rounding, with no inner product and no stored iterate.
"""

import math
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Operator
from fastdiff.kernels.program import run_program
from fastdiff.kernels.spmm import Program
from fastdiff.ops import _programs as programs
from fastdiff.ops._factoring import tails
from fastdiff.ops._function import adjacent_columns, in_supported_type, profiled
from fastdiff.ops._spmm import EdgeDots, multiply
from fastdiff.ops.reference import polynomial as reference

MAX_PRODUCTS = 20_000
_MAX_ONE_HOP_SWEEPS = 450  # beyond this, GMRES on ADiT-Inverse's whole system does better


class TooSlow(ArithmeticError):
    """The series diverges, or needs more than MAX_PRODUCTS terms."""


class _Quadratic(NamedTuple):
    """q(t) = diagonal - one_hop t - two_hop t^2"""

    diagonal: float
    one_hop: float
    two_hop: float

    def scaled(self, radius: float) -> "_Quadratic":
        return _Quadratic(self.diagonal, self.one_hop * radius, self.two_hop * radius**2)

    def decay(self) -> np.ndarray:
        """The reciprocals of q's roots. The power series of 1 / q decays as their powers."""
        if self.diagonal == 0:
            raise TooSlow
        return np.roots([self.diagonal, -self.one_hop, -self.two_hop]).astype(complex)


def apply_resolvent(
    operator: Operator, x: Tensor, diagonal: float, beta: float, gamma: float
) -> Tensor:
    """(diagonal I - beta V)^-1 x, differentiable to any order in x and the operator's values."""
    q = _Quadratic(diagonal, beta * (1 - gamma), beta * gamma)
    radius, eps = operator.radius or 1.0, _native.eps(x.dtype)

    def compute(x: Tensor) -> Tensor:
        if not _native.has_kernels(x.device):
            terms = _power_series(q.scaled(radius), eps)
            return reference.polynomial(x, lambda z: multiply(operator, z) / radius, terms)
        program = _program(q, radius, operator.real_spectrum, eps)
        return _Resolvent.apply(x, operator.values, operator, q, program, False)

    return in_supported_type(compute, x, half=False)


@lru_cache(maxsize=64)
def _program(q: _Quadratic, radius: float, real_spectrum: bool, eps: float) -> Program:
    if real_spectrum:
        return programs.clenshaw(_chebyshev_series(q.scaled(radius), eps), 1 / radius)
    return programs.horner(_power_series(q.scaled(radius), eps), 1 / radius)


def inverse_sweeps(
    operator: Operator, dtype: torch.dtype, diagonal: float, beta: float, gamma: float
) -> Program | None:
    """The sweeps that apply (diagonal I - beta V)^-1, or None if too many are needed."""
    radius, eps = operator.radius, _native.eps(dtype)
    if gamma and beta and radius:
        with suppress(TooSlow):
            q = _Quadratic(diagonal, beta * (1 - gamma), beta * gamma)
            return _program(q, radius, operator.real_spectrum, eps)
        return None
    if abs(beta * radius) >= diagonal:
        return None
    if beta * radius == 0:
        return programs.horner((1 / diagonal,))
    return _one_hop_program(diagonal, beta * radius, radius, operator.real_spectrum, eps)


@lru_cache(maxsize=64)
def _one_hop_program(
    diagonal: float, reach: float, radius: float, real_spectrum: bool, eps: float
) -> Program | None:
    # 1 / (1 - r t) = sum_k r^k t^k = (1 + 2 sum_k s^k T_k(t)) / w, where w = sqrt(1 - r^2) and
    # s = r / (1 + w). The second form converges faster, but on a real spectrum only.
    ratio = reach / diagonal
    root = math.sqrt(1 - ratio * ratio)
    rate, lead = (ratio / (1 + root), 2 / root) if real_spectrum else (ratio, 1.0)
    sweeps = max(1, int(math.log(eps * (1 - abs(rate)) / lead) / math.log(abs(rate))))
    if sweeps > _MAX_ONE_HOP_SWEEPS:
        return None
    terms = [lead * rate**k / diagonal for k in range(sweeps + 1)]
    terms[-1] /= 1 - rate  # adding the tail is exact at t = 1, where L amplifies errors most
    if real_spectrum:
        return programs.clenshaw((terms[0] / 2, *terms[1:]), 1 / radius)
    return programs.horner(tuple(terms), 1 / radius)


def _power_series(q: _Quadratic, eps: float) -> tuple[float, ...]:
    """1 / q on the unit disc."""
    length = _length(q.decay(), eps)
    terms = [0.0, 1 / q.diagonal]
    for _ in range(length):
        terms.append((q.one_hop * terms[-1] + q.two_hop * terms[-2]) / q.diagonal)
    return _cut(np.array(terms[1:]), eps)


def _chebyshev_series(q: _Quadratic, eps: float) -> tuple[float, ...]:
    """1 / q on [-1, 1]: the Fourier series of 1 / q(cos angle)."""
    decay = q.decay()
    length = _length(decay / (1 + np.sqrt(1 - decay**2)), eps)
    t = np.cos(np.arange(2 * length) * np.pi / length)
    terms = np.fft.rfft(1 / (q.diagonal - (q.one_hop + q.two_hop * t) * t)).real / length
    terms[0] /= 2
    return _cut(terms[:length], eps)


def _length(decay: np.ndarray, eps: float) -> int:
    """Enough terms for rounding, even at a double root, where they fall as k rate^k."""
    rate = max(float(np.abs(decay).max()), eps)
    if rate > 1 + math.log(eps) / MAX_PRODUCTS:
        raise TooSlow
    return 2 + math.ceil((math.log(eps) - 6) / math.log(rate))


def _cut(terms: np.ndarray, eps: float) -> tuple[float, ...]:
    bounds = tails(terms)
    return tuple(terms[bounds > bounds[0] * eps / 4].tolist())


class _Resolvent(torch.autograd.Function):
    """z = q(A)^-1 x. With a = q(A)^-T grad, x gets a, and A gets

    one_hop a z^T + two_hop (a (A z)^T + (A^T a) z^T).
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        values: Tensor,
        operator: Operator,
        q: _Quadratic,
        program: Program,
        transposed: bool,
    ) -> Tensor:
        with profiled("fastdiff::resolve"):
            z = run_program(operator, transposed, adjacent_columns(x), program)
        ctx.system = operator, q, program, transposed
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(z, values)
        return z

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operator, q, program, transposed = ctx.system
        adjoint = _Resolvent.apply(grad, operator.values, operator, q, program, not transposed)
        grad_values = None
        if ctx.needs_input_grad[1]:
            z, hop = ctx.saved_tensors[0], partial(multiply, operator)
            left, right = (z, adjoint) if transposed else (adjoint, z)
            grad_values = EdgeDots.apply(left, q.one_hop * right + q.two_hop * hop(right), operator)
            grad_values = grad_values + q.two_hop * EdgeDots.apply(hop(left, True), right, operator)
        return adjoint, grad_values, None, None, None, None
