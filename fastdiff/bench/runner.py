"""Measures one case: set up, check equal, time, then take peak memory."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.bench.baselines.products import COMPILED
from fastdiff.bench.case import Case, Run
from fastdiff.bench.memory import peak_memory
from fastdiff.bench.results import Machine, Row, Timing
from fastdiff.bench.timing import OURS, interleave, time_once

DISAGREES = "disagrees with fastdiff"


def relative_error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest over the tensors, in the 2-norm. Infinite for a NaN or another shape."""
    worst = 0.0
    for result, other in zip(results, expected, strict=True):
        if result.shape != other.shape:
            return math.inf
        distance = (result - other).square_().sum().sqrt()
        error = distance / other.square().sum().sqrt().clamp_min(torch.finfo().tiny)
        worst = max(worst, float(error.nan_to_num(math.inf, math.inf)))
    return worst


def warm_up(case: Case, name: str, data: Data) -> tuple[Run, float, Sequence[Tensor]]:
    """The run to time, the seconds of its first call, and the result to compare."""
    comparable = case.prepare(name, data, dropout=False)() if case.has_dropout else None
    run = case.prepare(name, data)
    seconds, result = time_once(run, data.edge_index.device)
    return run, seconds, comparable or result


class Disagreement(ValueError):
    """A baseline and fastdiff give different results, so one of them is wrong."""


def require_equal(
    case: Case, name: str, result: Sequence[Tensor], expected: Sequence[Tensor]
) -> float:
    error = relative_error(result, expected)
    if error > case.tolerance:
        raise Disagreement(
            f"{DISAGREES}, by a relative error of {error:.2g} where {case.tolerance:g} is allowed"
        )
    return error


def disagrees(row: Row) -> bool:
    return any(why.startswith(DISAGREES) for why in row.failures.values())


def measure(
    case: Case,
    data: Data,
    machine: Machine,
    baselines: Collection[str],
    seconds: float,
    memory: bool = True,
) -> Row:
    """Times fastdiff and those of `baselines` that the case has, on the device of `data`."""
    names = [name for name in case.baselines() if name in baselines]
    timings, failures = _time(case, data, names, seconds)
    work = asdict(case.work(data)) if case.work else {}
    graph = data.label, data.num_nodes, data.num_edges
    row = Row(case.name, case.title, *graph, machine, timings, failures, **work)
    if memory:
        for name in [OURS, *row.baselines[:1]]:
            timings[name].peak_bytes = peak_memory(case, name, data)
    return row


def _time(
    case: Case, data: Data, baselines: list[str], seconds: float
) -> tuple[dict[str, Timing], dict[str, str]]:
    run, first_run, expected = warm_up(case, OURS, data)
    runs, first_runs, errors, failures = {OURS: run}, {OURS: first_run}, {OURS: 0.0}, {}
    for name in baselines:
        try:
            run, first_run, result = warm_up(case, name, data)
            errors[name] = require_equal(case, name, result, expected)
            runs[name], first_runs[name] = run, first_run
        except (RuntimeError, Disagreement) as error:  # the former: no memory, or no compiler
            failures[name] = str(error).strip().partition("\n")[0]
        result = ()  # frees it
    del expected
    first_runs.pop(COMPILED, None)

    def timed(run: Run) -> float:
        return time_once(run, data.edge_index.device)[0]

    timers = {name: partial(timed, run) for name, run in runs.items()}
    times = interleave(timers, first_runs, seconds)
    return {name: Timing.of(times[name], errors[name]) for name in runs}, failures
