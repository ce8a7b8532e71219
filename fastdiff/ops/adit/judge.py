"""Whether a solution of the Inverse may stand."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastdiff.graph import cacheable
from fastdiff.ops._solvers.system import Stalled, System, TooSharp
from fastdiff.ops.adit.inverse import Check

# The mean squared ratio of a query's terms to its length, by which Woodbury's small system loses
# digits. Past the first limit the queries are formed, and past the second float32 is given up.
_MOST_IMPLICIT, _MOST_IN_FLOAT32 = 32, 1e5

_deferred: ContextVar["list[Unjudged] | None"] = ContextVar("deferred", default=None)


class Cancelled(ArithmeticError):
    """The queries cancel so far that they have to be formed."""


@lru_cache(maxsize=64)
def mixture(width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Fixed weights that mix all columns into one, whose residual is cheap to check."""
    with cacheable():
        return torch.arange(width, dtype=dtype, device=device).square().cos()


def check(system: System, checks: Tensor, block_nodes: int) -> None:
    """Raises unless every graph passes, given each node's `Check`s. This waits for the device,
    except inside `deferring_checks`."""
    solve = Unjudged(system, system.segments.sum(checks.double()), checks.dtype, block_nodes)
    if (deferred := _deferred.get()) is None:
        solve.judge(solve.sums.cpu())
    else:
        deferred.append(solve)


@contextmanager
def deferring_checks(defers: bool = True) -> Iterator[list["Unjudged"]]:
    """Collects the solves meanwhile. The caller judges them, and discards all work if one fails."""
    solves: list[Unjudged] = []
    token = _deferred.set(solves if defers else None)
    try:
        yield solves
    finally:
        _deferred.reset(token)


class Unjudged(NamedTuple):
    system: System
    sums: Tensor  # of each graph's `Check`s, on the device
    dtype: torch.dtype
    block_nodes: int

    def judge(self, on_host: Tensor) -> None:
        _judge(self.system, on_host.numpy(), self.dtype, self.block_nodes)


def _judge(system: System, sums: np.ndarray, dtype: torch.dtype, block_nodes: int) -> None:
    segments = system.segments
    sizes = np.array([segments.num_nodes] if segments.count == 1 else segments.sizes)[:, None]
    sums = sums.reshape(len(sizes), -1, len(Check))
    with np.errstate(all="ignore"):
        residual, z, given, sharpness, condition, cancellation = np.sqrt(sums / sizes[..., None]).T
        is_large = block_nodes < sizes.T
        finite = np.isfinite(given + sharpness)  # input that is not has passed its NaN on
        system = system.with_sharpness(sharpness.max(where=finite & is_large, initial=0), dtype)
        if (worst := cancellation.max(where=finite, initial=0) ** 2) > _MOST_IMPLICIT:
            raise TooSharp if worst > _MOST_IN_FLOAT32 and dtype != torch.float64 else Cancelled
        regular = system.is_regular(np.where(is_large, 1, system.size) * condition, dtype)
        if (finite & ~regular).any():  # as sharp attention alone may make it look
            raise (Stalled if system.is_sharp else torch.linalg.LinAlgError)(system.singular(dtype))
        rounding = torch.finfo(dtype).eps * (system.size * z + given)
        is_exact = np.isfinite(z) & (residual <= system.accepted_ulps * rounding)
        if (finite & ~is_exact).any():
            raise Stalled(system.failure("left too large a residual"))
