"""HiD-Net's diffusion message passing."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph, Operator, check_choice, check_count, sum_by_index
from fastdiff.kernels import flux as kernels
from fastdiff.kernels.flux import FluxOperators, FluxSettings
from fastdiff.kernels.spmm import INPUT, OUTPUT, SCRATCH, Program, SplitOperator, Sweep
from fastdiff.ops import _programs as programs
from fastdiff.ops._checks import check_nodes, check_number
from fastdiff.ops._function import (
    Gradients,
    Op,
    Saved,
    adjacent_columns,
    in_supported_type,
    profiled,
)
from fastdiff.ops._library import like_x, registered
from fastdiff.ops._polynomial import is_symmetric
from fastdiff.ops._resolvent import MAX_PRODUCTS, TooSlow, apply_resolvent
from fastdiff.ops._spmm import multiply, recurrence, suits_half
from fastdiff.ops.reference import dmp as reference
from fastdiff.ops.reference.spmm import differences, product_with

_FLUXES = ("paper", "g3", "g4")


@registered("dmp", like_x)
def dmp(
    x: Tensor,
    graph: Graph,
    alpha: float,
    beta: float,
    gamma: float,
    dt: float = 1.0,
    steps: int | None = 10,
    flux: str = "paper",
) -> Tensor:
    """Euler steps of HiD-Net's diffusion equation (Li et al., AAAI 2024).

        X <- X + dt (alpha (x - X) + beta (Â - I) X + beta gamma Â G)

    The steps start from X = x, and Â is the symmetrically normalized adjacency with self-loops.
    For gamma in [0, 1], they are stable if dt (alpha + 2 beta) <= 2. Settings that can diverge
    run, with one warning. The paper's flux with gamma = 0 and alpha + beta = dt = 1 is APPNP.

    `steps=None` gives the steady state of the paper's form (Prop. 7), to the rounding of the type:

        X = alpha ((alpha + beta) I - beta (1 - gamma) Â - beta gamma Â^2)^-1 x

    It needs alpha > 0, and exists for any beta >= 0 and gamma in [-1, 1]. Its memory is a few
    copies of x, and its backward pass is one more solve. The number of sparse products grows as
    sqrt(beta / alpha) on an undirected graph and as beta / alpha on a directed one: for alpha 0.1,
    beta 0.9 and gamma 0.3 in float32 it is 43 and 214. More than 20,000 raise a `ValueError`.

    Args:
        x: Node features, [N, F].
        graph: A graph of N nodes.
        alpha: The weight of fidelity to x.
        beta: The weight of diffusion.
        gamma: The weight of the neighbours' own gradients G.
        dt: The step size.
        steps: The number of steps, or None for the steady state.
        flux: "paper" is G = (Â - I) X, the paper's Eq. 16. "g3" and "g4" follow the authors' code:
            G is S g with rows scaled to L1 norm 1, where S is Â without added loops, and g_u is the
            sum of x_v - x_u weighted by S (g3) or by 1 / degree (g4). As in that code, the divisor
            counts as a constant in the gradient, so these two fail `gradcheck` by design.

    Returns:
        [N, F].

    Examples:
        >>> import torch
        >>> from fastdiff import Graph, ops
        >>> pair, x = Graph(torch.tensor([[0, 1], [1, 0]])), torch.tensor([[1.0], [0.0]])
        >>> ops.dmp(x, pair, alpha=0.1, beta=0.9, gamma=0.3, steps=None).flatten()
        tensor([0.5500, 0.4500])
    """
    check_nodes("dmp", x, graph)
    settings = check_dmp_settings("dmp", alpha, beta, gamma, dt, steps, flux)
    if steps is None:
        return _steady_state(x, graph, float(alpha), float(beta), float(gamma))
    if settings.steps == 0:
        return x.clone()
    smooth = graph.adjacency("sym", True, x.dtype)
    # A normalized flux is bounded, so only the other terms can grow.
    linear = settings.alpha, settings.beta, settings.gamma if flux == "paper" else 0.0
    growth = _directed_growth(*linear)
    if growth > 1 and is_symmetric(smooth):
        growth = _growth(*linear)
    if growth > 1:
        _warn_unstable("dmp", float(alpha), float(beta), float(gamma), float(dt), growth)
    if flux != "paper" and settings.gamma != 0:
        spread = graph.adjacency("sym", False, x.dtype)
        difference = spread if flux == "g3" else graph.adjacency("row", False, x.dtype)
        return _flux_dmp(x, FluxOperators(smooth, spread, difference), settings)
    if smooth.learned or not _native.has_kernels(x.device):
        with profiled("fastdiff::dmp"):
            product = partial(multiply, smooth)
            return in_supported_type(lambda x: reference.dmp(x, product, *settings), x, half=False)
    chebyshev = growth <= 1 and is_symmetric(smooth)
    program = _program(settings, chebyshev, _native.eps(x.dtype))
    return recurrence("dmp", smooth, x, program)


def check_dmp_settings(
    op: str, alpha: float, beta: float, gamma: float, dt: float, steps: int | None, flux: str
) -> FluxSettings:
    """The settings with dt folded into alpha and beta. The steady state counts as no steps."""
    check_choice(op, "flux", flux, _FLUXES)
    if check_number(op, "dt", dt) <= 0:
        raise ValueError(f"{op}: dt must be positive, got {dt}")
    settings = FluxSettings(
        check_number(op, "alpha", alpha) * float(dt),
        check_number(op, "beta", beta) * float(dt),
        check_number(op, "gamma", gamma),
        0 if steps is None else check_count(op, "steps", steps, 0),
    )
    if steps is None and alpha <= 0:
        raise ValueError(f"{op}: the steady state (steps=None) needs alpha > 0, got {alpha}")
    if steps is None and flux != "paper" and gamma != 0:
        raise ValueError(
            f'{op}: the steady state (steps=None) needs flux="paper"; {flux!r} is not linear'
        )
    return settings


def _steady_state(x: Tensor, graph: Graph, alpha: float, beta: float, gamma: float) -> Tensor:
    try:
        return apply_resolvent(
            graph.adjacency("sym", True, x.dtype), x, 1 + beta / alpha, beta / alpha, gamma
        )
    except TooSlow:
        raise ValueError(
            f"dmp: with alpha={alpha:g}, beta={beta:g} and gamma={gamma:g} the steady state is not "
            f"reached in {MAX_PRODUCTS:,} sparse products; raise alpha, and keep beta >= 0 and "
            "gamma in [-1, 1]"
        ) from None


def _growth(alpha: float, beta: float, gamma: float) -> float:
    """The largest factor by which a step multiplies an eigenvector with eigenvalue in [-1, 1]."""
    candidates = [-1.0, 1.0]
    if abs(gamma - 1) < abs(2 * gamma):
        candidates.append((gamma - 1) / (2 * gamma))  # the parabola's vertex
    return round(max(abs(1 - alpha - beta * (1 - t) * (1 + gamma * t)) for t in candidates), 12)


@lru_cache(maxsize=64)
def _directed_growth(alpha: float, beta: float, gamma: float) -> float:
    """The same for eigenvalues in the unit disc. A polynomial is largest on its boundary."""
    t = np.exp(1j * np.linspace(0, np.pi, 1025))
    return round(float(abs(1 - alpha - beta * (1 - t) * (1 + gamma * t)).max()), 12)


def warn_if_unstable(where: str, alpha: float, beta: float, gamma: float, dt: float) -> None:
    """For steps with any matrix whose eigenvalues lie in the unit disc."""
    if (growth := _directed_growth(alpha * dt, beta * dt, gamma)) > 1:
        _warn_unstable(where, alpha, beta, gamma, dt, growth)


@cache
def _warn_unstable(
    where: str, alpha: float, beta: float, gamma: float, dt: float, growth: float
) -> None:
    warnings.warn(
        f"{where}: alpha={alpha:g}, beta={beta:g}, gamma={gamma:g} and dt={dt:g} are outside the "
        f"stability bound: a step can grow the features {growth:.3g} times. For gamma in [0, 1], "
        "dt * (alpha + 2 * beta) <= 2 is stable.",
        RuntimeWarning,
        stacklevel=3,
    )


@lru_cache(maxsize=64)
def _program(settings: FluxSettings, chebyshev: bool, eps: float) -> Program:
    """The steps one by one, or a Chebyshev series. Monomials would cancel catastrophically."""
    alpha, beta, gamma, steps = settings
    stay = 1 - alpha - beta
    sweeps = []
    x = INPUT
    for remaining in reversed(range(steps)):
        if gamma == 0:
            source, target = x, SCRATCH if remaining % 2 else OUTPUT
        else:
            source, target = SCRATCH, OUTPUT
            sweeps.append(Sweep(SCRATCH, x, x, a=gamma, b=1 - gamma))
        sweeps.append(Sweep(target, source, INPUT, x, beta, alpha, stay))
        x = target
    if not chebyshev:
        return tuple(sweeps)
    adjacency, series = Chebyshev([0, 1]), Chebyshev([1])
    step = stay + beta * adjacency * (1 - gamma + gamma * adjacency)
    for _ in range(steps):
        series = alpha + step * series
    return programs.shortest(tuple(sweeps), series, eps)


def _flux_dmp(x: Tensor, operators: FluxOperators, settings: FluxSettings) -> Tensor:
    smooth, spread, difference = operators
    is_split = isinstance(difference, SplitOperator)
    if not (is_split or (smooth.learned and _native.has_kernels(x.device))):
        half = suits_half(3 * settings.steps, 1 - settings.alpha - settings.beta)
        return _Flux(operators, settings, half and _native.is_cuda(x))(x)
    products = (
        partial(multiply, smooth),
        partial(multiply, spread),
        partial(_SplitDifferences.apply if is_split else _learned_differences, difference),
    )
    with profiled("fastdiff::dmp"):
        return in_supported_type(
            lambda x: reference.flux_dmp(x, products, *settings), x, half=False
        )


def _learned_differences(operator: Operator, x: Tensor) -> Tensor:
    """The kernel's exact differences, with the gradient of A x - diag(A 1) x in O(E) memory."""
    row_sums = sum_by_index(operator.values, operator.pattern.rows, len(x))
    formula = multiply(operator, x) - row_sums[:, None] * x
    exact = kernels.differences(operator, adjacent_columns(x.detach()))
    return exact + (formula - formula.detach())


class _SplitDifferences(torch.autograd.Function):
    """The exact differences, with the gradient of A x - diag(A 1) x."""

    @staticmethod
    def forward(ctx: Any, operator: SplitOperator, x: Tensor) -> Tensor:
        ctx.operator = operator
        return operator.differences(adjacent_columns(x))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        spread = multiply(ctx.operator, grad, transposed=True)
        return None, spread.addcmul(ctx.operator.row_sums[:, None], grad, value=-1)


@dataclass
class _Flux(Op):
    operators: FluxOperators
    settings: FluxSettings
    half: bool = False  # the differences need a wider buffer, which only CUDA's kernel has
    name = "dmp"

    def reference(self, x: Tensor) -> Tensor:
        smooth, spread, difference = self.operators
        products = product_with(smooth), product_with(spread), partial(differences, difference)
        return reference.flux_dmp(x, products, *self.settings)

    def forward(self, needs: Sequence[bool], x: Tensor) -> tuple[Tensor, Saved]:
        return kernels.flux(self.operators, x, self.settings, keep_divisors=needs[0])

    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor) -> Gradients:
        return (kernels.flux_backward(self.operators, grad, self.settings, *saved),)
