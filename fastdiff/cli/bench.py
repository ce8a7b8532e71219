"""`fastdiff bench`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fastdiff._device import claim_device
from fastdiff.cli._flags import DataDirOption, DeviceOption

TABLE = ("Name", "fastdiff", "Edges/s", "Peak MiB", "Fastest baseline", "Speed-up", "Over floor")
CPU_SCALE = 0.1  # keeps the default run to a couple of minutes on two cores


def bench(
    case: Annotated[
        list[str] | None,
        Option(
            help="Cases, or the groups main, forms, ops, pyg, widths, all.", show_default="main"
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        Option(help="Baselines, or eager, all (adds torch.compile), none.", show_default="eager"),
    ] = None,
    dataset: Annotated[
        str | None,
        Option(help="generated, grid, or a name from `fastdiff list`.", show_default="generated"),
    ] = None,
    edges: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Time only your own graph, an edge list."),
    ] = None,
    scale: Annotated[
        float | None,
        Option(help="A generated graph's size; Arxiv is 1.", show_default="0.1, or 1 on a GPU"),
    ] = None,
    directed: Annotated[bool, Option("--directed", help="Do not symmetrize the graph.")] = False,
    seconds: Annotated[float, Option(min=0, help="Time per case, past three runs.")] = 2,
    memory: Annotated[bool, Option(help="Measure peak memory.")] = True,
    threads: Annotated[int | None, Option(min=1, show_default="torch's")] = None,
    device: DeviceOption = None,
    data_dir: DataDirOption = None,
    json: Annotated[Path | None, Option(help="Add the results to this file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the speed-ups in this picture.")] = None,
) -> None:
    """Time fastdiff against the fastest plain PyTorch, PyG and torch-sparse forms."""
    import torch
    from rich.console import Console
    from rich.table import Column, Table

    from fastdiff.bench import floors, report, results
    from fastdiff.bench.cases import select_baselines, select_cases
    from fastdiff.bench.graphs import GENERATORS, Source, selected_graph
    from fastdiff.bench.plot import plot_speedups, require_picture_name
    from fastdiff.bench.runner import disagrees, measure

    if edges and dataset:
        raise ValueError("give --dataset or --edges, not both")
    dataset = dataset or "generated"
    if scale is not None and (edges or dataset not in GENERATORS):
        raise ValueError(f"--scale applies only to --dataset {' and '.join(GENERATORS)}")
    cases = select_cases(",".join(case or ["main"]).split(","), own_graphs=not edges)
    baselines = select_baselines(",".join(baseline or ["eager"]).split(","))
    target = claim_device(device)
    if scale is None:
        scale = CPU_SCALE if target.type == "cpu" else 1
    if threads:
        torch.set_num_threads(threads)
    if plot:
        require_picture_name(plot)
        if not any(name in baselines for chosen in cases for name in chosen.baselines()):
            raise ValueError("--plot shows speed-ups, and these cases would run with no baseline")
    source = Source(dataset, edges, scale, directed, data_dir)
    graph = selected_graph(source)
    if json:  # a file that cannot take the results is refused before anything is measured
        results.merge_into(json, [])

    rates = floors.copy_bandwidth(target), floors.peak_operations(target)
    machine = results.describe_machine(target, *rates)
    typer.echo(report.machine_line(machine))
    typer.echo(f"{graph.label}: {graph.num_nodes:,} nodes, {graph.num_edges:,} edges")
    rows = []
    for chosen in cases:
        data = chosen.graph(source).clone().to(target)
        rows.append(measure(chosen, data, machine, baselines, seconds, memory))
        typer.echo(report.progress_line(rows[-1], with_graph=data.label != graph.label))
        if json:
            results.merge_into(json, rows[-1:])

    caption = "Peak MiB: fastdiff / the fastest baseline."
    if "torch-compile" not in baselines:
        caption += " --baseline all adds torch.compile."
    columns = [Column(name, overflow="fold") for name in TABLE]
    table = Table(*columns, box=None, caption=caption, caption_justify="left")
    for cells in report.cells(rows, TABLE):
        table.add_row(*cells)
    console = Console()
    Console(width=None if console.is_terminal else 120).print("", table)
    if plot:
        plot_speedups(rows, plot)
    if wrong := [row.case for row in rows if disagrees(row)]:
        raise ValueError(f"fastdiff and a baseline give different results in {', '.join(wrong)}")
