"""Polynomials in the adjacency and HiD-Net's steps, with as few passes as torch's ops allow."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.bench.baselines.products import PRODUCTS, Entries, Product, adjacency


class Steps(NamedTuple):
    alpha: float
    beta: float
    gamma: float
    steps: int
    flux: str
    dt: float = 1.0


def polynomial(product: Product, coefficients: Sequence[float], x: Tensor) -> Tensor:
    """Horner's rule."""
    y = coefficients[-1] * x
    for coefficient in reversed(coefficients[:-1]):
        y = product(y).add(x, alpha=coefficient)
    return y


def dmp(baseline: str, data: Data, width: int, settings: Steps) -> Product:
    """DMP over the products of the named baseline."""
    prepare = PRODUCTS[baseline]
    smooth = prepare(adjacency(data, "sym", self_loops=True), width)
    if settings.flux == "paper":
        return partial(_paper_steps, smooth, settings)
    spread = adjacency(data, "sym")
    differences = _minus_row_sums(spread if settings.flux == "g3" else adjacency(data, "row"))
    inner = prepare(spread, width), prepare(differences, width)
    return partial(_flux_steps, smooth, *inner, settings)


def _minus_row_sums(matrix: Entries) -> Entries:
    """One product with this matrix sums x_v - x_u over the edges, with no edge-sized tensor."""
    rows, columns, values, size = matrix
    sums = values.new_zeros(size).index_add_(0, rows, values)
    nodes = torch.arange(size, device=values.device)
    return Entries.summed(
        torch.cat([rows, nodes]), torch.cat([columns, nodes]), torch.cat([values, -sums]), size
    )


def _advance(restart: Tensor, x: Tensor, smoothed: Tensor, stay: float, move: float) -> Tensor:
    out = restart.add(smoothed, alpha=move)
    return out.add_(x, alpha=stay) if stay else out


def _paper_steps(smooth: Product, settings: Steps, x: Tensor) -> Tensor:
    alpha, beta, gamma, steps, _, dt = settings
    restart = alpha * dt * x
    for _ in range(steps):
        smoothed = smooth(x.add(smooth(x), alpha=gamma / (1 - gamma)))
        x = _advance(restart, x, smoothed, 1 - (alpha + beta) * dt, beta * (1 - gamma) * dt)
    return x


def _flux_steps(
    smooth: Product, spread: Product, differences: Product, settings: Steps, x: Tensor
) -> Tensor:
    alpha, beta, gamma, steps, _, _ = settings
    restart = alpha * x
    for _ in range(steps):
        flux = spread(differences(x))
        norm = flux.detach().abs().sum(1, keepdim=True)
        scale = torch.where(norm > 1e-12, gamma / norm, 0)
        x = _advance(restart, x, smooth(x.addcmul(flux, scale)), 1 - (alpha + beta), beta)
    return x
