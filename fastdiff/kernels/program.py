"""Running a program of many sweeps: in the node order, and a panel of columns at a time."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.graph import NodeOrder, Operator, Sparse
from fastdiff.kernels.spmm import SCRATCH, Program, SplitOperator, empty_result, run_sweeps

# Moving rows into the node order and back pays from this many sweeps, once they outgrow the cache.
_MIN_LOCAL_SWEEPS = 4
_MIN_LOCAL_BYTES = 1 << 20
_LINE_BYTES = 64
# Wide rows go through all sweeps in panels of this many cache lines, so more rows stay in cache.
_PANEL_LINES = 4
# Passing rows from core to core can triple a sweep's time, so each of a few threads takes a narrow
# panel of its own. With more threads that does not pay, as each one reads the whole matrix.
_THREAD_PANEL_LINES, _MAX_PANEL_THREADS = 2, 4


def local_order(operator: Operator, x: Tensor, sweeps: int, width: int) -> NodeOrder | None:
    """The node order, if rows of x's type and this width are worth moving into it for so many
    sweeps. The sweeps also count as work that may justify finding an order."""
    operator.pattern.count_work(sweeps * width)
    size = x.shape[0] * width * x.itemsize
    worthwhile = sweeps >= _MIN_LOCAL_SWEEPS and size >= _MIN_LOCAL_BYTES
    return operator.pattern.order if worthwhile else None


def move_rows(order: NodeOrder, x: Tensor, out: Tensor, back: bool = False) -> Tensor:
    _native.extension.move_rows(_native.target(x), x, order.places if back else order.nodes, out)
    return out


@lru_cache(maxsize=64)
def _panels(width: int, itemsize: int, threads: int) -> tuple[list[int], int]:
    """The panels' bounds, in whole cache lines but for the last, and how many run at once."""
    per_line = _LINE_BYTES // itemsize
    lines = -(-width // per_line)
    rounds = lines // (_THREAD_PANEL_LINES * threads) if 1 < threads <= _MAX_PANEL_THREADS else 0
    count = rounds * threads or -(-lines // _PANEL_LINES)
    bounds = [min(width, lines * i // count * per_line) for i in range(count + 1)]
    return bounds, threads if rounds else 1


class Plan(NamedTuple):
    """A program with its panels, node order and scratch, as csrc/cpu/args.h describes them."""

    matrix: Sparse
    nodes: Tensor | None
    places: Tensor | None
    program: Program
    buffers: int
    bounds: list[int]
    space: Tensor


def _buffers(program: Program) -> int:
    return 1 + max(sweep.target for sweep in program)


def plan_program(
    operator: Operator,
    transposed: bool,
    program: Program,
    like: Tensor,
    width: int,
    order: NodeOrder | None,
    in_place: bool = False,
) -> Plan:
    """For `like`'s rows and type, at this width. If `in_place`, the result may be the input."""
    matrix, buffers = operator.sparse(transposed, local=order is not None), _buffers(program)
    if _native.is_cuda(like):  # CUDA sweeps the input and the result where they are
        matrix, bounds, lanes, scratch = matrix.with_scratch(width), [0, width], 1, 1
    else:
        bounds, lanes = _panels(width, like.itemsize, _native.target(like)[2])
        scratch = buffers - (len(bounds) == 2 and not in_place)  # a sole panel can use the result
    widest = max(end - start for start, end in pairwise(bounds))
    space = _native.empty(like, (lanes, scratch * like.shape[0] * widest))
    nodes, places = order or (None, None)
    return Plan(matrix, nodes, places, program, buffers, bounds, space)


def run_program(
    operator: Operator, transposed: bool, x: Tensor, program: Program, out: Tensor | None = None
) -> Tensor:
    """The OUTPUT buffer after all sweeps, with x as the INPUT."""
    out = empty_result(operator, transposed, x) if out is None else out
    is_split = isinstance(operator, SplitOperator)
    if not is_split and (order := local_order(operator, x, len(program), x.shape[1])):
        plan = plan_program(operator, transposed, program, x, x.shape[1], order)
        _native.extension.program(_native.target(x), plan, x, out)
        return out
    buffers = [x, out, *(_native.empty_like(out) for _ in range(SCRATCH, _buffers(program)))]
    run_sweeps(operator, transposed, buffers, program)
    return out
