"""Graph diffusion models for PyTorch on fused kernels.

The public names are `Graph`, `fit`, `tune`, `load`, `Run`, `accelerate` and those in `__all__` of
`ops`, `nn`, `models`, `datasets` and `transforms`. They load on first use, so that
`import fastdiff` does not import torch.

>>> import torch, fastdiff
>>> graph = fastdiff.Graph(torch.tensor([[0, 1], [2, 2]]))  # 0 -> 2 and 1 -> 2
>>> fastdiff.ops.spmm(torch.tensor([[2.0], [4.0], [8.0]]), graph, norm="row").flatten()
tensor([0., 0., 3.])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastdiff import datasets, models, nn, ops, transforms
    from fastdiff.accelerated import accelerate
    from fastdiff.graph import Graph
    from fastdiff.training import Run, fit, load, tune

__version__ = "0.2.0"
__all__ = [
    "Graph",
    "Run",
    "accelerate",
    "datasets",
    "fit",
    "load",
    "models",
    "nn",
    "ops",
    "transforms",
    "tune",
]
_HOMES = {"Graph": "graph", "accelerate": "accelerated"}
_HOMES |= dict.fromkeys(["Run", "fit", "load", "tune"], "training")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"fastdiff.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"fastdiff.{name}")
    raise AttributeError(f"module 'fastdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
