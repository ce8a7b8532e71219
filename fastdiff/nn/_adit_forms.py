"""The variants of ADiT's layer, composed from the public ops.

Each takes queries and keys [N, H, d], x [N, F] and the gathered edge features m (or None), and
gives what `lin_out` reads. A is the normalized adjacency and C_h a head's attention.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops import advective_solve, linear_attention, polynomial, spmm

FORMS = ("standard", "molecule", "ham")
_MAX_RATIO = 0.99  # of the geometric series that stands in for a solve without attention


@dataclass(frozen=True)
class Variant:
    graph: Graph
    order: int
    beta: float
    theta: float
    norm: str | None
    diffusion: bool

    def advected_series(self, x: Tensor, m: Tensor | None) -> Tensor:
        """The standard series without C: [Z_0, ..., Z_K], where Z_k = beta A (Z_(k-1) + m)."""
        powers = [x]
        for _ in range(self.order):
            powers.append(self.beta * self._advect(_plus(powers[-1], m)))
        return torch.cat(powers, 1)

    def advected_inverse(self, x: Tensor) -> Tensor:
        """((1 + theta) I - beta A)^-1 x, by its geometric series to the last digit."""
        diagonal = 1 + self.theta
        reach = abs(self.beta) * self.graph._operator(self.norm, False, x.dtype).radius
        if reach >= _MAX_RATIO * diagonal:
            raise torch.linalg.LinAlgError(
                f"ADiTConv: without attention, beta={self.beta:g} must be well under 1 + theta, "
                f"but theta={self.theta:g}"
            )
        ratio, eps = reach / diagonal, torch.finfo(x.dtype).eps
        terms = math.ceil(math.log(eps * (1 - ratio), ratio)) if ratio else 1
        coefficients = [(self.beta / diagonal) ** power / diagonal for power in range(terms)]
        return polynomial(x, self.graph, coefficients, self.norm, self_loops=False)

    def molecule_series(self, q: Tensor, k: Tensor, x: Tensor, m: Tensor | None) -> Tensor:
        """Z_0 + ... + Z_K per head, where Z_k = (1 - beta) C_h Z_(k-1) + beta (A Z_(k-1) + m)."""
        heads = q.size(1)
        total = z = x[:, None]  # one column of heads until attention tells them apart
        for _ in range(self.order):
            advected = self._advect(z.flatten(1)).view_as(z)
            following = self.beta * _plus(advected, None if m is None else m[:, None])
            if self._attends:
                following = following.add(self._attend(q, k, z), alpha=1 - self.beta)
            z = following
            total = total + z
        return total.expand(-1, heads, -1)

    def molecule_inverse(self, q: Tensor, k: Tensor, x: Tensor, m: Tensor | None) -> Tensor:
        """((1 + theta) I - (1 - beta) C_h - beta A)^-1 x + m per head."""
        if self._attends:
            share = 1 - self.beta  # divided by it, the system is the standard one
            beta, theta = self.beta / share, (1 + self.theta) / share - 1
            z = advective_solve(q, k, x / share, self.graph, beta, theta, self.norm)
        else:
            z = self.advected_inverse(x)[:, None].expand(-1, q.size(1), -1)
        return _plus(z, None if m is None else m[:, None])

    def ham(self, q: Tensor, k: Tensor, x: Tensor, m: Tensor | None) -> Tensor:
        """[C_1 x, ..., C_H x, Y_0, ..., Y_K], where Y_0 = x and Y_k = A Y_(k-1) + m."""
        powers = [x]
        for _ in range(self.order):
            powers.append(_plus(self._advect(powers[-1]), m))
        attended = [linear_attention(q, k, x, self.graph).flatten(1)] if self.diffusion else []
        return torch.cat(attended + powers, 1)

    @property
    def _attends(self) -> bool:
        return self.diffusion and self.beta != 1

    def _advect(self, x: Tensor) -> Tensor:
        return spmm(x, self.graph, self.norm)

    def _attend(self, q: Tensor, k: Tensor, z: Tensor) -> Tensor:
        """C_h z_h, for z [N, H, F] or one [N, 1, F] for all heads."""
        if z.size(1) == 1:
            return linear_attention(q, k, z[:, 0], self.graph)
        heads = zip(q.split(1, 1), k.split(1, 1), z.unbind(1), strict=True)
        return torch.cat([linear_attention(*head, self.graph) for head in heads], 1)


def _plus(z: Tensor, m: Tensor | None) -> Tensor:
    return z if m is None else z + m
