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
from fastdiff.ops._solvers.system import System
from fastdiff.ops.reference.adit import Form, Inputs

# Among few channels some query always comes close to zero, where forming it keeps more digits.
_MIN_IMPLICIT_CHANNELS = 16

_watchers: list[set[str]] = []


class Path(NamedTuple):
    form: Form
    backend: str
    graphs: Graphs
    implicit: bool  # whether queries and keys stay unformed
    sweeps: Program | None  # of the Inverse; None where only a rescue solver serves
    remembered: bool
    fused: bool  # whether the linear maps are inside

    @property
    def is_native(self) -> bool:
        return self.backend != _native.REFERENCE and self.sweeps is not None

    @property
    def name(self) -> str:
        form, graphs = self.form, self.graphs
        kinds = ["low-rank"] * bool(graphs.large) + ["dense-block"] * (graphs.large < graphs.count)
        kind = "remembered" if self.remembered else " and ".join(kinds) if form.attends else "no"
        if self.backend == _native.REFERENCE:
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
    most, sweeps = block_nodes(depth), _sweeps(form, system, x)
    if form.solver == "inverse" and not segments.is_split:
        # Sweeps run over all rows, so they should not start for a few graphs of middling size.
        is_mostly_small = sweeps is None or segments.block_entries <= most * segments.num_nodes
        if is_mostly_small and segments.largest <= min(4 * max(depth, 32), MOST_BLOCK_NODES):
            most = segments.largest
    graphs = Graphs.of(segments, len(x), most)
    if remembered or not form.attends:  # then only the edges tell the graphs apart
        graphs = Graphs.whole(len(x))._replace(split_nodes=graphs.split_nodes)
    implicit = inputs.q is None and graphs.large == graphs.count and depth >= _MIN_IMPLICIT_CHANNELS
    backend = _native.backend_name(x.device) if _native.has_kernels(x.device) else _native.REFERENCE
    fused = inputs.out_weight is not None
    return Path(form, backend, graphs, implicit, sweeps if graphs.large else (), remembered, fused)


def _sweeps(form: Form, system: System, x: Tensor) -> Program | None:
    if form.solver != "inverse":
        return ()
    return inverse_sweeps(system.adjacency, x.dtype, system.diagonal, system.beta, system.gamma)


@contextmanager
def watch_paths() -> Iterator[set[str]]:
    """Collects the name of every path that a call of the layer takes meanwhile."""
    names: set[str] = set()
    _watchers.append(names)
    try:
        yield names
    finally:
        _watchers[:] = [other for other in _watchers if other is not names]


def announce(path: Path) -> None:
    for names in _watchers:
        names.add(path.name)
