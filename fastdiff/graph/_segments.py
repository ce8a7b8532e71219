"""The graphs of a batch, as runs of consecutive nodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastdiff.graph._caching import cached
from fastdiff.graph._runs import upload


class Segments:
    """Graph g owns the nodes from ptr[g] to ptr[g + 1].

    If one graph `is_split` between processes, `ptr` covers only this process's rows, and `total`
    turns a sum over them into the sum over the whole graph.
    """

    is_split = False
    magnification = (
        1.0  # the memory estimate's sample has this many times fewer nodes than the data
    )

    def __init__(self, sizes: list[int], device: torch.device) -> None:
        self.sizes = sizes
        self.ptr = upload(np.cumsum([0, *sizes]), device)
        self.node_counts = self.ptr.diff()
        self.count = len(sizes)
        self.num_nodes = sum(sizes)
        self.largest = max(sizes)
        self.block_entries = sum(size * size for size in sizes)

    @cached
    def graph_of_node(self) -> Tensor:
        return torch.repeat_interleave(self.node_counts, output_size=self.num_nodes)

    def per_node(self, per_graph: Tensor) -> Tensor:
        """[G, ...] -> something that broadcasts to [N, ...]."""
        return per_graph if self.count == 1 else per_graph.index_select(0, self.graph_of_node)

    def total(self, partial: Tensor) -> Tensor:
        """Adds the other processes' parts to `partial`, which it may overwrite."""
        return partial

    def sum(self, per_node: Tensor) -> Tensor:
        """[N, ...] -> [G, ...]"""
        if self.count == 1:
            return self.total(per_node.sum(0, keepdim=True))
        return torch.segment_reduce(per_node, "sum", offsets=self.ptr, unsafe=True)


class Total(torch.autograd.Function):
    """`owner.total(partial)`, the sum over processes, whose gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, owner: Any, partial: Tensor) -> Tensor:
        ctx.owner = owner
        return owner.total(partial.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, Total.apply(ctx.owner, grad)
