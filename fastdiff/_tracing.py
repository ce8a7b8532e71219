"""Keeping `torch.compile` and `torch.export` out of code that hands pointers to the kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

is_tracing = torch.compiler.is_compiling


def untraced(function: Function) -> Function:
    """A compiled caller breaks its graph here, and runs the function as it is."""
    return cast(Function, torch.compiler.disable(function))
