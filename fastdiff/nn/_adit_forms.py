"""The variants of ADiT's layer, composed from the public ops.

Each takes queries and keys [N, H, d], x [N, F] and the gathered edge features m (or None), and
gives what `lin_out` reads. C_h is a head's attention, and A the normalized adjacency or, with
gamma, its two-hop operator.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops import advective_solve, linear_attention, polynomial, spmm
from fastdiff.ops._two_hop_solve import solve_advection, two_hop_solve

FORMS = ("standard", "molecule", "ham")


@dataclass(frozen=True)
class Variant:
    graph: Graph
    order: int
    beta: float
    theta: float
    norm: str | None
    diffusion: bool
    gamma: float

    def series(self, q: Tensor, k: Tensor, x: Tensor, m: Tensor | None) -> Tensor:
        """[Z_0, ..., Z_K] per head, where Z_k = (C_h + beta A) (Z_(k-1) + m)."""
        powers = [x[:, None]]
        for _ in range(self.order):
            z = _plus(powers[-1], None if m is None else m[:, None])
            advected = self.beta * self._advect(z.flatten(1)).view_as(z)
            powers.append(advected + self._attend(q, k, z) if self.diffusion else advected)
        return torch.stack([z.expand(-1, q.size(1), -1) for z in powers], 2)

    def inverse(self, q: Tensor, k: Tensor, x: Tensor, m: Tensor | None) -> Tensor:
        """((1 + theta) I - C_h - beta A)^-1 (x + m) per head."""
        return self._solve(q, k, _plus(x, m), 1.0 if self.diffusion else 0.0)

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
        try:
            z = self._solve(q, k, x, 1 - self.beta if self.diffusion else 0.0)
        except torch.linalg.LinAlgError:  # which names the scaled system's theta and beta
            raise torch.linalg.LinAlgError(
                "ADiTConv: the system (1 + theta) I - (1 - beta) C - beta A with "
                f"theta={self.theta:g} and beta={self.beta:g} is singular or too close to it; "
                "raise theta, and keep beta in [0, 1]"
            ) from None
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
        if not self.gamma:
            return spmm(x, self.graph, self.norm)
        return polynomial(x, self.graph, [0, 1 - self.gamma, self.gamma], self.norm, False)

    def _solve(self, q: Tensor, k: Tensor, x: Tensor, share: float) -> Tensor:
        """((1 + theta) I - share C_h - beta A)^-1 x per head."""
        if not share:
            z = solve_advection(x, self.graph, self.beta, self.gamma, self.theta, self.norm)
            return z[:, None].expand(-1, q.size(1), -1)
        # Divided by the share, the system is the standard one.
        x, beta, theta = x / share, self.beta / share, (1 + self.theta) / share - 1
        if not self.gamma:
            return advective_solve(q, k, x, self.graph, beta, theta, self.norm)
        return two_hop_solve(q, k, x, self.graph, beta, self.gamma, theta, self.norm)

    def _attend(self, q: Tensor, k: Tensor, z: Tensor) -> Tensor:
        """C_h z_h, for z [N, H, F] or one [N, 1, F] for all heads."""
        if z.size(1) == 1:
            return linear_attention(q, k, z[:, 0], self.graph)
        heads = zip(q.split(1, 1), k.split(1, 1), z.unbind(1), strict=True)
        return torch.cat([linear_attention(*head, self.graph) for head in heads], 1)


def _plus(z: Tensor, m: Tensor | None) -> Tensor:
    return z if m is None else z + m
