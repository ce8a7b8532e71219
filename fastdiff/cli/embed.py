"""`fastdiff embed`."""

from typing import Any

from fastdiff._options import Inputs, ReadingOptions, RunOptions
from fastdiff.cli._flags import DeviceOption, with_flags
from fastdiff.cli.predict import DatasetArgument, RunArgument, TableOut, with_dataset


@with_flags(RunOptions, Inputs, ReadingOptions, without=["pairs"])
def embed(
    run: RunArgument,
    out: TableOut,
    dataset: DatasetArgument = None,
    device: DeviceOption = None,
    **options: Any,
) -> None:
    """Write the network's last hidden layer for each node, graph or molecule."""
    from fastdiff.training import load

    load(run).embed(out=out, device=device, **with_dataset(dataset, options))
