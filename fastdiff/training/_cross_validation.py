"""A run's whole recipe, from the encoding to the threshold, repeated for each fold."""

from typing import Any

from fastdiff._options import FitOptions
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._comparison import baseline_settings, compare
from fastdiff.training._experiment import Experiment
from fastdiff.training._reporter import Event, Note, Reporter
from fastdiff.training._request import Request
from fastdiff.training._results import over_runs


def cross_validate(
    request: Request[FitOptions], attention: str, checkpoint: Checkpoint
) -> dict[str, Any]:
    """The test scores over the folds, laid out as in metrics.json."""
    asked, reporter, folds = request.options, request.reporter, []

    count = asked.folds or 0

    def progress(event: Event) -> None:
        if not isinstance(event, Note):
            reporter(event)

    for fold in range(count):
        dataset = request.fold(fold, count)
        reporter.say("fold", f"{fold + 1} of {count}: {len(dataset.tests['test'].y):,} test rows")
        own, saved = request.settings(dataset), checkpoint.of(f"fold {fold}")
        others = baseline_settings(own, dataset) if request.compares else None
        base = Experiment(own, dataset, request.device, attention=attention)
        found = compare(base, others, asked, request.blends, saved, progress, progress)
        folds.append(found.conclude(dataset, asked, Reporter(quiet=True)).metrics)
    rows = [row for row in folds[0]["baselines"] if all(row in own["baselines"] for own in folds)]
    baselines = {row: _over_folds([own["baselines"][row] for own in folds]) for row in rows}
    return {"count": count} | _over_folds(folds) | {"baselines": baselines}


def _over_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """A fold that holds only one class has no score, and is passed over."""
    scores: dict[str, list[float]] = {}
    for fold in folds:
        for metric, score in fold["test"].items():
            scores.setdefault(metric, []).append(score.get("ensemble", score["mean"]))
    return {"test": {metric: over_runs(runs) for metric, runs in scores.items()}}
