"""Checking a solution of ADiT-Inverse, from the sums that its kernels report."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastdiff.graph import cacheable
from fastdiff.ops.adit.inverse import Check
from fastdiff.ops.reference.system import Stalled, System, TooSharp

# A query can be much shorter than the terms that it is summed from. Woodbury's small system loses
# digits by the mean square of that ratio. Above the first limit the call is repeated with explicit
# queries, and above the second in float64.
_MOST_IMPLICIT, _MOST_IN_FLOAT32 = 32, 1e5

_deferred: ContextVar["list[PendingCheck] | None"] = ContextVar("deferred", default=None)


class QueriesCancel(ArithmeticError):
    """The queries' terms cancel so far that the queries must be computed explicitly."""


@lru_cache(maxsize=64)
def mixture(width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Fixed weights that mix all columns into one, whose residual is cheap to check."""
    with cacheable():
        return torch.arange(width, dtype=dtype, device=device).square().cos()


def check(system: System, checks: Tensor, block_nodes: int) -> None:
    """Raises unless every graph passes, given each node's `Check`s. This waits for the device,
    except inside `deferring_checks`."""
    solve = PendingCheck(system, system.segments.sum(checks.double()), checks.dtype, block_nodes)
    if (deferred := _deferred.get()) is None:
        solve.verify(solve.sums.cpu())
    else:
        deferred.append(solve)


@contextmanager
def deferring_checks(defers: bool = True) -> Iterator[list["PendingCheck"]]:
    """Collects the checks in place of making them. If one then fails, the work must be redone."""
    solves: list[PendingCheck] = []
    token = _deferred.set(solves if defers else None)
    try:
        yield solves
    finally:
        _deferred.reset(token)


class PendingCheck(NamedTuple):
    """The check of one solve, whose sums are still on the device."""

    system: System
    sums: Tensor  # of each graph's `Check`s
    dtype: torch.dtype
    block_nodes: int

    def verify(self, on_host: Tensor) -> None:
        _verify(self.system, on_host.numpy(), self.dtype, self.block_nodes)


def _verify(system: System, sums: np.ndarray, dtype: torch.dtype, block_nodes: int) -> None:
    segments = system.segments
    sizes = np.array([segments.num_nodes] if segments.count == 1 else segments.sizes)[:, None]
    sums = sums.reshape(len(sizes), -1, len(Check))
    with np.errstate(all="ignore"):
        residual, z, b, sharpness, condition, cancellation = np.sqrt(sums / sizes[..., None]).T
        is_large = block_nodes < sizes.T
        finite = np.isfinite(b + sharpness)  # a NaN in the input is passed on, and is no failure
        system = system.with_sharpness(sharpness.max(where=finite & is_large, initial=0), dtype)
        if (worst := cancellation.max(where=finite, initial=0) ** 2) > _MOST_IMPLICIT:
            raise TooSharp if worst > _MOST_IN_FLOAT32 and dtype != torch.float64 else QueriesCancel
        regular = system.is_regular(np.where(is_large, 1, system.size) * condition, dtype)
        if (finite & ~regular).any():  # sharp attention can make a regular system look singular
            raise (Stalled if system.is_sharp else torch.linalg.LinAlgError)(system.singular(dtype))
        rounding = torch.finfo(dtype).eps * (system.size * z + b)
        is_exact = np.isfinite(z) & (residual <= system.accepted_ulps * rounding)
        if (finite & ~is_exact).any():
            raise Stalled(system.failure("left too large a residual"))
