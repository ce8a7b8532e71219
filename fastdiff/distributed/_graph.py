"""One process's share of a graph, in the form that the ops take for a whole one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.distributed._halo import Halo
from fastdiff.distributed._process_group import ProcessGroup
from fastdiff.graph import (
    Graph,
    Operator,
    Pattern,
    Segments,
    cacheable,
    cached,
    inverse_root,
    sum_by_index,
)
from fastdiff.kernels import flux
from fastdiff.kernels.spmm import NONE, Program, SplitOperator, Sweep, product, run_sweeps


@dataclass(frozen=True)
class Cut:
    """Process p owns the nodes from starts[p] to starts[p + 1], and the edges that they gather."""

    starts: list[int]
    symmetric: bool  # whether the whole graph's weights are


def _needs_whole_graph(*_: Any, **__: Any) -> NoReturn:
    raise ValueError("this model needs the whole graph in one process, so it cannot be split")


class SplitGraph(Graph):
    """`edge_index` numbers the nodes as `cut` does; features have a row per owned node.

    It offers sparse products and sums over the nodes. Whatever would read edges or nodes one by
    one, and so see only a part of them, raises.
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        flow: str,
        cut: Cut,
        group: ProcessGroup,
    ) -> None:
        columns, rows = edge_index if flow == "source_to_target" else edge_index.flip(0)
        self._cut, self._group, self._halo = cut, group, Halo(group, cut.starts, columns)
        super().__init__(edge_index[:, :0], self._halo.owned, flow=flow)
        self._rows, self._columns = (self._halo.places(ends).int() for ends in (rows, columns))
        self._edge_weight = edge_weight
        self._adjacencies: dict[tuple[object, ...], Operator] = {}

    pattern = edge_adjacency = _masked = _needs_whole_graph
    _edge_index = property(_needs_whole_graph)

    @cached
    def segments(self) -> Segments:
        return _SplitSegments(self.num_nodes, self._cut.starts[-1], self._group, self.device)

    def adjacency(self, norm: str | None, self_loops: bool, dtype: torch.dtype) -> Operator:
        key = (norm, bool(self_loops), _native.accumulator(dtype))
        if key not in self._adjacencies:
            with cacheable():
                rows, columns, weights = self._entries(self_loops)
                values = self._normalize(rows, columns, weights, norm).to(key[2])
                self._adjacencies[key] = _SplitAdjacency(
                    rows, columns, values, norm, self._cut.symmetric, self._halo, self._group
                )
        return self._adjacencies[key]

    def _entries(self, self_loops: bool) -> tuple[Tensor, Tensor, Tensor]:
        rows, columns = self._rows, self._columns
        lacking = torch.full((self.num_nodes,), self_loops, device=self.device)
        lacking[rows[rows == columns]] = False
        loops = lacking.nonzero().flatten().int()
        weights = torch.ones(len(rows) + len(loops), dtype=torch.float64, device=self.device)
        if self._edge_weight is not None:
            weights[: len(rows)] = self._edge_weight
        return torch.cat([rows, loops]), torch.cat([columns, loops]), weights

    def _normalize(
        self, rows: Tensor, columns: Tensor, weights: Tensor, norm: str | None
    ) -> Tensor:
        """As for a whole graph, with the degrees of both ends exchanged."""
        if norm is None:
            return weights
        halo, targets = self._halo, rows if self._flow == "source_to_target" else columns
        sums = sum_by_index(weights[:, None], targets, halo.owned + halo.borrowed)
        degree = halo.extend(halo.give_back(sums[halo.owned :])(sums[: halo.owned]))[:, 0]
        degree = degree.where(degree > 0, torch.inf)
        if norm == "row":
            return weights.div_(degree[rows])
        scale = inverse_root(degree)
        return weights.mul_(scale[rows].mul_(scale[columns]))


class _SplitSegments(Segments):
    is_split = True
    sizes = property(_needs_whole_graph)

    def __init__(self, owned: int, nodes: int, group: ProcessGroup, device: torch.device) -> None:
        self.ptr = torch.tensor([0, owned], device=device)
        self.node_counts = torch.tensor([nodes], device=device)
        self.count, self.num_nodes, self.largest, self._group = 1, nodes, nodes, group

    def total(self, partial: Tensor) -> Tensor:
        return self._group.total(partial)


class _SplitAdjacency(SplitOperator):
    """The owned rows of A as two blocks: `inner` has the owned columns, `outer` the borrowed."""

    pattern = property(_needs_whole_graph)
    learned = False

    def __init__(
        self,
        rows: Tensor,
        columns: Tensor,
        values: Tensor,
        norm: str | None,
        symmetric: bool,
        halo: Halo,
        group: ProcessGroup,
    ) -> None:
        def block(kept: Tensor, first: int, width: int) -> Operator:
            pattern = Pattern(rows[kept], columns[kept] - first, (halo.owned, width))
            return Operator(pattern, values[kept])

        self._halo, self._group, inside = halo, group, columns < halo.owned
        self._inner = block(inside, 0, halo.owned)
        self._outer = block(~inside, halo.owned, halo.borrowed)
        self.values, self.norm, self.real_spectrum = values.new_empty(0), norm, symmetric
        self.row_sums = sum_by_index(values, rows, halo.owned)
        self.radius = 1.0 if norm else float(group.all_gather(self.row_sums.max()).max())

    def run(self, transposed: bool, buffers: Sequence[Tensor], program: Program) -> None:
        """The boundary rows of a sweep travel while the inner block is multiplied."""
        halo, inner, outer = self._halo, self._inner, self._outer
        transposed = transposed and not (self.real_spectrum and self.norm != "row")
        if len(program) > 1:  # different CPUs could round a series to different lengths
            program = tuple(Sweep(*sweep) for sweep in self._group.broadcast(program))
        for sweep in program:
            source, target = buffers[sweep.source], buffers[sweep.target]
            if sweep.source == NONE:
                run_sweeps(inner, False, buffers, (sweep,))
            elif transposed:
                add_to = halo.give_back(product(outer, source, sweep.a, transposed=True))
                run_sweeps(inner, True, buffers, (sweep,))
                add_to(target)
            else:
                wait = halo.fetch(source)
                run_sweeps(inner, False, buffers, (sweep,))
                if len(borrowed := wait()):
                    product(outer, borrowed, sweep.a, plus=target, out=target)

    def differences(self, x: Tensor) -> Tensor:
        wait = self._halo.fetch(x)
        inner = flux.differences(self._inner, x)
        return inner.add_(flux.differences(self._square_outer, torch.cat([x, wait()]))[: len(x)])

    @cached
    def _square_outer(self) -> Operator:
        """The outer block as the corner of a matrix on the owned and the borrowed nodes."""
        pattern, size = self._outer.pattern, self._halo.owned + self._halo.borrowed
        square = Pattern(pattern.rows, pattern.columns + self._halo.owned, (size, size))
        return Operator(square, self._outer.values)
