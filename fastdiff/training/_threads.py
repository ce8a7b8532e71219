"""As many CPU threads as a step can use.

Every parallel region waits for its slowest thread, which on a busy core can take milliseconds. A
small step has dozens of short regions, ours and torch's, and gains little from any of them.

The number follows from sizes alone, never from a timing: some of torch's sums depend on it, and a
run must repeat exactly.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from fastdiff.distributed import ProcessGroup
from fastdiff.graph import Graph
from fastdiff.ops import Features

_WORK_PER_THREAD = 50e6  # multiply-adds of a forward pass, which make a step of a few ms
_SPARSE_COST = 10  # of a multiply-add that waits for memory, in dense ones

_active: ContextVar[tuple["Threads", int] | None] = ContextVar("active", default=None)


@cache
def _runtime(name: str) -> Callable[[int], int]:
    """A function of the libraries that torch has loaded, or one that does nothing.

    `torch.set_num_threads` calls the same two, but also changes how MKL works, for good.
    """
    return getattr(ctypes.CDLL(torch._C.__file__), name, lambda count: 0)


def _set_threads(openmp: int, mkl: int) -> int:
    """Returns MKL's previous number, where 0 stands for OpenMP's."""
    _runtime("omp_set_num_threads")(openmp)
    return _runtime("MKL_Set_Num_Threads_Local")(mkl)


def encoder_weight(model: Module) -> Parameter:
    """The first weight matrix, which is taken to be the one that reads the features."""
    return next(weight for weight in model.parameters() if weight.dim() == 2)


class Threads:
    """Estimates a model's work from its weights and the size of a graph.

    That fails for a module that `has_irregular_cost`, so a model with one keeps all threads.
    """

    def __init__(self, model: Module, group: ProcessGroup) -> None:
        encoder = encoder_weight(model)
        self._width, self._encoder = encoder.shape[0], encoder.numel()
        self._weights = sum(weight.numel() for weight in model.parameters())
        unknown = any(getattr(part, "has_irregular_cost", False) for part in model.modules())
        self._adjusts = encoder.is_cpu and group.size == 1 and not unknown

    @contextmanager
    def by_size(self) -> Iterator[None]:
        """While this is open, `fit_threads_to` may lower torch's number of threads, and so ours."""
        most = torch.get_num_threads()
        if most == 1 or not self._adjusts:
            yield
            return
        mkl, token = _set_threads(most, most), _active.set((self, most))
        try:
            yield
        finally:
            _active.reset(token)
            _set_threads(most, mkl)

    def usable(self, x: Features, graph: Graph) -> int:
        dense, entries = self._weights, graph.num_edges
        if not isinstance(x, Tensor):
            dense, entries = dense - self._encoder, entries + len(x.operator.values)
        work = graph.num_nodes * dense + _SPARSE_COST * (entries * self._width + self._weights)
        # A power of two, since each change of the number ends or starts threads.
        return 1 << int(work / _WORK_PER_THREAD / 2).bit_length()


def fit_threads_to(x: Features, graph: Graph) -> None:
    """Sets the threads for a call of the model, and for all that follows it until the next."""
    if active := _active.get():
        threads, most = active
        count = min(most, threads.usable(x, graph))
        _set_threads(count, count)
