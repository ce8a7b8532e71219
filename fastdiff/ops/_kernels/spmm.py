"""Sparse products."""

from collections.abc import Sequence
from typing import NamedTuple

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


def move_rows(order: NodeOrder, x: Tensor, out: Tensor, back: bool = False) -> Tensor:
    """Copies x into the node order, or back out of it."""
    layout = Layout(order.unit_offsets, order.places if back else order.nodes, None)
    _run_sweeps(Sparse(layout, order.ones[x.dtype]), [x, out], ONE_PRODUCT)
    return out


def _result(operator: Operator, transposed: bool, x: Tensor) -> Tensor:
    rows = len(x) if isinstance(operator, SplitOperator) else operator.pattern.shape[transposed]
    return _native.empty(x, (rows, x.shape[1]))


def run_program(operator: Operator, transposed: bool, x: Tensor, program: Program) -> Tensor:
    """The OUTPUT buffer after all sweeps, with x as the INPUT."""
    out = _result(operator, transposed, x)
    buffers = 1 + max(sweep.target for sweep in program)
    if isinstance(operator, SplitOperator):
        scratch = [_native.empty_like(out) for _ in range(SCRATCH, buffers)]
        operator.run(transposed, [x, out, *scratch], program)
        return out
    order = local_order(operator, x, len(program))
    sparse = operator.sparse(transposed, local=order is not None)
    if order is None:
        scratch = [_native.empty_like(out) for _ in range(SCRATCH, buffers)]
        _run_sweeps(sparse, [x, out, *scratch], program)
        return out
    panels = -(-x.shape[1] * x.itemsize // _PANEL_BYTES)
    width = -(-x.shape[1] // panels)
    width = min(x.shape[1], -(-width // 16) * 16)  # whole cache lines
    spare = [out] if width == x.shape[1] else []  # it is free until the last move
    space = _native.empty(x, (buffers - len(spare), len(x) * width))
    for source, target in zip(x.split(width, 1), out.split(width, 1), strict=True):
        local = [*spare, *space[:, : source.numel()].unflatten(1, source.shape)]
        move_rows(order, source, local[INPUT])
        _run_sweeps(sparse, local, program)
        move_rows(order, local[OUTPUT], target, back=True)
    return out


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
