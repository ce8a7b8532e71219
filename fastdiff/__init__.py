"""Graph diffusion models for PyTorch on fused kernels.

The public names are `Graph` and those in `__all__` of `ops`, `nn` and `models`. They load on
first use, so that `import fastdiff` does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastdiff import models, nn, ops
    from fastdiff.graph import Graph

__version__ = "0.1.0"
__all__ = ["Graph", "models", "nn", "ops"]


def __getattr__(name: str) -> Any:
    if name == "Graph":
        return import_module("fastdiff.graph").Graph
    if name in __all__:
        return import_module(f"fastdiff.{name}")
    raise AttributeError(f"module 'fastdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
