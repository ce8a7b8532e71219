"""`fastdiff evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fastdiff._options import EvaluateOptions, Inputs, ReadingOptions
from fastdiff.cli._flags import DeviceOption, with_flags
from fastdiff.cli.predict import DatasetArgument, RunArgument, with_dataset


@with_flags(EvaluateOptions, Inputs, ReadingOptions)
def evaluate(
    run: RunArgument,
    dataset: DatasetArgument = None,
    out: Annotated[Path | None, typer.Option(help="A JSON file to write the scores to.")] = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Score a run's predictions on tables that have labels, or on a data set's test split."""
    from fastdiff.training import load

    load(run).evaluate(out=out, device=device, **with_dataset(dataset, options))
