"""The halo: rows of other processes' nodes that one process borrows for its own edges."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.distributed._process_group import ProcessGroup
from fastdiff.graph import Operator, Pattern
from fastdiff.kernels.spmm import product
from fastdiff.ops import adjacent_columns


class Halo:
    """Process p owns the nodes from starts[p] to starts[p + 1], and needs the rows of `nodes`.

    Each row that it lacks travels once, however often it is listed.
    """

    def __init__(self, group: ProcessGroup, starts: Sequence[int], nodes: Tensor) -> None:
        self._group, self._first, self._end = group, starts[group.rank], starts[group.rank + 1]
        self._borrowed = nodes[self._is_foreign(nodes)].unique()
        self.owned, self.borrowed = self._end - self._first, len(self._borrowed)
        counts = torch.searchsorted(self._borrowed, nodes.new_tensor(starts)).diff()
        self._receives, self._sends = (
            counts.tolist(),
            group.all_gather(counts)[:, group.rank].tolist(),
        )
        lent = group.all_to_all(self._borrowed, self._receives, self._sends)() - self._first
        self._lent = lent.int()
        self._sums: dict[torch.dtype, Operator] = {}

    def _is_foreign(self, nodes: Tensor) -> Tensor:
        return (nodes < self._first) | (nodes >= self._end)

    def places(self, nodes: Tensor) -> Tensor:
        """Where nodes are among the owned rows, followed by the borrowed ones."""
        places, foreign = nodes - self._first, self._is_foreign(nodes)
        found = torch.searchsorted(self._borrowed, nodes[foreign]) + self.owned
        return places.masked_scatter_(foreign, found.to(places.dtype))

    def fetch(self, x: Tensor) -> Callable[[], Tensor]:
        """Starts to exchange rows of x. Returns a function that waits for the borrowed ones."""
        packed = _native.empty(x, (len(self._lent), *x.shape[1:]))
        torch.index_select(x, 0, self._lent, out=packed)
        return self._group.all_to_all(packed, self._sends, self._receives)

    def give_back(self, rows: Tensor) -> Callable[[Tensor], Tensor]:
        """The transpose of `fetch`. Returns a function that waits, and adds to the owned rows."""
        wait = self._group.all_to_all(rows.contiguous(), self._receives, self._sends)

        def add_to(out: Tensor) -> Tensor:
            if len(returned := wait()):
                product(self._sum(out.dtype), returned, plus=out, out=out)
            return out

        return add_to

    def extend(self, x: Tensor) -> Tensor:
        """x with the borrowed rows appended, differentiably."""
        return _Extend.apply(self, x)

    def _sum(self, dtype: torch.dtype) -> Operator:
        """A sparse product adds in a fixed order, which `index_add` on a GPU does not."""
        if dtype not in self._sums:
            lent = self._lent
            copies = torch.arange(len(lent), dtype=torch.int32, device=lent.device)
            ones = torch.ones_like(lent, dtype=_native.accumulator(dtype))
            self._sums[dtype] = Operator(Pattern(lent, copies, (self.owned, len(lent))), ones)
        return self._sums[dtype]


class _Extend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, halo: Halo, x: Tensor) -> Tensor:
        ctx.halo = halo
        return torch.cat([x, halo.fetch(x)()])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        own, borrowed = adjacent_columns(grad).tensor_split([ctx.halo.owned])
        return None, ctx.halo.give_back(borrowed)(own.clone())
