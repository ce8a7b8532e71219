"""The one place that decides how a call of the layer runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.kernels.spmm import Program
from fastdiff.kernels.steps import Graphs, block_nodes
from fastdiff.kernels.steps.executor import MOST_BLOCK_NODES
from fastdiff.ops._resolvent import inverse_sweeps
from fastdiff.ops.reference.adit import Form, Inputs
from fastdiff.ops.reference.system import System

# With few channels some query is always close to zero, and explicit queries keep more digits there.
_MIN_IMPLICIT_CHANNELS = 16

_watchers: list[set[str]] = []


class Path(NamedTuple):
    form: Form
    has_kernels: bool
    graphs: Graphs
    implicit: bool  # whether attention works on x, and never computes the queries and keys
    sweeps: Program | None  # of the Inverse; None where only a rescue solver serves
    remembered: bool
    fused: bool  # whether the linear maps are inside

    @property
    def is_native(self) -> bool:
        return self.has_kernels and self.sweeps is not None

    @property
    def name(self) -> str:
        form, graphs = self.form, self.graphs
        kinds = ["low-rank"] * bool(graphs.large) + ["dense-block"] * (graphs.large < graphs.count)
        kind = "remembered" if self.remembered else " and ".join(kinds) if form.attends else "no"
        if not self.has_kernels:
            way = "in plain PyTorch"
        elif self.sweeps is None:
            way = "by a rescue solver"
        else:
            way = "in one call" + " between exchanges" * bool(graphs.split_nodes)
            way += "" if self.fused else " beside its linear maps"
        return f"{form.name} {form.solver} with {kind} attention, {way}"


def plan(form: Form, inputs: Inputs, system: System) -> Path:
    x, segments, remembered = inputs.x, system.segments, inputs.summaries is not None
    depth = x.shape[1] if inputs.q is None else inputs.q.shape[1] // form.heads
    block_limit, sweeps = block_nodes(depth), _sweeps(form, system, x)
    if form.solver == "inverse" and not segments.is_split:
        # One large graph makes the sweeps run over the whole batch, so allow larger blocks if
        # that leaves none.
        is_mostly_small = segments.block_entries <= block_limit * segments.num_nodes
        fits = segments.largest <= min(4 * max(depth, 32), MOST_BLOCK_NODES)
        if fits and (sweeps is None or is_mostly_small):
            block_limit = segments.largest
    graphs = Graphs.of(segments, x.shape[0], block_limit)
    if remembered or not form.attends:  # then only the edges tell the graphs apart
        graphs = Graphs.whole(len(x))._replace(split_nodes=graphs.split_nodes)
    implicit = inputs.q is None and graphs.large == graphs.count and depth >= _MIN_IMPLICIT_CHANNELS
    has_kernels, fused = _native.has_kernels(x.device), inputs.out_weight is not None
    sweeps = sweeps if graphs.large else ()
    return Path(form, has_kernels, graphs, implicit, sweeps, remembered, fused)


def _sweeps(form: Form, system: System, x: Tensor) -> Program | None:
    if form.solver != "inverse":
        return ()
    return inverse_sweeps(system.adjacency, x.dtype, system.diagonal, system.beta, system.gamma)


@contextmanager
def watch_paths() -> Iterator[set[str]]:
    """Collects the name of every path that a call of the layer takes in this context."""
    names: set[str] = set()
    _watchers.append(names)
    try:
        yield names
    finally:
        _watchers[:] = [other for other in _watchers if other is not names]


def record_path(path: Path) -> None:
    for names in _watchers:
        names.add(path.name)
