"""Work that is the same in every epoch, replayed from a CUDA graph in one launch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fastdiff._memory import available_bytes, used_bytes
from fastdiff.training._savepoint import Savepoint, generator_states

T = TypeVar("T")

# A CUDA graph shares no memory, so the steps, the validation and an eager call each need their own.
_COPIES_OF_PEAK = 3
# Some of torch's kernels add in no fixed order, so a replay may differ about as two eager calls do.
_TIMES_EAGER_NOISE = 10


class HostSync(RuntimeError):
    """The host reads a result, which a graph cannot do."""


class Captured(Generic[T]):
    """`work()`, which has fixed shapes and changes nothing but `state` and the generators.

    The first call is eager and prepares the graphs. The second captures the work, and keeps the
    capture only if its replays give what eager calls give. A result lasts until the next call.
    """

    def __init__(self, work: Callable[[], T], state: list[Tensor]) -> None:
        self._work, self._state, self._calls = work, state, 0
        self.replay: Callable[[], T] | None = None

    def __call__(self) -> T:
        self._calls += 1
        if self._calls == 2 and can_capture(self._state[0].device):
            start = Savepoint(self._state)
            try:
                self.replay = self._verified(start)
            except HostSync:
                pass
            except Exception as error:  # if the work itself is at fault, it raises again below
                reason = str(error).partition("\n")[0]
                message = f"training goes on without a CUDA graph, more slowly: {reason}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            start.restore()
        return (self.replay or self._work)()

    def _verified(self, start: Savepoint) -> Callable[[], T]:
        expected, generators = self._outcome(self._work, start)
        noise = torch.dist(self._outcome(self._work, start)[0], expected)
        start.restore()
        replay = record(self._work, expected.device)
        found, after = self._outcome(replay, start)
        same_draws = all(map(torch.equal, generators.values(), after.values()))
        if not (same_draws and torch.dist(found, expected) <= _TIMES_EAGER_NOISE * noise):
            raise ArithmeticError("a replay differs from the eager step")
        return replay

    def _outcome(self, run: Callable[[], T], start: Savepoint) -> tuple[Tensor, dict[str, Tensor]]:
        """The results of a second call on changed weights, which expose a captured constant."""
        start.restore()
        run()
        torch._foreach_mul_([tensor for tensor in self._state if tensor.is_floating_point()], 0.99)
        tensors = [leaf for leaf in tree_leaves(run()) if isinstance(leaf, Tensor)] + self._state
        values = torch.cat([tensor.flatten().double() for tensor in tensors]).nan_to_num()
        return values, generator_states(values.device)


def can_capture(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    room = used_bytes(device) + available_bytes(device)
    return _COPIES_OF_PEAK * torch.cuda.max_memory_allocated(device) < room


def record(work: Callable[[], T], device: torch.device) -> Callable[[], T]:
    """A function that replays the work. Recording runs it once."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    with _own_stream(device):
        with forbidding_syncs():  # a clean failure, and cuBLAS gets its workspace for this stream
            work()
        try:
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        except Exception:  # torch may leave its generator and its allocator capturing
            generator = torch.cuda.default_generators[device.index]
            generator.graphsafe_set_state(generator.clone_state())
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(device.index, pool)
            raise

    def replay() -> T:
        graph.replay()
        return result

    return replay


@contextmanager
def _own_stream(device: torch.device) -> Iterator[None]:
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
            yield
    finally:
        torch.cuda.synchronize(device)


@contextmanager
def forbidding_syncs() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" in str(error):
            raise HostSync(str(error)) from error
        raise
    finally:
        torch.cuda.set_sync_debug_mode(before)
