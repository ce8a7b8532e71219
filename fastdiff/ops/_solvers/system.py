"""The part of L that all heads share, and the judgement of a solution."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from fastdiff.graph._operator import Operator, sum_by_index
from fastdiff.graph._segments import Segments

T = TypeVar("T")

# The largest graph that is solved densely by choice, and after an iteration has stalled.
_DENSE_BY_CHOICE = 1024
_DENSE_AT_NEED = 8192

# A matrix this many roundings from a singular one cannot be told from it.
SINGULAR_ROUNDINGS = 32
# A solution whose backward error is more roundings than this is rejected.
_ACCEPTED_ROUNDINGS = 64
# Float32 misses that for attention much sharper than this (see `with_attention`).
_SHARPEST = 16
_FLOAT32_ROUNDING = 2**29  # in those of float64


class Stalled(torch.linalg.LinAlgError):
    """An iteration did not reach the accuracy of the type."""


class TooSharp(ArithmeticError):
    """Attention's factors cancel too far for float32."""


def sharpest(dtype: torch.dtype) -> float:
    return math.inf if dtype == torch.float64 else _SHARPEST


def in_float64_if_sharp(solve: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """solve(*rows), in the last one's type. It should raise `TooSharp` before its real work."""
    with suppress(TooSharp):
        return solve(*rows)
    message = "ADiT-Inverse runs in float64, more slowly, as attention is too sharp for float32"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return solve(*(t.double() for t in rows)).to(rows[-1].dtype)


@dataclass(frozen=True)
class System:
    adjacency: Operator
    segments: Segments
    beta: float
    theta: float
    sharpness: float = 0.0  # which only float64 makes allowance for

    @property
    def diagonal(self) -> float:
        return 1 + self.theta

    @property
    def size(self) -> float:
        """The size of L's largest term, which sets that of its rounding errors."""
        return max(1, abs(self.diagonal), abs(self.beta) * self.adjacency.radius)

    @property
    def is_sharp(self) -> bool:
        return self.sharpness > _SHARPEST

    @property
    def accepted_roundings(self) -> float:
        return min(_ACCEPTED_ROUNDINGS + self.sharpness**2, _FLOAT32_ROUNDING)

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
        if sharpness > sharpest(dtype):
            raise TooSharp
        return replace(self, sharpness=sharpness) if dtype == torch.float64 else self

    def sparse_blocks(self, values: Tensor) -> Tensor:
        """(1 + theta) I - beta A, with these values for A, in the layout of `segments.blocks`."""
        pattern, origins = self.adjacency.pattern, self.segments.origins
        places = origins.index_select(0, pattern.rows) + pattern.columns
        blocks = sum_by_index(-self.beta * values, places, self.segments.block_entries)
        blocks[origins + torch.arange(len(origins), device=origins.device)] += self.diagonal
        return blocks

    def norms(self, z: Tensor) -> Tensor:
        """[N, ...] -> [G, ...] in float64, whose squares do not overflow."""
        return self.segments.sum(z.double().square()).sqrt()

    def backward_error(self, residual: Tensor, z: Tensor, b: Tensor) -> Tensor:
        """Per graph and column, in roundings. It is NaN where the input is."""
        scale = (self.size * self.norms(z) + self.norms(b)) * torch.finfo(z.dtype).eps
        return self.norms(residual) / scale.where(scale != 0, 1)

    def is_regular(self, condition: Tensor | float, dtype: torch.dtype) -> Any:
        noise = torch.finfo(dtype).eps * self.accepted_roundings / _ACCEPTED_ROUNDINGS
        return condition * (SINGULAR_ROUNDINGS * noise) < 1

    def check_regular(self, condition: Tensor, finite: Tensor, dtype: torch.dtype) -> None:
        """Raises unless every graph with `finite` input has a usable condition number."""
        if (finite & ~self.is_regular(condition, dtype)).any():
            raise torch.linalg.LinAlgError(self.singular(dtype))

    def singular(self, dtype: torch.dtype) -> str:
        return self.failure(f"is numerically singular in {dtype}")

    def failure(self, what: str) -> str:
        return (
            f"advective_solve: the system (1 + theta) I - C - beta A with theta={self.theta:g} and "
            f"beta={self.beta:g} {what}; choose theta > beta, for which it is solvable with "
            'norm="row" and the default flow'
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
        message = "advective_solve runs a dense solver, in cubic time, as GMRES stalled"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return dense()
