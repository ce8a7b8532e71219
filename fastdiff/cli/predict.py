"""`fastdiff predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fastdiff._options import Inputs, PredictOptions, ReadingOptions
from fastdiff.cli._flags import DeviceOption, with_flags

RunArgument = Annotated[Path, typer.Argument(help="A run folder.")]
DatasetArgument = Annotated[
    str | None,
    typer.Argument(help="For a named data set's run: a name or a prepared file, if not its own."),
]
TableOut = Annotated[Path, typer.Option(help="The CSV, TSV, Parquet or xlsx file to write.")]


@with_flags(PredictOptions, Inputs, ReadingOptions)
def predict(
    run: RunArgument,
    out: TableOut,
    dataset: DatasetArgument = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Predict for each row of new tables. Columns have the names that they had in training."""
    from fastdiff.training import load

    frame = load(run).predict(out=out, device=device, **with_dataset(dataset, options))
    if "error" in frame and len(frame) and (frame["error"] != "").all():
        raise ValueError(f"no row could be scored; the column error of {out} says why")


def with_dataset(dataset: str | None, options: dict[str, Any]) -> dict[str, Any]:
    if dataset is not None and options["nodes"]:
        raise ValueError(f"pass either the data set {dataset} or --nodes")
    return options if dataset is None else options | {"nodes": dataset}
