"""Sparse products."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.graph._operator import Operator

INPUT, OUTPUT, SCRATCH = 0, 1, 2
NONE = -1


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


def run_sweeps(
    operator: Operator, transposed: bool, buffers: Sequence[Tensor], program: Program
) -> None:
    x = buffers[INPUT]
    operator.pattern.count_work(len(program) * x.shape[1])
    sparse = operator.sparse(transposed).with_scratch(x.shape[1])
    _native.extension.recurrence(_native.target(x), sparse, buffers, program)


def run_program(
    operator: Operator, transposed: bool, x: Tensor, program: Program, out: Tensor | None = None
) -> Tensor:
    """The OUTPUT buffer after all sweeps, with x as the INPUT."""
    if out is None:
        out = _native.empty(x, (operator.pattern.shape[transposed], x.shape[1]))
    scratch = [_native.empty_like(out) for _ in range(OUTPUT, max(s.target for s in program))]
    run_sweeps(operator, transposed, [x, out, *scratch], program)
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
        out = _native.empty(x, (operator.pattern.shape[transposed], x.shape[1]))
    buffers, u = ([x, out], NONE) if plus is None else ([x, out, plus], SCRATCH)
    run_sweeps(operator, transposed, buffers, (Sweep(OUTPUT, INPUT, u, a=scale, b=1.0),))
    return out


class SparseTerm(NamedTuple):
    """A `product` that is yet to run, so that CUDA can do it in one pass with attention."""

    operator: Operator
    x: Tensor
    scale: float
    transposed: bool = False
    plus: Tensor | None = None

    def write(self, out: Tensor) -> None:
        operator, x, scale, transposed, plus = self
        product(operator, x, scale, transposed=transposed, plus=plus, out=out)


def edge_dots(operator: Operator, left: Tensor, right: Tensor, scale: float = 1.0) -> Tensor:
    """scale * left[row] . right[column] for each entry, in the order of `operator.values`."""
    entries = operator.pattern.by_row
    dots = _native.zeros_like(operator.values)
    _native.extension.edge_dots(_native.target(left), entries.layout, left, right, scale, dots)
    return _native.empty_like(dots).index_copy_(0, entries.positions, dots)
