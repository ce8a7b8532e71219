"""The part of L that all heads share, and the judgement of a solution."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from fastdiff._native import widest
from fastdiff.graph import Operator, Segments, sum_by_index

T = TypeVar("T")

# The largest graph that is solved densely by choice, and after an iteration has stalled.
_DENSE_BY_CHOICE = 1024
_DENSE_AT_NEED = 8192

# A matrix this many ulps from a singular one cannot be told from it.
_SINGULAR_ULPS = 32
# A solution whose backward error is more ulps than this is rejected.
_ACCEPTED_ULPS = 64
# Float32 misses that for attention much sharper than this (see `with_attention`).
_SHARPEST = 16
_FLOAT32_ULP = 2**29  # in ulps of float64


class Stalled(torch.linalg.LinAlgError):
    """An iteration did not reach the accuracy of the type."""


class TooSharp(ArithmeticError):
    """Attention's factors cancel too far for float32."""


def in_float64_if_sharp(solve: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """solve(*inputs), in the first one's type. Others may be None."""
    with suppress(TooSharp):
        return solve(*inputs)
    if widest(inputs[0].device) != torch.float64:
        raise torch.linalg.LinAlgError(
            "ADiT-Inverse needs float64, as attention is too sharp for float32, and "
            f"{inputs[0].device} has none; use the CPU"
        )
    message = "ADiT-Inverse runs in float64, more slowly, as attention is too sharp for float32"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return solve(*(t if t is None else t.double() for t in inputs)).to(inputs[0].dtype)


@dataclass(frozen=True)
class System:
    adjacency: Operator
    segments: Segments
    beta: float
    theta: float
    gamma: float = 0.0
    is_convex: bool = False  # whether C has the weight 1 - beta
    sharpness: float = 0.0  # which only float64 makes allowance for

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
        """For attention with these inverse denominators w, [N, H].

        A row of C sums to 1 from terms that come to about n w, which training makes large by
        turning the queries against the mean key. Woodbury's error grows with its square. Float64
        has the digits to spare, down to those of float32.
        """
        per_graph = self.norms(weights.detach()) * self.segments.node_counts.sqrt()[:, None]
        return self.with_sharpness(float(per_graph.nan_to_num(0).max()), weights.dtype)

    def with_sharpness(self, sharpness: float, dtype: torch.dtype) -> "System":
        """The same, given the largest root mean square of n w in a graph."""
        if sharpness > _SHARPEST and dtype != torch.float64:
            raise TooSharp
        return replace(self, sharpness=sharpness) if dtype == torch.float64 else self

    def dense_blocks(self, values: Tensor) -> Tensor:
        """A with these values, as one row-major n x n block per graph, end to end."""
        pattern, segments = self.adjacency.pattern, self.segments
        places = segments.origins.index_select(0, pattern.rows) + pattern.columns
        return sum_by_index(values, places, segments.block_entries)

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


def first_that_works(system: System, dense: Callable[[], T], iterative: Callable[[], T]) -> T:
    """Dense LU for small graphs and GMRES for large ones, with LU as the last resort."""
    if system.segments.is_split:
        return iterative()
    if system.segments.largest > _DENSE_BY_CHOICE:
        try:
            return iterative()
        except Stalled:
            if system.segments.largest > _DENSE_AT_NEED:
                raise
        message = "ADiT-Inverse runs a dense solver, in cubic time, as GMRES stalled"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return dense()
