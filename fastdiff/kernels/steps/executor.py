"""Running a list of steps: in one native call, or on a split graph in one between exchanges."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Operator, Segments, Sparse
from fastdiff.kernels.program import Plan, local_order, plan_program, run_program
from fastdiff.kernels.spmm import NONE, Program, Sweep, run_sweeps
from fastdiff.kernels.steps.builder import Variant
from fastdiff.kernels.steps.schedule import Arena, Kind, Schedule, kind_of
from fastdiff.kernels.steps.views import Domain, Per, Step, Verb, View

MOST_BLOCK_NODES = 512  # one thread has a whole block

_ROW_MULTIPLE = 32  # aligns the lists that share a tensor, and leaves room for whole vectors
_BLOCK_MULTIPLE = 32  # so that batches of similar graphs share a list of steps


def block_nodes(depth: int) -> int:
    """Up to this size a graph's n x n block costs less than the algebra on summaries of a depth."""
    return min(2 * max(depth, 16), MOST_BLOCK_NODES)


class Graphs(NamedTuple):
    """The graphs of a batch, as csrc/common/steps.h describes them."""

    ptr: Tensor | None
    ranks: Tensor | None
    count: int  # type: ignore[assignment]
    large: int
    nodes: int
    block_nodes: int
    split_nodes: int

    @classmethod
    def whole(cls, nodes: int) -> "Graphs":
        """All rows as one large graph."""
        return cls(None, None, 1, 1, nodes, -1, 0)

    @classmethod
    def of(cls, segments: Segments, nodes: int, block_nodes: int) -> "Graphs":
        """Those of up to `block_nodes` nodes are small. `nodes` counts this process's rows."""
        if segments.is_split:
            return cls.whole(nodes)._replace(split_nodes=segments.num_nodes)
        small = [size for size in segments.sizes if size <= block_nodes]
        large = segments.count - len(small)
        ranks = (segments.node_counts > block_nodes).cumsum(0) if small and large else None
        return cls(segments.ptr, ranks, segments.count, large, nodes, max(small, default=-1), 0)

    def variant(self, rows: Tensor) -> Variant:
        domains = Domain.LARGE * bool(self.large) | Domain.SMALL * (self.large < self.count)
        width = -(-max(self.block_nodes, 2) // _BLOCK_MULTIPLE) * _BLOCK_MULTIPLE
        on_cpu = not _native.is_cuda(rows)
        return Variant(
            rows.dtype, Domain(domains), width, self.count == 1, on_cpu, self.split_nodes > 0
        )


class Context(NamedTuple):
    """What both passes of one call share, beside its tensors."""

    graphs: Graphs
    segments: Segments | None = None
    operators: Sequence[Operator] = ()
    sweeps: Program = ()  # of a solve
    beta_theta: tuple[float, float] = (0.0, 0.0)

    def unit(self, per: Per) -> int:
        """How many times an arena holds its size."""
        return (1, self.graphs.large, self.graphs.nodes + -self.graphs.nodes % _ROW_MULTIPLE)[per]

    def allocate(self, like: Tensor, arena: Arena) -> Tensor:
        grows = arena.per == Per.NODE or (arena.per == Per.GRAPH and self.graphs.count > 1)
        return _native.scratch(like, arena.size * self.unit(arena.per), grows)


def run(
    schedule: Schedule, context: Context, named: dict[str, Tensor], kept: list[Tensor], like: Tensor
) -> None:
    arenas = kept + [context.allocate(like, arena) for arena in schedule.arenas]
    tensors = [named[slot] if isinstance(slot, str) else arenas[slot] for slot in schedule.slots]

    def natively(first: int, end: int, matrices: dict[int, Sparse], plans: dict[int, Plan]) -> None:
        _native.extension.run_steps(
            _native.target(like),
            *schedule.code,
            (first, end),
            tensors,
            (context.graphs, context.unit(Per.NODE), *context.beta_theta),
            matrices,
            plans,
            lambda size: _native.scratch(like, size, grows=False),  # its size depends on the device
        )

    if not context.graphs.split_nodes:
        return natively(0, len(schedule.stages), *_sparse(schedule, context, like))
    exchanges = [kind_of(stage[0].verb) in (Kind.SPARSE, Kind.TOTAL) for stage in schedule.stages]
    for is_exchange, same in groupby(range(len(exchanges)), exchanges.__getitem__):
        stages = list(same)
        if not is_exchange:
            natively(stages[0], stages[-1] + 1, {}, {})
            continue
        for step in (step for number in stages for step in schedule.stages[number]):
            rows = {n: _tensor(schedule, context, tensors, v) for n, v in step.operands.items()}
            _exchange(schedule, context, step, **rows)


def _sparse(
    schedule: Schedule, context: Context, like: Tensor
) -> tuple[dict[int, Sparse], dict[int, Plan]]:
    operators, sweeps, plans = context.operators, context.sweeps, {}
    if schedule.swept:
        operators[0].pattern.count_work(schedule.swept)
    for index, (width, transposed, count) in schedule.solves.items():
        wide = like.new_empty((len(like), 0), dtype=_native.accumulator(like.dtype))
        order = local_order(operators[0], wide, count * len(sweeps), width)
        plans[index] = plan_program(operators[0], transposed, sweeps, wide, width, order, True)
    # Last, since the work just counted may have put the entries into another order.
    matrices = {
        index: operators[index // 2].sparse(bool(index % 2)).with_scratch(width)
        for index, width in schedule.matrices.items()
    }
    return matrices, plans


def _tensor(schedule: Schedule, context: Context, tensors: list[Tensor], view: View) -> Tensor:
    buffer, (slot, offset) = view.buffer, schedule.places[view.buffer]
    whole = tensors[schedule.slots.index(slot)]
    if not buffer.name:
        rows = context.graphs.nodes if buffer.per == Per.NODE else buffer.rows
        start = offset * context.unit(buffer.per) // buffer.dtype.itemsize
        whole = whole.view(buffer.dtype)[start : start + rows * buffer.cols].view(rows, buffer.cols)
    window = whole[:, buffer.first + view.cols.start : buffer.first + view.cols.stop]
    return window if buffer.per == Per.NODE else window[view.rows.start : view.rows.stop]


def _exchange(
    schedule: Schedule,
    context: Context,
    step: Step,
    out: Tensor,
    base: Tensor,
    start: Tensor | None = None,
) -> None:
    assert context.segments is not None
    if step.verb == Verb.TOTAL:
        out.copy_(context.segments.total(base.clone(memory_format=torch.contiguous_format)))
    elif step.verb == Verb.SOLVE:
        run_program(context.operators[0], schedule.solves[step.index][1], base, context.sweeps, out)
    else:
        weight = sum(a * b for a, b in zip(step.weight, (1, *context.beta_theta), strict=True))
        buffers = [base, out] if start is None else [base, out, start]
        sweep = Sweep(1, 0, NONE if start is None else 2, a=weight, b=step.share)
        run_sweeps(context.operators[0], bool(step.index), buffers, (sweep,))
