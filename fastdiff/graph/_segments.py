"""The graphs of a batch, as runs of consecutive nodes."""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff.graph._caching import cached


class Blocks(NamedTuple):
    """One row-major n x n block per graph, end to end in a flat array."""

    ptr: Tensor
    offsets: Tensor  # where each graph's block starts
    largest: int
    rows: Tensor  # the two nodes of each entry
    columns: Tensor
    origins: Tensor  # entry (u, v) is at origins[u] + v


class Segments:
    """Graph g owns the nodes from ptr[g] to ptr[g + 1]."""

    def __init__(self, sizes: list[int], device: torch.device) -> None:
        self.sizes = sizes
        self.ptr = torch.tensor([0, *accumulate(sizes)], device=device)
        self.count = len(sizes)
        self.num_nodes = sum(sizes)
        self.largest = max(sizes)
        self.block_entries = sum(size * size for size in sizes)

    @cached
    def graph_of_node(self) -> Tensor:
        return torch.repeat_interleave(self.ptr.diff(), output_size=self.num_nodes)

    @cached
    def blocks(self) -> Blocks:
        sizes = self.ptr.diff()
        row_lengths = sizes[self.graph_of_node]
        origins = row_lengths.cumsum(0) - row_lengths - self.ptr[self.graph_of_node]
        rows = torch.repeat_interleave(row_lengths, output_size=self.block_entries)
        columns = torch.arange(self.block_entries, device=rows.device)
        columns -= origins.index_select(0, rows)
        offsets = torch.cat([self.ptr[:1], sizes.square().cumsum(0)])
        return Blocks(self.ptr, offsets, self.largest, rows.int(), columns.int(), origins)

    def per_node(self, per_graph: Tensor) -> Tensor:
        """[G, ...] -> something that broadcasts to [N, ...]."""
        return per_graph if self.count == 1 else per_graph.index_select(0, self.graph_of_node)

    def sum(self, per_node: Tensor) -> Tensor:
        """[N, ...] -> [G, ...]"""
        if self.count == 1:
            return per_node.sum(0, keepdim=True)
        return torch.segment_reduce(per_node, "sum", offsets=self.ptr, unsafe=True)
