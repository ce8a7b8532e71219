"""Progress bars and score tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box, get_console
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from fastdiff.experiments._experiment import Experiment
from fastdiff.training import Epoch, Result, summarize

STAND_IN_NOTICE = "Stand-in features: they are random, so these scores do not measure accuracy."


def print_setup(experiment: Experiment) -> None:
    settings = experiment.settings
    values = settings.arguments | vars(settings.schedule) | settings.options
    print(
        f"{settings.model} on {settings.dataset}, "
        f"device {experiment.device}, back end {experiment.backend}"
    )
    print(" ".join(f"{key}={value}" for key, value in values.items()), flush=True)


def train_with_progress(experiment: Experiment, seeds: Iterable[int]) -> list[Result]:
    return [_train_with_bar(experiment, seed) for seed in seeds]


def print_scores(experiment: Experiment, results: Sequence[Result]) -> None:
    summary = summarize(results)
    rows = {split: list(metrics.values()) for split, metrics in summary.items()}
    print_table(["split", *summary["test"]], rows)
    if experiment.dataset.stand_in_features:
        print(STAND_IN_NOTICE)


def print_table(header: Sequence[str], rows: dict[str, list[dict[str, Any]]]) -> None:
    """One row per key. A cell is a score as `summarize` gives it."""
    columns = [Column(title, justify="right") for title in header[1:]]
    table = Table(header[0], *columns, box=box.SIMPLE_HEAD)
    for name, scores in rows.items():
        table.add_row(name, *map(_format_score, scores))
    get_console().print(table)


def _format_score(score: dict[str, Any]) -> str:
    spread = f" ± {score['std']:.4f}" if len(score["runs"]) > 1 else ""
    return f"{score['mean']:.4f}{spread}"


def _train_with_bar(experiment: Experiment, seed: int) -> Result:
    settings, metric = experiment.settings, experiment.task.metric
    with Progress(
        f"{settings.model:<12} seed {seed}",
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.description}",
        console=Console(stderr=True),
        refresh_per_second=4,
    ) as progress:
        bar = progress.add_task("", total=settings.schedule.epochs)

        def show(epoch: Epoch) -> None:
            status = f"valid {metric} {epoch.valid_score:.4f}"
            progress.update(bar, completed=epoch.number, description=status)

        result = experiment.train(seed, show)
        best = result.scores["valid"][metric]
        progress.update(
            bar, total=len(result.history), description=f"best valid {metric} {best:.4f}"
        )
    return result
