"""What `fastdiff bench` does: measure the chosen cases, and show and store their rows."""

from collections.abc import Sequence
from pathlib import Path

import torch

from fastdiff._printable import printable
from fastdiff.bench import floors, report, results
from fastdiff.bench.baselines.products import COMPILED
from fastdiff.bench.cases import select_baselines, select_cases
from fastdiff.bench.graphs import Source, selected_graph
from fastdiff.bench.plot import plot_speedups, require_picture_name
from fastdiff.bench.runner import disagrees, measure


def benchmark(
    case_names: Sequence[str],
    baseline_names: Sequence[str],
    source: Source,
    device: torch.device,
    *,
    seconds: float,
    memory: bool,
    threads: int | None,
    json: Path | None,
    plot: Path | None,
) -> None:
    """Bad options are refused before anything is measured, and a disagreement after everything."""
    cases = select_cases(case_names, own_graphs=not source.edges)
    baselines = select_baselines(baseline_names)
    if plot:
        require_picture_name(plot)
        if not any(name in baselines for case in cases for name in case.baselines()):
            raise ValueError("--plot shows speed-ups, and these cases would run with no baseline")
    if threads:
        torch.set_num_threads(threads)
    graph = selected_graph(source)
    if json:
        results.merge_into(json, [])

    rates = floors.copy_bandwidth(device), floors.peak_operations(device)
    machine = results.describe_machine(device, *rates)
    print(report.machine_line(machine))
    size = f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges"
    print(f"{printable(graph.label)}: {size}", flush=True)
    rows = []
    for case in cases:
        data = case.graph(source).clone().to(device)
        rows.append(measure(case, data, machine, baselines, seconds, memory))
        print(report.progress_line(rows[-1], with_graph=data.label != graph.label), flush=True)
        if json:
            results.merge_into(json, rows[-1:])

    report.print_table(rows, offers_compiling=COMPILED not in baselines)
    if plot:
        plot_speedups(rows, plot)
    if wrong := [row.case for row in rows if disagrees(row)]:
        raise ValueError(f"fastdiff and a baseline give different results in {', '.join(wrong)}")
