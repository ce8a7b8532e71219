"""A user's own module, called as PyG calls one."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from fastdiff.graph import Graph
from fastdiff.models._registry import ModelEntry

CUSTOM = "custom"
_CHANNELS = ("in_channels", "out_channels")


def custom_entry(model: Module | Callable[..., Module]) -> ModelEntry:
    """`model` is a module, which is copied, or makes one of `in_channels` and `out_channels`."""
    if not callable(model):
        raise TypeError(f"model must be a name, a module or a function that makes one: {model!r}")
    make: Any = (lambda *_: deepcopy(model)) if isinstance(model, Module) else model
    signature = inspect.signature(make)
    own = signature.parameters

    def build(in_channels: int, hidden_channels: int, out_channels: int, **settings: Any) -> Module:
        if "hidden_channels" in own:
            settings["hidden_channels"] = hidden_channels
        if all(name in own for name in _CHANNELS):
            module = make(in_channels=in_channels, out_channels=out_channels, **settings)
        else:
            module = make(in_channels, out_channels, **settings)
        if not isinstance(module, Module):
            raise TypeError(f"model must return a torch.nn.Module, got {module!r}")
        return Custom(module, in_channels, out_channels, settings.get("edge_dim"))

    build.__signature__ = signature  # type: ignore[attr-defined]
    return ModelEntry(build, "a module of your own", _CHANNELS, extends="gcn")


class Custom(Module):
    """Calls `module(x, edge_index)`, with `edge_weight` and `batch` if it takes them."""

    has_irregular_cost = True  # its time cannot be told from the sizes of its weights

    def __init__(
        self, module: Module, in_channels: int, out_channels: int, edge_dim: int | None
    ) -> None:
        super().__init__()
        self.module, self._width = module, out_channels
        self._takes = set(inspect.signature(module.forward).parameters)
        if any(map(is_lazy, module.parameters())):  # the optimizer needs their shapes
            edge_attr = torch.zeros(2, edge_dim) if edge_dim else None
            self.eval()(torch.zeros(2, in_channels), Graph(torch.eye(2).long()), edge_attr)
        if not any(weight.dim() == 2 for weight in module.parameters()):
            raise ValueError(f"{type(module).__name__} has no matrix of weights to train")

    def forward(self, x: Tensor, graph: Graph, edge_attr: Tensor | None = None) -> Tensor:
        edge_index = graph.edge_index
        if graph.flow != "source_to_target":
            edge_index = edge_index.flip(0)
        optional = {"edge_weight": graph.edge_weight, "batch": graph.batch}
        given = {k: v for k, v in optional.items() if k in self._takes and v is not None}
        if edge_attr is not None:
            given["edge_attr"] = edge_attr
        output = self.module(x, edge_index, **given)
        if getattr(output, "shape", None) != (len(x), self._width):
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(
                f"{type(self.module).__name__} must return a row of {self._width} outputs for each "
                f"of {len(x)} nodes, got {found}; pass model=lambda in_channels, out_channels: ... "
                "and build it with those sizes"
            )
        return output
