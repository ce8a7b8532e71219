"""`fastdiff explain`."""

from typing import Any

from fastdiff._options import ExplainOptions, Inputs, ReadingOptions
from fastdiff.cli._flags import DeviceOption, with_flags
from fastdiff.cli.predict import RunArgument, TableOut


@with_flags(ExplainOptions, Inputs, ReadingOptions, without=["data_dir"])
def explain(run: RunArgument, out: TableOut, device: DeviceOption = None, **options: Any) -> None:
    """List the features, neighbours or atoms behind each prediction, with their effects."""
    from fastdiff.training import load

    load(run).explain(out=out, device=device, **options)
