"""Keeping torch's tracers and transforms out of code that hands pointers to the kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

is_tracing = torch.compiler.is_compiling


def untraced(function: Function) -> Function:
    """A compiled caller breaks its graph here, and runs the function as it is."""
    return cast(Function, torch.compiler.disable(function))


def refuse_transforms() -> None:
    """A trace would miss the kernels, and a transform would leave unusable tensors in caches."""
    if torch.jit.is_tracing():
        raise NotImplementedError("fastdiff does not run under torch.jit.trace; use torch.export")
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(
            "fastdiff does not run under torch.func's transforms; use torch.autograd"
        )


def refuse_batched(tensor: torch.Tensor) -> None:
    """A gradient under vmap has no memory of its own for a kernel to read."""
    if torch._C._functorch.is_legacy_batchedtensor(tensor):
        raise NotImplementedError(
            "fastdiff has no batched backward pass; leave out vectorize or is_grads_batched"
        )
