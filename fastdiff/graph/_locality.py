"""A node order that keeps neighbours' rows in cache, for sparse products on the CPU.

It changes which row is computed when, never the order of a row's terms, so every result has the
same bits with and without it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native

# Ordering a graph costs about as much as it saves in 2,000 columns of products, and on graphs
# without communities it saves nothing. Waiting for several times that bounds the loss to a few
# percent of the time already spent.
_COLUMNS_BEFORE_ORDERING = 8192
_MIN_NODES = 1024


class NodeOrder(NamedTuple):
    nodes: Tensor  # int32: the node at each place
    places: Tensor  # int32: the place of each node
    unit_offsets: Tensor  # with `ones`, these make either permutation a sparse matrix
    ones: dict[torch.dtype, Tensor]


class Locality:
    """The order that the patterns of one graph share, once their work has earned it."""

    def __init__(self, num_nodes: int, like: Tensor) -> None:
        on_cpu_kernels = like.is_cpu and _native.extension and not _native.is_cuda(like)
        self._possible = bool(on_cpu_kernels) and num_nodes >= _MIN_NODES
        self._columns = 0
        self.order: NodeOrder | None = None

    def is_due(self, columns: int) -> bool:
        """Counts a product of this many columns, and tells whether to find the order first."""
        due = self._possible and self.order is None and self._columns >= _COLUMNS_BEFORE_ORDERING
        self._columns += columns
        return due

    def find(self, *layouts: tuple[Tensor, Tensor]) -> None:
        """Sets the order from the offsets and columns of a matrix and of its transpose."""
        if not self._possible or self.order is not None:
            return
        count = len(layouts[0][0]) - 1
        nodes = torch.empty(count, dtype=torch.int32, device="cpu")
        _native.extension.locality_order(layouts, nodes)
        ones = {
            dtype: nodes.new_ones(count, dtype=dtype) for dtype in (torch.float32, torch.float64)
        }
        order = NodeOrder(nodes, nodes.argsort().int(), torch.arange(count + 1, device="cpu"), ones)
        self.order = self.order or order  # another thread may have been quicker
