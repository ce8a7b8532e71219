"""`fastdiff train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fastdiff.cli._options import DataDirOption, DeviceOption, resolve_device


def train(
    dataset: Annotated[str, typer.Argument(help="A data set from `fastdiff list`.")],
    model: Annotated[
        str | None, Option(help="A model from `fastdiff list`.", show_default="the data set's own")
    ] = None,
    preset: Annotated[
        str, Option(help="default, paper, or a file such as `fastdiff tune` writes.")
    ] = "default",
    runs: Annotated[int, Option(min=1, help="Number of seeds to train.")] = 1,
    epochs: Annotated[
        int | None, Option(min=1, help="Most epochs per seed.", show_default="the preset's")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The first seed.")] = 0,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting of the preset. Repeatable."),
    ] = None,
    random_features: Annotated[
        int | None, Option(min=1, help="Train Arxiv on this many random stand-in features.")
    ] = None,
    device: DeviceOption = None,
    data_dir: DataDirOption = None,
    out: Annotated[
        Path | None, Option(help="The run folder to write.", show_default="runs/DATASET-MODEL")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
) -> None:
    """Train a model on a named data set, print its scores and save the run."""
    import torch

    from fastdiff.experiments import Experiment, load_preset, parse_assignments
    from fastdiff.experiments._display import print_scores, print_setup, train_with_progress
    from fastdiff.training import RunFolder

    if overwrite and out is None:
        raise ValueError("--overwrite needs --out, to say which run to replace")
    changes = parse_assignments(assignments or [])
    flags = {"epochs": epochs, "random_features": random_features}
    changes |= {key: value for key, value in flags.items() if value is not None}
    settings = load_preset(dataset, model, changes, preset)
    target = resolve_device(device)

    if out is None:
        folder = RunFolder.numbered(Path("runs", f"{settings.dataset}-{settings.model}"))
    else:
        folder = RunFolder(out, overwrite=overwrite)
    with folder:
        experiment = Experiment(settings, settings.load_dataset(data_dir), target)
        print_setup(experiment)
        try:
            results = train_with_progress(experiment, range(seed, seed + runs))
        except (torch.linalg.LinAlgError, torch.OutOfMemoryError, FloatingPointError) as error:
            raise ValueError(str(error)) from error
        try:
            print_scores(experiment, results)
        finally:  # a closed pipe must not cost the run
            experiment.save(folder, results)
    typer.echo(f"Saved to {folder.path}")
