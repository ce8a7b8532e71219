"""Sparse products."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._locality import NodeOrder
from fastdiff.graph._operator import Operator, Sparse
from fastdiff.graph._pattern import Layout

INPUT, OUTPUT, SCRATCH = 0, 1, 2
NONE = -1

# Moving rows into the node order and back pays from this many sweeps, once they outgrow the cache.
_MIN_LOCAL_SWEEPS = 4
_MIN_LOCAL_BYTES = 1 << 20
# Wider rows go through all sweeps a panel at a time, so that more of them stay in cache.
_PANEL_BYTES = 256


class Sweep(NamedTuple):
    """target = a A source + b u + c v, on numbered buffers. The target may be u or v."""

    target: int
    source: int
    u: int = NONE
    v: int = NONE
    a: float = 1.0
    b: float = 0.0
    c: float = 0.0


Program = tuple[Sweep, ...]

ONE_PRODUCT = (Sweep(OUTPUT, INPUT),)


class SplitOperator(Operator):
    """One process's rows of a square matrix. Its products involve every process."""

    def run(self, transposed: bool, buffers: Sequence[Tensor], program: Program) -> None:
        """The sweeps, on buffers of this process's rows."""
        raise NotImplementedError

    def differences(self, x: Tensor) -> Tensor:
        """g_u = sum_v A_uv (x_v - x_u), term by term."""
        raise NotImplementedError


def _run_sweeps(sparse: Sparse, buffers: Sequence[Tensor], program: Program) -> None:
    x = buffers[INPUT]
    _native.extension.recurrence(
        _native.target(x), sparse.with_scratch(x.shape[1]), buffers, program
    )


def local_order(operator: Operator, x: Tensor, sweeps: int) -> NodeOrder | None:
    """Counts this work, and returns the node order if x should be moved into it for the sweeps."""
    operator.pattern.count_work(sweeps * x.shape[1])
    worthwhile = sweeps >= _MIN_LOCAL_SWEEPS and x.nbytes >= _MIN_LOCAL_BYTES
    return operator.pattern.order if worthwhile else None


def move_rows(
    order: NodeOrder, x: Tensor, out: Tensor, back: bool = False, scale: Tensor | None = None
) -> Tensor:
    """Copies x into the node order, or back out of it, with each row times its `scale`."""
    rows = order.places if back else order.nodes
    values = (
        order.ones[_native.accumulator(x.dtype)] if scale is None else scale.index_select(0, rows)
    )
    _run_sweeps(Sparse(Layout(order.unit_offsets, rows, None), values), [x, out], ONE_PRODUCT)
    return out


def _result(operator: Operator, transposed: bool, x: Tensor) -> Tensor:
    rows = len(x) if isinstance(operator, SplitOperator) else operator.pattern.shape[transposed]
    return _native.empty(x, (rows, x.shape[1]))


class Runner:
    """Runs one program on one input after another, in the same scratch memory."""

    def __init__(self, operator: Operator, transposed: bool, program: Program) -> None:
        self._operator, self._transposed, self._program = operator, transposed, program
        self._buffers = 1 + max(sweep.target for sweep in program)
        self._space: Tensor | None = None

    def __call__(self, x: Tensor, scale: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """The OUTPUT buffer after all sweeps, with each row of x times its `scale` as the INPUT."""
        operator, transposed, program = self._operator, self._transposed, self._program
        out = _result(operator, transposed, x) if out is None else out
        is_split = isinstance(operator, SplitOperator)
        if not is_split and (order := local_order(operator, x, len(program))):
            self._run_in_order(order, x, scale, out)
            return out
        scratch = self._scratch(self._buffers - SCRATCH + (scale is not None), out)
        if scale is not None:
            x = torch.mul(x, scale[:, None], out=scratch.pop())
        if isinstance(operator, SplitOperator):
            operator.run(transposed, [x, out, *scratch], program)
        else:
            _run_sweeps(operator.sparse(transposed), [x, out, *scratch], program)
        return out

    def _run_in_order(self, order: NodeOrder, x: Tensor, scale: Tensor | None, out: Tensor) -> None:
        sparse = self._operator.sparse(self._transposed, local=True)
        panels = -(-x.shape[1] * x.itemsize // _PANEL_BYTES)
        width = -(-x.shape[1] // panels)
        width = min(x.shape[1], -(-width // 16) * 16)  # whole cache lines
        spare = [out] if width == x.shape[1] else []  # it is free until the last move
        for source, target in zip(x.split(width, 1), out.split(width, 1), strict=True):
            local = spare + self._scratch(self._buffers - len(spare), source)
            move_rows(order, source, local[INPUT], scale=scale)
            _run_sweeps(sparse, local, self._program)
            move_rows(order, local[OUTPUT], target, back=True)

    def _scratch(self, count: int, like: Tensor) -> list[Tensor]:
        if not count:
            return []
        size = count * like.numel()
        if self._space is None or len(self._space) < size:
            self._space = None  # freed before its successor is made
            self._space = _native.empty(like, [size])
        return list(self._space[:size].view(count, *like.shape))


def run_program(operator: Operator, transposed: bool, x: Tensor, program: Program) -> Tensor:
    return Runner(operator, transposed, program)(x)


def product(
    operator: Operator,
    x: Tensor,
    scale: float = 1.0,
    *,
    transposed: bool = False,
    plus: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """out = scale A x + plus. `out` may be `plus`."""
    if out is None:
        out = _result(operator, transposed, x)
    buffers, u = ([x, out], NONE) if plus is None else ([x, out, plus], SCRATCH)
    sweep_in_place(operator, transposed, buffers, Sweep(OUTPUT, INPUT, u, a=scale, b=1.0))
    return out


def sweep_in_place(
    operator: Operator, transposed: bool, buffers: Sequence[Tensor], sweep: Sweep
) -> None:
    """One sweep on the caller's buffers."""
    if isinstance(operator, SplitOperator):
        operator.run(transposed, buffers, (sweep,))
    else:
        operator.pattern.count_work(buffers[INPUT].shape[1])
        _run_sweeps(operator.sparse(transposed), buffers, (sweep,))


class SparseTerm(NamedTuple):
    """A `product` that is yet to run, so that CUDA can do it in one pass with attention."""

    operator: Operator
    x: Tensor
    scale: float
    transposed: bool = False
    plus: Tensor | None = None

    @property
    def is_split(self) -> bool:
        """Then it needs an exchange, and only `write` can run it."""
        return isinstance(self.operator, SplitOperator)

    def write(self, out: Tensor) -> None:
        operator, x, scale, transposed, plus = self
        product(operator, x, scale, transposed=transposed, plus=plus, out=out)


def edge_dots(operator: Operator, left: Tensor, right: Tensor, scale: float = 1.0) -> Tensor:
    """scale * left[row] . right[column] for each entry, in the order of `operator.values`."""
    entries = operator.pattern.entries()
    dots = _native.zeros_like(operator.values)
    _native.extension.edge_dots(_native.target(left), entries.layout, left, right, scale, dots)
    return _native.empty_like(dots).index_copy_(0, entries.positions, dots)
