"""`fastdiff reproduce`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fastdiff._device import claim_device
from fastdiff.cli._flags import DataDirOption, DeviceOption

QUICK_RUNS, QUICK_EPOCHS, QUICK_POINTS = 1, 5, 3


def _names(help: str) -> typer.models.OptionInfo:
    return Option(metavar="A,B,...", help=help, show_default="the paper's")


def reproduce(
    name: Annotated[str, typer.Argument(help="A table or figure from `fastdiff list`.")],
    models: Annotated[list[str] | None, _names("The models to compare.")] = None,
    datasets: Annotated[list[str] | None, _names("Only these of its data sets.")] = None,
    protocol: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="release or paper, where the authors' code and text differ."),
    ] = None,
    runs: Annotated[int | None, Option(min=1, help="Seeds per cell.", show_default="5")] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Shorten each training.", show_default="the preset's")
    ] = None,
    points: Annotated[
        int | None, Option(min=2, help="Points on each curve.", show_default="all")
    ] = None,
    quick: Annotated[
        bool,
        Option(
            "--quick", help=f"--runs {QUICK_RUNS} --epochs {QUICK_EPOCHS} --points {QUICK_POINTS}."
        ),
    ] = False,
    preset: Annotated[
        str | None, Option(help="A preset's name or file.", show_default="the table's own")
    ] = None,
    estimate: Annotated[bool, Option("--estimate", help="Print the time needed and stop.")] = False,
    retry: Annotated[bool, Option("--retry", help="Train failed cells again.")] = False,
    train: Annotated[bool, Option(help="Train the cells that --out lacks.")] = True,
    out: Annotated[Path, Option(help="The folder of reports and cells.")] = Path("runs/results"),
    device: DeviceOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Regenerate a table or figure of the papers. The same command resumes."""
    from fastdiff import papers

    if quick:
        runs, epochs, points = runs or QUICK_RUNS, epochs or QUICK_EPOCHS, points or QUICK_POINTS
    selection = papers.Selection(_split(models), _split(datasets), _split(protocol), points, preset)
    workspace = papers.Workspace(data_dir, claim_device(device))
    switches = {"estimate": estimate, "retry": retry, "train": train}
    papers.reproduce(name, selection, workspace, out, runs=runs, epochs=epochs, **switches)


def _split(values: list[str] | None) -> list[str]:
    names = (name for value in values or [] for name in value.replace(",", " ").split())
    return list(dict.fromkeys(names))
