"""ADiT on one large graph in O(N): attention through its summary, and Inverse by Woodbury.

Heads are separate contiguous matrices, so every dense product is a plain `mm`. What is the same
for all heads is computed once, and the output map runs term by term with no concatenation.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch_geometric.data import Data

from fastdiff.bench.baselines.products import PRODUCTS, Product, adjacency

SOLVE_TOLERANCE = 1e-6

Heads = Iterable[tuple[Tensor, Tensor]]


class Layer(NamedTuple):
    """The weights and settings of one ADiT layer."""

    query: torch.nn.Linear
    key: torch.nn.Linear
    out: torch.nn.Linear
    heads: int
    order: int
    beta: float
    theta: float

    def project(self, x: Tensor) -> Heads:
        """The query and the key of each head."""
        queries, keys = (
            [
                linear(x, weight, bias)
                for weight, bias in zip(
                    lin.weight.chunk(self.heads), lin.bias.chunk(self.heads), strict=True
                )
            ]
            for lin in (self.query, self.key)
        )
        return list(zip(queries, keys, strict=True))

    def combine(self, terms: list[Tensor], weights: Iterable[Tensor]) -> Tensor:
        out = self.out.bias / self.heads
        for term, weight in zip(terms, weights, strict=True):
            out = torch.addmm(out, term, weight.T / self.heads)
        return out


def unit(x: Tensor) -> Tensor:
    return x * torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min(1e-12).reciprocal()


class Attention:
    """C = diag(scale) (1 + q k^T), never formed."""

    def __init__(self, query: Tensor, key: Tensor) -> None:
        self.query, self.key = unit(query), unit(key)
        self.scale = (len(key) + self.query @ self.key.sum(0)[:, None]).reciprocal()

    def unscaled(self, z: Tensor) -> Tensor:
        return torch.addmm(z.sum(0), self.query, self.key.T @ z)


def series_terms(
    heads: Heads, x: Tensor, product: Product, beta: float, order: int
) -> Iterator[Tensor]:
    """(C + beta A)^k x for k = 1..order, head by head."""
    first = beta * product(x)
    for query, key in heads:
        attention, z = Attention(query, key), x
        for k in range(order):
            advected = beta * product(z) if k else first
            z = advected.addcmul(attention.unscaled(z), attention.scale)
            yield z


def series_layer(layer: Layer, product: Product, x: Tensor) -> Tensor:
    terms = list(series_terms(layer.project(x), x, product, layer.beta, layer.order))
    weights = layer.out.weight.unflatten(1, (layer.heads, layer.order + 1, -1))
    higher = weights[:, :, 1:].flatten(1, 2).unbind(1)
    return layer.combine([x, *terms], [weights[:, :, 0].sum(1), *higher])


def sourced_layer(layer: Layer, product: Product, x: Tensor, source: Tensor) -> Tensor:
    """Order 1, with the mapped edge features added to the operand."""
    terms = series_terms(layer.project(x), x + source, product, layer.beta, 1)
    weights = layer.out.weight.unflatten(1, (layer.heads, 2, -1))
    return layer.combine([x, *terms], [weights[:, :, 0].sum(1), *weights[:, :, 1].unbind(1)])


def sweep_weights(ratio: float, undirected: bool) -> list[float]:
    """One relaxation weight per product: Chebyshev's where the spectrum is real, else ones."""
    rate = ratio / (1 + math.sqrt(1 - ratio**2)) if undirected else ratio
    count = math.ceil(math.log(SOLVE_TOLERANCE) / math.log(rate))
    if not undirected:
        return [1.0] * count
    weights = [2 / (2 - ratio**2)]
    while len(weights) < count:
        weights.append(1 / (1 - ratio**2 * weights[-1] / 4))
    return weights


class _ImplicitSolve(torch.autograd.Function):
    """The gradient is one solve with the transpose, so no sweep is stored."""

    @staticmethod
    def forward(ctx: Any, b: Tensor, solve: Product, solve_transposed: Product) -> Tensor:
        ctx.solve_transposed = solve_transposed
        # torch.compile 2.11 drops the gradient of a result that was changed in place
        # (pytorch/pytorch#180642). It compiles the copy away.
        return solve(b).clone() if torch.compiler.is_compiling() else solve(b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.solve_transposed(grad.contiguous()), None, None


def sparse_solver(baseline: str, data: Data, width: int, beta: float, theta: float) -> Product:
    """b -> ((1 + theta) I - beta A)^-1 b."""
    ratio = beta / (1 + theta)
    weights = sweep_weights(ratio, data.undirected)
    matrix = adjacency(data, "row")
    matrix = matrix._replace(values=ratio * matrix.values)

    def iterate(product: Product) -> Product:
        def solve(b: Tensor) -> Tensor:
            y = b = b / (1 + theta)
            previous = b.new_zeros(())
            for weight in weights:
                step = product(y).add_(b)
                previous, y = y, step if weight == 1 else step.lerp_(previous, 1 - weight)
            return y

        return solve

    solve, transposed = (
        iterate(PRODUCTS[baseline](m, width)) for m in (matrix, matrix.transposed())
    )
    return lambda b: _ImplicitSolve.apply(b, solve, transposed)


def woodbury_terms(heads: Heads, x: Tensor, solve: Product) -> list[Tensor]:
    """(M - Q' K'^T)^-1 x = Y + W (I - K'^T W)^-1 K'^T Y, where M [Y, W] = [x, Q']."""
    y, terms = solve(x), []
    for query, key in heads:
        attention = Attention(query, key)
        # The column of ones stays apart, since an odd width slows every kernel down.
        w0, w1 = solve(attention.scale), solve(attention.query * attention.scale)
        kw0, kw1, ky = (
            torch.cat([z.sum(0, keepdim=True), attention.key.T @ z]).double() for z in (w0, w1, y)
        )
        system = torch.eye(len(ky), dtype=ky.dtype, device=x.device) - torch.cat([kw0, kw1], 1)
        mix = torch.linalg.solve_ex(system, ky).result.to(x.dtype)
        terms.append(torch.addmm(y, w1, mix[1:]).addmm_(w0, mix[:1]))
    return terms


def woodbury_layer(layer: Layer, solve: Product, x: Tensor) -> Tensor:
    terms = woodbury_terms(layer.project(x), x, solve)
    return layer.combine(terms, layer.out.weight.chunk(layer.heads, 1))


def dense_sparse_part(data: Data, beta: float, theta: float) -> Tensor:
    """(1 + theta) I - beta A as an N x N tensor."""
    matrix = -beta * adjacency(data, "row").csr().to_dense()
    matrix.diagonal().add_(1 + theta)
    return matrix


def dense_solve_layer(layer: Layer, sparse_part: Tensor, x: Tensor) -> Tensor:
    """The paper's form: one N x N solve per head."""
    terms = []
    for query, key in layer.project(x):
        attention = Attention(query, key)
        scaled = attention.query * attention.scale
        system = torch.addmm(sparse_part - attention.scale, scaled, attention.key.T, alpha=-1)
        terms.append(torch.linalg.solve(system, x))
    return layer.combine(terms, layer.out.weight.chunk(layer.heads, 1))
