"""A trained network that gives its last hidden layer in place of its predictions."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from fastdiff.graph import Graph
from fastdiff.ops import Features, pool


class Embedder(Module):
    """Of a node, what the backbone's last linear layer gets. Of a graph, the mean of its nodes'.

    Where the backbone goes on after that layer, as HiD-Net does, its outputs are appended.
    A pair stands for its first node.
    """

    def __init__(self, model: Module, pools: bool) -> None:
        super().__init__()
        self.model, self._pools = model, pools
        self.reads_booleans = getattr(model, "reads_booleans", False)
        self.reads_training_nodes = getattr(model, "reads_training_nodes", False)

    def forward(self, x: Features, graph: Graph, **inputs: Any) -> Tensor:
        network = getattr(self.model, "network", self.model)
        backbone = getattr(network, "backbone", network)
        # The input and output of the first layer, of the last layer, and of the backbone.
        calls: list[tuple[Any, Any]] = []

        def record(_: Module, given: tuple[Any, ...], output: Any) -> None:
            calls.append((given[0] if given else None, output))
            del calls[1:-2]

        with ExitStack() as hooks:
            for part in backbone.modules():
                is_layer = any(weight.dim() == 2 for weight in part.parameters(recurse=False))
                if is_layer or part is backbone:
                    hooks.enter_context(part.register_forward_hook(record))
            self.model(x, graph, **inputs)
        z = calls[-1][1]
        if len(calls) == 3:
            hidden, mapped = calls[1]
            if isinstance(hidden, Tensor) and hidden.shape[:-1] == z.shape[:-1]:
                z = hidden if mapped is z else torch.cat([hidden, z], 1)
        if "pairs" in inputs:
            return z[inputs["pairs"][0]]
        return pool(z, graph, "mean") if self._pools else z

    def combine(self, output: Tensor, extras: Tensor) -> Tensor:
        return output
