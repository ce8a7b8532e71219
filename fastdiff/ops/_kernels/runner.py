"""Programs of many sweeps: their scratch memory, the node order, and panels of columns."""

import math
from collections.abc import Sequence
from itertools import cycle, pairwise

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._locality import NodeOrder
from fastdiff.graph._operator import Operator, Sparse
from fastdiff.graph._pattern import Layout
from fastdiff.ops._kernels.spmm import (
    INPUT,
    ONE_PRODUCT,
    OUTPUT,
    SCRATCH,
    Program,
    SplitOperator,
    empty_result,
    run_sweeps,
)

# Moving rows into the node order and back pays from this many sweeps, once they outgrow the cache.
_MIN_LOCAL_SWEEPS = 4
_MIN_LOCAL_BYTES = 1 << 20
# Wider rows go through all sweeps a panel at a time, so that more of them stay in cache. A few
# threads take a narrow panel each: handing rows from core to core can triple a sweep's time.
_LINE_BYTES, _PANEL_LINES, _OWN_PANEL_LINES = 64, 4, 2
_MAX_OWN_PANELS = 4  # each reads the whole matrix, and has scratch of its own


def local_order(operator: Operator, x: Tensor, sweeps: int) -> NodeOrder | None:
    """Counts this work, and returns the node order if x should be moved into it for the sweeps."""
    operator.pattern.count_work(sweeps * x.shape[1])
    worthwhile = sweeps >= _MIN_LOCAL_SWEEPS and x.nbytes >= _MIN_LOCAL_BYTES
    return operator.pattern.order if worthwhile else None


def _mover(order: NodeOrder, x: Tensor, back: bool = False, scale: Tensor | None = None) -> Sparse:
    """The matrix that takes x into the node order or back, with each row times its `scale`."""
    rows = order.places if back else order.nodes
    ones = order.ones[_native.accumulator(x.dtype)]
    values = ones if scale is None else scale.index_select(0, rows)
    return Sparse(Layout(order.unit_offsets, rows, None), values)


def move_rows(order: NodeOrder, x: Tensor, out: Tensor, back: bool = False) -> Tensor:
    run_sweeps(_mover(order, x, back), [x, out], ONE_PRODUCT)
    return out


def _panels(x: Tensor, threads: int) -> tuple[list[int], int]:
    """The widths of x's panels, in whole cache lines but for the last, and how many run at once."""
    per_line = _LINE_BYTES // x.itemsize
    lines = -(-x.shape[1] // per_line)
    rounds = lines // (_OWN_PANEL_LINES * threads) if 1 < threads <= _MAX_OWN_PANELS else 0
    count = rounds * threads or -(-lines // _PANEL_LINES)
    ends = [min(x.shape[1], lines * i // count * per_line) for i in range(count + 1)]
    return [end - start for start, end in pairwise(ends)], threads if rounds else 1


class Runner:
    """Runs one program on one input after another, in the same scratch memory."""

    def __init__(self, operator: Operator, transposed: bool, program: Program) -> None:
        self._operator, self._transposed, self._program = operator, transposed, program
        self._buffers = 1 + max(sweep.target for sweep in program)
        self._space: Tensor | None = None

    def __call__(self, x: Tensor, scale: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """The OUTPUT buffer after all sweeps, with each row of x times its `scale` as the INPUT."""
        operator, transposed, program = self._operator, self._transposed, self._program
        out = empty_result(operator, transposed, x) if out is None else out
        is_split = isinstance(operator, SplitOperator)
        if not is_split and (order := local_order(operator, x, len(program))):
            self._run_in_order(order, x, scale, out)
            return out
        scratch = self._scratch(out, self._buffers - SCRATCH + (scale is not None), *out.shape)
        if scale is not None:
            x = torch.mul(x, scale[:, None], out=scratch.pop())
        if isinstance(operator, SplitOperator):
            operator.run(transposed, [x, out, *scratch], program)
        else:
            run_sweeps(operator.sparse(transposed), [x, out, *scratch], program)
        return out

    def _run_in_order(self, order: NodeOrder, x: Tensor, scale: Tensor | None, out: Tensor) -> None:
        sparse, on = self._operator.sparse(self._transposed, local=True), _native.target(x)
        into, back = _mover(order, x, scale=scale), _mover(order, x, back=True)
        widths, abreast = _panels(x, threads=on[2])
        spare = [out] if len(widths) == 1 else []  # it is free until the last move
        own = self._buffers - len(spare)
        space = self._scratch(x, abreast, own * len(x) * max(widths))
        links: list[tuple[Sparse, Sequence[Tensor], Program]] = []
        panels = zip(x.split_with_sizes(widths, 1), out.split_with_sizes(widths, 1), cycle(space))
        for source, target, part in panels:
            local = [*spare, *part[: own * source.numel()].view(own, *source.shape)]
            links += [
                (into, [source, local[INPUT]], ONE_PRODUCT),
                (sparse, local, self._program),
                (back, [local[OUTPUT], target], ONE_PRODUCT),
            ]
            if len(links) == 3 * abreast:
                _native.extension.chains(on, links, 3)
                links = []

    def _scratch(self, like: Tensor, count: int, *shape: int) -> list[Tensor]:
        if not count:
            return []
        size = count * math.prod(shape)
        if self._space is None or len(self._space) < size:
            self._space = None  # freed before its successor is made
            self._space = _native.empty(like, [size])
        return list(self._space[:size].view(count, *shape))


def run_program(operator: Operator, transposed: bool, x: Tensor, program: Program) -> Tensor:
    return Runner(operator, transposed, program)(x)
