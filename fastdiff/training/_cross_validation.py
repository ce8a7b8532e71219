"""A run's whole recipe, from the encoding to the threshold, repeated for each fold."""

from typing import Any

from fastdiff._options import FitOptions
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._experiment import Experiment
from fastdiff.training._outcome import baseline_settings, train_models
from fastdiff.training._request import Request
from fastdiff.training._results import over_runs
from fastdiff.training._scores import score_run


def cross_validate(
    request: Request[FitOptions], count: int, attention: str, checkpoint: Checkpoint
) -> dict[str, Any]:
    """The test scores over `count` folds, laid out as in metrics.json."""
    reporter, progress, folds = request.reporter, request.reporter.without_notes, []
    for fold in range(count):
        dataset = request.fold(fold, count)
        reporter.say("fold", f"{fold + 1} of {count}: {len(dataset.tests['test'].y):,} test rows")
        settings, saved = request.settings(dataset), checkpoint.of(f"fold {fold}")
        baselines = baseline_settings(settings, dataset) if request.compares else []
        base = Experiment(settings, dataset, request.device, attention=attention)
        outcome = train_models(
            base, baselines, request.options, request.blends, saved, progress, progress
        )
        folds.append(score_run(outcome))
    common = [name for name in folds[0]["baselines"] if all(name in f["baselines"] for f in folds)]
    compared = {name: _over_folds([fold["baselines"][name] for fold in folds]) for name in common}
    return {"count": count} | _over_folds(folds) | {"baselines": compared}


def _over_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """A fold that holds only one class has no score, and is passed over."""
    scores: dict[str, list[float]] = {}
    for fold in folds:
        for metric, score in fold["test"].items():
            scores.setdefault(metric, []).append(score.get("ensemble", score["mean"]))
    return {"test": {metric: over_runs(runs) for metric, runs in scores.items()}}
