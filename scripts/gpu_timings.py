"""The timings of `make gpu-check` that `fastdiff bench` does not take, on the benchmark's cases.

python -m scripts.gpu_timings profile OUT.json     the time in each kernel
python -m scripts.gpu_timings captured OUT.json    both sides replayed from CUDA graphs
python -m scripts.gpu_timings threads OUT.json     the CPU kernels on 1 to 16 threads
"""

import argparse
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.profiler import profile
from torch_geometric.data import Data

from fastdiff.bench.baselines.products import COMPILED
from fastdiff.bench.case import Case, Run
from fastdiff.bench.cases import CASES
from fastdiff.bench.graphs import Source
from fastdiff.bench.runner import require_equal
from fastdiff.bench.timing import MAX_RUNS, MIN_RUNS, OURS, time_once

Row = dict[str, Any]
Setting = Callable[[], AbstractContextManager[Any]]

SECONDS = 1.0  # for each case, past three runs of everything
NEVER_WAITING = ["spmm-40", "spmm-128", "dmp", "dmp-g3", "series", "series-order-4"]
PROFILED = [*NEVER_WAITING, "inverse", "bace-epoch"]
SCALED = ["spmm-128", "dmp", "series", "training-step"]


def medians(case: Case, data: Data, runs: dict[str, tuple[Run, Setting]]) -> dict[str, float]:
    """Times the runs in turns, each in its setting, once all have agreed with the first."""

    def once(name: str) -> tuple[float, Any]:
        run, setting = runs[name]
        with setting():
            return time_once(run, data.edge_index.device)

    first, *others = runs
    expected = once(first)[1]
    for name in others:
        found = once(name)[1]
        if runs[name][0] is not runs[first][0]:  # a training step does not repeat itself
            require_equal(case, name, found, expected)
    rounds = [{name: once(name)[0] for name in runs} for _ in range(MIN_RUNS)]
    for _ in range(len(rounds), min(MAX_RUNS, int(SECONDS / sum(rounds[-1].values())))):
        rounds.append({name: once(name)[0] for name in runs})
    return {name: median(times[name] for times in rounds) for name in runs}


def kernel_name(signature: str) -> str:
    name = re.sub(r"^void |fastdiff::(cuda::)?|\(anonymous namespace\)::", "", signature)
    return re.sub(r"(?<=[\w>])\(.*", "", name)[:100]


def kernel_seconds(run: Run, device: torch.device) -> dict[str, float]:
    if device.type == "cuda":
        run()  # the first call also prepares
    with profile() as profiler:
        time_once(run, device)
    seconds: Counter[str] = Counter()
    for event in profiler.events():
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation:
            seconds[kernel_name(event.name)] += event.time_range.elapsed_us() / 1e6
    return dict(seconds.most_common())


def profiled(case: Case, data: Data) -> Row:
    run = case.prepare(OURS, data)
    kernels = kernel_seconds(run, data.edge_index.device)
    return {"seconds": medians(case, data, {OURS: (run, nullcontext)}), "kernels": kernels}


def replayed(run: Run) -> Run:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run(), run()
    with torch.cuda.graph(graph, stream=side):
        results = run()

    def replay(inputs: Run = run) -> Any:  # the graph reads what `run` holds
        graph.replay()
        return results

    return replay


def captured(case: Case, data: Data) -> Row:
    """A rehearsal has nothing to capture, and times the plain calls."""
    on_gpu = data.edge_index.is_cuda
    wanted = {"torch", "torch-addmm", COMPILED} if on_gpu else {"torch", "torch-addmm"}
    runs = {}
    for name in [OURS, *(name for name in case.baselines() if name in wanted)]:
        run = case.prepare(name, data)
        runs[name] = replayed(run) if on_gpu else run, nullcontext
    return {"seconds": medians(case, data, runs)}


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    torch.set_num_threads(count)
    yield


def threads(case: Case, data: Data) -> Row:
    run, counts = case.prepare(OURS, data), [1, 2, 4, 8, 16]
    cores = len(os.sched_getaffinity(0))
    runs = {str(count): (run, partial(on_threads, count)) for count in counts if count <= cores}
    return {"seconds": medians(case, data, runs)}


TIMINGS = {
    "profile": (profiled, PROFILED),
    "captured": (captured, NEVER_WAITING),
    "threads": (threads, SCALED),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("timing", choices=TIMINGS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="on a tiny graph, without a GPU")
    options = parser.parse_args()
    measure, names = TIMINGS[options.timing]
    device = "cpu" if options.rehearse or measure is threads else "cuda"
    source = Source(scale=0.001) if options.rehearse else Source("arxiv")
    rows, status = [], 0
    for case in map(CASES.__getitem__, names):
        data = case.graph(source).clone().to(device)
        try:
            row = {"title": case.title, "graph": data.label, **measure(case, data)}
        except (RuntimeError, ValueError) as error:  # the later cases may still run
            print(f"{case.title}: {error}")
            status = 1
            continue
        print(case.title, *(f"{name} {1e3 * s:.3g} ms;" for name, s in row["seconds"].items()))
        rows.append(row)
        options.out.write_text(json.dumps(rows))
    return status


if __name__ == "__main__":
    raise SystemExit(main())
