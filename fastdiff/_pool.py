"""Large CPU buffers, kept for reuse: a fresh page can cost more than the kernel that fills it.

Buffers come back from any thread, and from the garbage collector in the middle of a call. So there
is no lock, and a buffer belongs to whoever pops it from the dictionary of idle ones.
"""

import mmap
import os
import weakref
from contextlib import suppress

import torch
from torch import Tensor

LIMIT_VARIABLE = "FASTDIFF_POOL_GIB"
SMALLEST_BYTES = 1 << 20  # the C library reuses smaller buffers itself, mostly

_HUGE_PAGE = 2 << 20
# How much larger than the request a buffer may be, and the pool than the most it ever lent.
_SLACK = 1.125


def _advise(buffer: mmap.mmap, advice: str, size: int) -> None:
    """Calls madvise on the huge pages that `size` bytes fill to 3/4. Small pages cost too much."""
    with suppress(AttributeError, OSError):  # not every system knows it
        if pages := (size + _HUGE_PAGE // 4) // _HUGE_PAGE:
            buffer.madvise(getattr(mmap, advice), 0, pages * _HUGE_PAGE)


class Pool:
    """Keeps returned buffers while they and the lent ones come to at most `limit` bytes."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._idle: dict[int, mmap.mmap] = {}  # the longest idle first
        self._lent: dict[int, int] = {}
        self._most_lent = 0

    @property
    def idle_bytes(self) -> int:
        return sum(map(len, self._idle.copy().values()))

    @property
    def lent_bytes(self) -> int:
        return sum(self._lent.copy().values())

    def take(self, size: int, dtype: torch.dtype = torch.uint8) -> Tensor:
        """`size` uninitialized bytes, which return here with the last tensor on them.

        Autograd adds gradients in place only if no view or Python object has held their storage.
        """
        length = -(-size // _HUGE_PAGE) * _HUGE_PAGE
        buffer = self._reuse(length) or self._map(size, length)
        self._lent[id(buffer)] = len(buffer)
        self._most_lent = max(self._most_lent, self.lent_bytes)
        loan = memoryview(buffer)
        weakref.finalize(loan, self._give_back, buffer, size).atexit = False
        return torch.frombuffer(loan, dtype=dtype, count=size // dtype.itemsize)

    def release(self) -> None:
        """Returns the idle buffers to the system."""
        self._idle.clear()
        self._most_lent = 0

    def _reuse(self, length: int) -> mmap.mmap | None:
        # Of those that fit best, the latest is the likeliest to be in cache.
        latest_first = reversed(self._idle.copy().values())
        fitting = [buffer for buffer in latest_first if length <= len(buffer) <= _SLACK * length]
        for buffer in sorted(fitting, key=len):
            with suppress(KeyError):
                return self._idle.pop(id(buffer))
        return None

    def _map(self, size: int, length: int) -> mmap.mmap:
        needed = self.lent_bytes + length
        self._shrink_to(min(self.limit, _SLACK * max(needed, self._most_lent)) - needed)
        buffer = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
        _advise(buffer, "MADV_HUGEPAGE", size)
        return buffer

    def _give_back(self, buffer: mmap.mmap, size: int) -> None:
        _advise(buffer, "MADV_FREE", size)  # a system short of memory may take the pages
        del self._lent[id(buffer)]
        self._idle[id(buffer)] = buffer
        self._shrink_to(self.limit - self.lent_bytes)

    def _shrink_to(self, room: float) -> None:
        for key in self._idle.copy():
            if self.idle_bytes <= room:
                break
            self._idle.pop(key, None)


def _limit() -> float:
    given = os.environ.get(LIMIT_VARIABLE) or "2"
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 2**30
    raise ValueError(f"{LIMIT_VARIABLE} must be a number of at least 0, got {given!r}")


pool = Pool(_limit() if hasattr(mmap, "MAP_PRIVATE") else 0)
