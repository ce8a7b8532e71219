"""One row per graph, from the rows of its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff._tracing import untraced
from fastdiff.graph import Graph, Segments
from fastdiff.ops._checks import check_nodes
from fastdiff.ops._function import Gradients, Op, Saved

REDUCTIONS = ("sum", "mean", "max")  # as the kernels number them


@untraced
def pool(x: Tensor, graph: Graph, reduce: str) -> Tensor:
    """Each graph's sum, mean or maximum. [N, F] -> [G, F]

    Nodes that tie for a maximum, as symmetric atoms do, share its gradient equally.
    """
    check_nodes("pool", x, graph)
    if (grouped := graph.grouped) is not None:
        x, graph = x.index_select(0, grouped.nodes), grouped.graph
    return _Pool(graph.segments, reduce)(x)


@dataclass
class _Pool(Op):
    segments: Segments
    reduce: str
    name = "pool"

    def reference(self, x: Tensor) -> Tensor:
        owners = self.segments.graph_of_node[:, None].expand_as(x)
        shape = self.segments.count, x.shape[1]
        if self.reduce == "max":  # a start of zero would take a share of a tie at zero
            return x.new_full(shape, -torch.inf).scatter_reduce(0, owners, x, "amax")
        return x.new_zeros(shape).scatter_reduce(0, owners, x, self.reduce, include_self=False)

    def forward(self, needs: Sequence[bool], x: Tensor) -> tuple[Tensor, Saved]:
        out = _native.empty(x, (self.segments.count, x.shape[1]))
        reduce = REDUCTIONS.index(self.reduce)
        _native.extension.pool(_native.target(x), x, self.segments.ptr, reduce, out)
        return out, (out,)

    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor) -> Gradients:
        grad_x, reduce = _native.empty_like(x), REDUCTIONS.index(self.reduce)
        target, (out,) = _native.target(x), saved
        _native.extension.pool_backward(target, x, self.segments.ptr, reduce, out, grad, grad_x)
        return [grad_x]
