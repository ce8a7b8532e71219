"""Refusing what cannot fit in memory, before any of it is allocated."""

from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Measured on ten million edges: offsets, codes and the graph that is built from them.
_BYTES_PER_CELL = 80


def available_bytes() -> int:
    process, room = psutil.Process(), psutil.virtual_memory().available
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            room = min(room, int(Path(limit).read_text()) - process.memory_info().rss)
    if hasattr(psutil, "RLIMIT_AS"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room = min(room, address_space - process.memory_info().vms)
    return room


def check_table_fits(name: str, rows: float, columns: int, text_bytes: float) -> None:
    per_row = _BYTES_PER_CELL * min(columns, 3) + 24 * max(columns - 3, 0)
    check_fits(f"{name} (about {rows:,.0f} rows)", rows * per_row + 2 * text_bytes)


def check_fits(what: str, size: float) -> None:
    if size > (room := available_bytes()):
        raise ValueError(
            f"{what} needs about {size / 2**30:,.1f} GiB of memory, but {room / 2**30:,.1f} GiB "
            "is available; use fewer rows or columns, or a larger machine"
        )
