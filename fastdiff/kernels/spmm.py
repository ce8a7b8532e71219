"""Sparse products.

A sweep is one pass over a sparse matrix, which multiplies and adds two more terms. A program is a
list of sweeps on a few numbered buffers, such as Horner's rule for a polynomial.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Operator

INPUT, OUTPUT, SCRATCH = 0, 1, 2  # the buffers' numbers
NONE = -1  # leaves a term out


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


def run_sweeps(
    operator: Operator, transposed: bool, buffers: Sequence[Tensor], program: Program
) -> None:
    """On the caller's buffers."""
    if isinstance(operator, SplitOperator):
        return operator.run(transposed, buffers, program)
    x = buffers[INPUT]
    matrix = operator.sparse(transposed).with_scratch(x.shape[1])
    _native.extension.recurrence(_native.target(x), matrix, buffers, program)


def empty_result(operator: Operator, transposed: bool, x: Tensor) -> Tensor:
    rows = len(x) if isinstance(operator, SplitOperator) else operator.pattern.shape[transposed]
    return _native.empty(x, (rows, x.shape[1]))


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
        out = empty_result(operator, transposed, x)
    buffers, u = ([x, out], NONE) if plus is None else ([x, out, plus], SCRATCH)
    if not isinstance(operator, SplitOperator):
        operator.pattern.count_work(x.shape[1])
    run_sweeps(operator, transposed, buffers, (Sweep(OUTPUT, INPUT, u, a=scale, b=1.0),))
    return out


def edge_dots(operator: Operator, left: Tensor, right: Tensor, scale: float = 1.0) -> Tensor:
    """scale * left[row] . right[column] for each entry, in the order of `operator.values`."""
    entries = operator.pattern.entries()
    dots = _native.zeros_like(operator.values)
    _native.extension.edge_dots(_native.target(left), entries.layout, left, right, scale, dots)
    return _native.empty_like(dots).index_copy_(0, entries.positions, dots)
