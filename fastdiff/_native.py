"""The compiled extension: loading it, choosing a back end, and allocating for it."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch  # before the extension, which must find torch's OpenMP runtime already loaded
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from fastdiff._pool import SMALLEST_BYTES, pool
from fastdiff._streams import current_stream

REFERENCE = "reference"
CUDA = "cuda"
FIXED_SCRATCH = torch.uint32
_WITHOUT_FLOAT64 = ("mps",)

DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}

load_error: str | None = None
try:
    import fastdiff._C as extension
except ImportError as error:
    extension, load_error = None, str(error)  # type: ignore[assignment]

_chosen: str | None = None
_forked = False
_warned: set[str] = set()


def cpu_backends() -> list[str]:
    """The back ends that can run on this processor, the fastest first."""
    return [*(extension.instruction_sets() if extension else []), REFERENCE]


_default = cpu_backends()[0]


def backend_name(device: torch.device | str) -> str:
    """The back end that runs the ops on `device`."""
    device = torch.device(device)
    if device.type == "cpu":
        return _chosen or _default
    if device.type == CUDA and _chosen != REFERENCE and not cuda_obstacle(device.index):
        return CUDA
    return REFERENCE


@cache
def cuda_obstacle(index: int | None) -> str:
    """Why the CUDA kernels cannot run on a GPU, by default the current one. Empty if they can."""
    if load_error:
        return load_error
    return extension.cuda_obstacle(torch.cuda.current_device() if index is None else index)


def is_cuda(tensor: Tensor) -> bool:
    """Whether a tensor takes the ops' CUDA branch. The tests' emulator makes CPU tensors do so."""
    return tensor.is_cuda or _default == CUDA


def on_cpu_kernels(tensor: Tensor) -> bool:
    """Whether the kernels that only the CPU has can serve this tensor."""
    return tensor.is_cpu and extension is not None and _default != CUDA


def _choose(name: str | None) -> None:
    global _chosen
    if name is not None and name not in cpu_backends():
        raise ValueError(f"unknown back end {name!r}: this machine has {', '.join(cpu_backends())}")
    _chosen = name


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs the ops of every thread on one of `cpu_backends()`."""
    previous = _chosen
    _choose(name)
    try:
        yield
    finally:
        _choose(previous)


def has_kernels(device: torch.device) -> bool:
    """Whether native kernels serve `device`. If not, and nobody chose so, warns once."""
    if backend_name(device) != REFERENCE:
        return True
    if load_error:
        reason = f"its extension did not load ({load_error})"
    elif device.type == CUDA:
        reason = f"its CUDA kernels cannot run on {device} ({cuda_obstacle(device.index)})"
    else:
        reason = f"this build has no kernels for {device.type} tensors"
    if _chosen != REFERENCE and reason not in _warned:
        _warned.add(reason)
        message = f"fastdiff runs its slower plain PyTorch reference, because {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return False


def reads(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether the kernels read this 16-bit type. If not, the ops convert it to float32."""
    backend = backend_name(device)
    return backend == CUDA or (backend != REFERENCE and dtype == torch.bfloat16)


def _stream_and_device(tensor: Tensor) -> tuple[int, int]:
    index = tensor.get_device()
    return current_stream(index), index


def target(tensor: Tensor, dtype: torch.dtype | None = None) -> tuple[str, int, int, int, int]:
    """The first argument of every kernel: back end, type, threads, stream and device."""
    code = DTYPE_CODES[dtype or tensor.dtype]
    if is_cuda(tensor):
        return CUDA, code, 0, *_stream_and_device(tensor)
    threads = 1 if _forked else torch.get_num_threads()
    return _chosen or _default, code, threads, 0, 0


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type of sums, edge values, row scales and small matrices for this storage type."""
    return dtype if dtype is torch.float64 else torch.float32


def widen_float16(tensor: Tensor) -> Tensor:
    """Float16 as float32, for a sum that could overflow before it is normalized."""
    return tensor.float() if tensor.dtype == torch.float16 else tensor


def eps(dtype: torch.dtype) -> float:
    """One ulp of this storage type's accumulator."""
    return torch.finfo(accumulator(dtype)).eps


def widest(device: torch.device) -> torch.dtype:
    """Float64, where the device has it."""
    return torch.float32 if device.type in _WITHOUT_FLOAT64 else torch.float64


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialized contiguous tensor. A large one on the CPU comes from the pool."""
    size = math.prod(shape) * (dtype or like.dtype).itemsize
    # A dispatch mode, such as the memory estimate's, must see each allocation.
    if size >= SMALLEST_BYTES and like.is_cpu and pool.limit and not is_in_torch_dispatch_mode():
        try:
            return pool.take(size, dtype or like.dtype).resize_(shape)
        except (OSError, OverflowError):  # torch tries too, and raises what its users expect
            pool.release()
    return like.new_empty(shape, dtype=dtype)


def scratch(like: Tensor, size: int, grows: bool) -> Tensor:
    """`size` bytes. Their type tells the memory estimate whether they grow with the graph."""
    dtype = torch.int32 if grows else FIXED_SCRATCH
    return empty(like, [-(-size // dtype.itemsize)], dtype)


def empty_like(like: Tensor) -> Tensor:
    return empty(like, like.shape)


def zeros_like(like: Tensor) -> Tensor:
    return empty_like(like).zero_()


def _run_serially() -> None:
    """OpenMP's threads do not survive a fork, and a child that waits for them hangs."""
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_serially)
_choose(os.environ.get("FASTDIFF_BACKEND") or None)
