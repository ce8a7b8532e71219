"""What the fused forms of the layer share: its formula, and its linear maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.ops._function import Op
from fastdiff.ops._kernels.low_rank import Factor, expand, summarize, with_ones
from fastdiff.ops._solvers.system import System
from fastdiff.ops.reference.advective_series import advective_series
from fastdiff.ops.reference.advective_solve import advective_solve
from fastdiff.ops.reference.spmm import product_with


def project(
    x: Tensor, projections: Tensor, linear: Callable[..., Tensor] = functional.linear
) -> Tensor:
    """[N, d], [H, d + 1, d] -> [N, H, d]"""
    both = projections.mT.flatten(0, 1)
    return linear(x, both[:, :-1], both[:, -1]).unflatten(1, (len(projections), -1))


def sum_of_heads(weights: Tensor) -> Tensor:
    """`weights.sum(0)` in the weights' own layout, which is faster if that is turned."""
    return reduce(torch.add, weights.unbind())


def times(
    z: Tensor, weight: Tensor, *, onto: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    """z weight, added `onto` a tensor or written to `out`."""
    adds = onto is not None
    return expand(Factor(z), weight[None], out=onto if adds else out, accumulate=adds)


def weight_gradient(z: Tensor, grad: Tensor) -> Tensor:
    """z^T grad, laid out as torch keeps a weight."""
    return summarize(Factor(grad), z)[0].T


def affine(z: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return expand(with_ones(z), torch.cat([weight.T, bias[:, None]], 1).T[None])


def affine_gradients(z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    both = summarize(with_ones(z), grad)[0]
    return both[:-1], both[-1]


@dataclass(frozen=True)
class Layer(Op):
    """The adjacency is constant."""

    system: System
    name = "adit_layer"
    weights = 4

    def reference(
        self, x: Tensor, to_query: Tensor, to_key: Tensor, to_out: Tensor, bias: Tensor
    ) -> Tensor:
        system, order = self.system, to_out.shape[1] - 1
        q, k = project(x, to_query), project(x, to_key)
        if order:
            adjacency, sizes = product_with(system.adjacency), system.segments.sizes
            terms = advective_series(q, k, x, None, adjacency, system.beta, order, sizes)
        else:
            terms = advective_solve(q, k, x, system)
        return torch.addmm(bias, terms.flatten(1), to_out.flatten(0, 2))
