"""`fastdiff bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fastdiff._device import claim_device
from fastdiff.cli._flags import DataDirOption, DeviceOption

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
        list[Path] | None,  # as a single value, a repeat would replace it without a word
        Option(dir_okay=False, help="Time only your own graph, an edge list."),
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
    from fastdiff.bench.graphs import Source
    from fastdiff.bench.session import benchmark

    if edges and len(edges) > 1:
        raise ValueError(
            f"--edges is given {len(edges)} times, but takes one file; join them first"
        )
    target = claim_device(device)
    usual_scale = CPU_SCALE if target.type == "cpu" else 1
    source = Source.chosen(
        dataset, edges[0] if edges else None, scale, usual_scale, directed, data_dir
    )
    cases, baselines = (
        ",".join(names).split(",") for names in (case or ["main"], baseline or ["eager"])
    )
    benchmark(
        cases,
        baselines,
        source,
        target,
        seconds=seconds,
        memory=memory,
        threads=threads,
        json=json,
        plot=plot,
    )
