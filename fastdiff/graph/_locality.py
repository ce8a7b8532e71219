"""A node order that keeps neighbours' rows in cache, for sparse products.

It changes which row is computed when, never the order of a row's terms, so every result has the
same bits with and without it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._caching import cacheable

# Ordering a graph costs about as much as it saves in 2,000 columns of products, and on graphs
# without communities it saves nothing. Waiting for several times that bounds the loss to a few
# percent of the time already spent.
_COLUMNS_BEFORE_ORDERING = 8192
_MIN_NODES = 1024


class NodeOrder(NamedTuple):
    nodes: Tensor  # int32: the node at each place
    places: Tensor  # int32: the place of each node


class Locality:
    """The order that the patterns of one graph share, found once it is likely to pay off."""

    def __init__(self, num_nodes: int, like: Tensor) -> None:
        self._possible = num_nodes >= _MIN_NODES and _native.on_cpu_kernels(like)
        self._columns = 0
        self.order: NodeOrder | None = None

    @property
    def is_pending(self) -> bool:
        """Whether the graph can have an order, and has none yet."""
        return self._possible and self.order is None

    def expect_steady_use(self) -> None:
        """Makes the next product find the order, which later might come at a peak of memory."""
        self._columns = max(self._columns, _COLUMNS_BEFORE_ORDERING)

    def is_due(self, columns: int) -> bool:
        """Counts a product of this many columns, and tells whether to find the order first."""
        due = self.is_pending and self._columns >= _COLUMNS_BEFORE_ORDERING
        self._columns += columns
        return due

    def find(self, *layouts: tuple[Tensor, Tensor]) -> None:
        """Sets the order from the offsets and columns of a matrix and of its transpose."""
        if self.is_pending:  # another thread may have been quicker
            with cacheable():
                nodes = torch.empty(len(layouts[0][0]) - 1, dtype=torch.int32, device="cpu")
                _native.extension.locality_order(layouts, nodes)
                self.adopt(nodes)

    def adopt(self, nodes: Tensor) -> None:
        """Sets the order to a permutation."""
        counting = torch.arange(len(nodes), dtype=torch.int32, device="cpu")
        places = torch.empty_like(nodes).index_copy_(0, nodes.long(), counting)
        self.order = self.order or NodeOrder(nodes, places)
