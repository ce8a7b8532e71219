"""ADiT-Inverse's system L z = b, where L = (1 + theta) I - C - beta A, and its tolerances."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastdiff._native import widest
from fastdiff.graph import Operator, Segments

# A matrix this many ulps from a singular one cannot be told from it.
_SINGULAR_ULPS = 32
# A solution whose backward error is more ulps than this is rejected.
_ACCEPTED_ULPS = 64
# Float32 cannot reach that accuracy for attention much sharper than this (see `with_attention`).
_SHARPEST = 16
_FLOAT32_ULP = 2**29  # in ulps of float64


class Stalled(torch.linalg.LinAlgError):
    """An iteration did not reach the accuracy of the type."""


class TooSharp(ArithmeticError):
    """Attention's factors cancel too far for float32."""


class System(NamedTuple):
    """All of L but the attention C, which differs by head."""

    adjacency: Operator
    segments: Segments
    beta: float
    theta: float
    gamma: float = 0.0
    is_convex: bool = False  # whether C has the weight 1 - beta
    sharpness: float = 0.0  # of C, which widens the tolerances in float64

    @property
    def diagonal(self) -> float:
        return 1 + self.theta

    @property
    def size(self) -> float:
        """The size of L's largest term, which sets that of its rounding errors."""
        radius, gamma = self.adjacency.radius, self.gamma
        reach = abs(1 - gamma) * radius + abs(gamma) * radius**2
        return max(1, abs(self.diagonal), abs(self.beta) * reach)

    @property
    def is_sharp(self) -> bool:
        return self.sharpness > _SHARPEST

    @property
    def accepted_ulps(self) -> float:
        return min(_ACCEPTED_ULPS + self.sharpness**2, _FLOAT32_ULP)

    def with_attention(self, weights: Tensor) -> "System":
        """With the sharpness of attention whose inverse denominators are w, [N, H].

        A row of C sums to 1 from terms whose sizes add up to about n w. Training makes that large
        by pointing the queries away from the mean key, and Woodbury's error grows with its square.
        Float64 can afford that error until it reaches one ulp of float32.
        """
        per_graph = self.norms(weights.detach()) * self.segments.node_counts.sqrt()[:, None]
        return self.with_sharpness(float(per_graph.nan_to_num(0).max()), weights.dtype)

    def with_sharpness(self, sharpness: float, dtype: torch.dtype) -> "System":
        """The same, given the largest root mean square of n w in a graph."""
        if sharpness > _SHARPEST and dtype != torch.float64:
            raise TooSharp
        return self._replace(sharpness=sharpness) if dtype == torch.float64 else self

    def norms(self, z: Tensor) -> Tensor:
        """[N, ...] -> [G, ...] in float64, whose squares do not overflow."""
        return self.segments.sum(z.to(widest(z.device)).square()).sqrt()

    def backward_error(self, residual: Tensor, z: Tensor, b: Tensor) -> Tensor:
        """Per graph and column, in ulps. It is NaN where the input is."""
        scale = (self.size * self.norms(z) + self.norms(b)) * torch.finfo(z.dtype).eps
        return self.norms(residual) / scale.where(scale != 0, 1)

    def is_regular(self, condition: Tensor | float, dtype: torch.dtype) -> Any:
        noise = torch.finfo(dtype).eps * self.accepted_ulps / _ACCEPTED_ULPS
        return condition * (_SINGULAR_ULPS * noise) < 1

    def check_regular(self, condition: Tensor, finite: Tensor, dtype: torch.dtype) -> None:
        """Raises unless every graph with `finite` input has a usable condition number."""
        if (finite & ~self.is_regular(condition, dtype)).any():
            raise torch.linalg.LinAlgError(self.singular(dtype))

    def singular(self, dtype: torch.dtype) -> str:
        return self.failure(f"is numerically singular in {dtype}")

    def failure(self, what: str) -> str:
        attention = "(1 - beta) C" if self.is_convex else "C"
        least = "0, with beta in [0, 1]" if self.is_convex else "beta"
        return (
            f"ADiT-Inverse: the system (1 + theta) I - {attention} - beta A with "
            f"theta={self.theta:g} and beta={self.beta:g} {what}; raise theta above {least}, for "
            'which it is solvable with norm="row" and the default flow'
        )
