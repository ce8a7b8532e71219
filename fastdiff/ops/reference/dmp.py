"""Diffusion message passing, with the step size already folded into alpha and beta."""

from torch import Tensor

from fastdiff.ops.reference import TINY_NORM, Product


def dmp(x0: Tensor, smooth: Product, alpha: float, beta: float, gamma: float, steps: int) -> Tensor:
    x = x0
    for _ in range(steps):
        x = alpha * x0 + (1 - alpha - beta) * x + beta * smooth((1 - gamma) * x + gamma * smooth(x))
    return x


def flux_dmp(
    x0: Tensor,
    products: tuple[Product, Product, Product],
    alpha: float,
    beta: float,
    gamma: float,
    steps: int,
) -> Tensor:
    smooth, spread, differences = products
    x = x0
    for _ in range(steps):
        flux = _unit_rows(spread(differences(x)))
        x = alpha * x0 + (1 - alpha - beta) * x + beta * smooth(x + gamma * flux)
    return x


def _unit_rows(flux: Tensor) -> Tensor:
    """Rows of L1 norm 1. The divisor is a constant, and a vanishing row passes no gradient."""
    norm = flux.detach().abs().sum(1, keepdim=True)
    return flux.detach().where(norm <= TINY_NORM, flux) / norm.clamp(min=TINY_NORM)
