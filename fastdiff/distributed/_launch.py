"""Joining the processes that torchrun started, and failing together."""

import ctypes
import os
import platform
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta

import torch
import torch.distributed as dist

from fastdiff import _native
from fastdiff._device import resolve_device
from fastdiff.distributed._process_group import ALONE, ProcessGroup

_RESUME = "the same command with --resume continues from the last checkpoint"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of malloc.h

_current = ALONE


def current_group() -> ProcessGroup:
    return _current


@contextmanager
def joined(device: str | None, timeout: int) -> Iterator[str | None]:
    """Makes the launcher's processes, if there are several, the current process group.

    It gives the device of this process. Only the first process prints, and only the first on each
    host to fail raises; the others then exit without a word.
    """
    global _current
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    store, terminate = None, signal.signal(signal.SIGTERM, _stop)
    try:
        store, group = _rendezvous(patience := timedelta(seconds=timeout))
        own = _own_device(device)
        backend = "cpu:gloo,cuda:nccl" if own.type == "cuda" else "gloo"
        dist.init_process_group(
            backend, store=store, rank=group.rank, world_size=group.size, timeout=patience
        )
        _current = group
        _keep_tensors_off_the_heap()
        with ExitStack() as silence:
            if not group.is_first:
                nowhere = silence.enter_context(open(os.devnull, "w", encoding="utf-8"))
                silence.enter_context(redirect_stdout(nowhere))
                silence.enter_context(redirect_stderr(nowhere))
            yield str(own)
        group.count(0)  # a barrier: none reports success before the first has saved the run
    except BaseException as error:
        terminate = signal.SIG_IGN  # torchrun must not cut the explanation short
        signal.signal(signal.SIGTERM, terminate)
        if not _is_first_to_fail(store):
            raise SystemExit(1) from error
        reason, notes = _lost_contact(error, timeout), getattr(error, "__notes__", [])
        if (reason or isinstance(error, KeyboardInterrupt)) and _current.size > 1 and not notes:
            error.add_note(_RESUME)  # only the first process knows the folder
            notes = [_RESUME]
        if reason:
            raise ConnectionError("; ".join([reason, *notes])) from error
        raise
    finally:
        _current = ALONE
        signal.signal(signal.SIGTERM, terminate)
        if dist.is_initialized():
            dist.destroy_process_group()


class _Stopped(BaseException):
    """SIGTERM has arrived."""


def _stop(*_: object) -> None:
    raise _Stopped


def _rendezvous(timeout: timedelta) -> tuple[dist.Store, ProcessGroup]:
    store, rank, size = next(dist.rendezvous("env://", timeout=timeout))
    store.set_timeout(timeout)
    # The store outlives the processes that torchrun restarts.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"fastdiff/{attempt}", store), ProcessGroup(rank, size)


def _own_device(name: str | None) -> torch.device:
    device = resolve_device(name)
    if device.type == "cuda":
        processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
        if device.index is not None and processes > 1:
            raise ValueError(f"each process needs a GPU of its own; pass --device cuda, not {name}")
        if processes > gpus:
            raise ValueError(f"{processes} processes need a GPU each, but this host has {gpus}")
        if device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if _native.backend_name(device) == _native.REFERENCE:
        raise ValueError(
            f"several processes need the native kernels, which are not in use on {device}; "
            "see `fastdiff check`"
        )
    return device


def _keep_tensors_off_the_heap() -> None:
    """Left alone, glibc moves blocks of up to 32 MiB to the heap, which tensors then fragment."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def _is_first_to_fail(store: dist.Store | None) -> bool:
    """On this host. The cause of a failure comes before the broken connections that it leaves."""
    host = os.environ.get("GROUP_RANK", os.environ.get("RANK"))
    with suppress(dist.DistError):
        return store is None or store.add(f"failed/{host}", 1) == 1
    return True


def _lost_contact(error: BaseException, timeout: int) -> str | None:
    """What happened, if the error is about the other processes."""
    who = f"process {os.environ.get('RANK')}"
    if isinstance(error, _Stopped):
        return f"{who} was told to stop, as torchrun does when another process has died"
    # Gloo raises plain RuntimeErrors, which name its source file.
    text = str(error).lower()
    if not (isinstance(error, dist.DistError) or (type(error) is RuntimeError and "gloo" in text)):
        return None
    if "timed out" in text or "timeout" in text:
        return f"{who} waited {timeout} s for another, which hangs or needs a longer --timeout"
    if _current is ALONE:
        return f"{who} cannot connect to the others ({str(error).splitlines()[0]})"
    return f"{who} lost the connection to another, which has died or failed"
