"""The scores in metrics.json. On tables, they are those of what `predict` would write."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastdiff.datasets import Dataset
from fastdiff.distributed import ALONE
from fastdiff.tables import LINK, Calibration
from fastdiff.training._ensemble import pooled
from fastdiff.training._objectives import LOSS
from fastdiff.training._outcome import Outcome
from fastdiff.training._results import over_runs, summarize
from fastdiff.training._task import Task


def score_run(outcome: Outcome) -> dict[str, Any]:
    """Split -> metric -> its values `over_runs`, and the same for each of any `baselines`."""
    dataset, ensemble = outcome.dataset, outcome.ensemble
    metrics: dict[str, Any] = summarize(outcome.results[outcome.main.title])
    baselines: dict[str, Any] = {name: {} for name in outcome.baselines} | outcome.baseline_scores
    if dataset.encoding:
        metrics |= _held_out_scores(outcome, None)
        for name in outcome.baselines:
            baselines[name] = baselines[name] | _held_out_scores(outcome, name)
    if dataset.encoding or baselines:
        metrics["baselines"] = baselines
    if ensemble.members:
        views = dataset.views["train"]
        outputs = torch.cat([*map(ensemble.on(outcome.main.device), views)], 1)
        y = torch.cat([view.y for view in views])
        metrics["train"] = _over_seeds(outcome.main.task, outputs, y)
        metrics["blend"] = {each.name: each.weight for each in ensemble.members if each.weight}
    return metrics


def by_model(name: str, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The test scores of the run, under `name`, and those of its baselines."""
    models = {name: metrics, **metrics.get("baselines", {})}
    return {model: scores["test"] for model, scores in models.items()}


def overall_metrics(keys: Iterable[str]) -> list[str]:
    """Without the loss, and without those of single targets, such as "rmse:logS"."""
    return [key for key in keys if ":" not in key and key != LOSS]


def calibrate(
    dataset: Dataset, outputs: Tensor, difficulty: np.ndarray | float = 1.0
) -> Calibration:
    """For tables, from the outputs [seeds, P, width] on their validation rows."""
    targets, y = dataset.encoding.targets, dataset.valid.y
    outputs = pooled(outputs, targets)
    calibration = Calibration.fit(targets, outputs, y, difficulty=difficulty)
    if dataset.metric == "accuracy":  # predicting the likelier class is best for it
        return calibration
    trained = torch.cat([view.y for view in dataset.views["train"]])
    beta = 1 if dataset.metric == "macro_f1" else 2  # a rare class is usually the one not to miss
    return calibration.with_thresholds(outputs, y, trained, beta)


def _held_out_scores(outcome: Outcome, baseline: str | None) -> dict[str, Any]:
    """Each model has its own calibration. That of links is for other pairs than those scored."""
    dataset, task, calibration = outcome.dataset, outcome.main.task, None
    if dataset.encoding.level != LINK:
        calibration = calibrate(dataset, outcome.outputs("valid", baseline))
    return {
        name: _over_seeds(
            task, outcome.outputs(name, baseline), dataset.splits[name].y, calibration
        )
        for name in ("valid", "test")
    }


def _over_seeds(
    task: Task, outputs: Tensor, y: Tensor, calibration: Calibration | None = None
) -> dict[str, Any]:
    """Each metric of each seed, and under "ensemble" that of the seeds together."""
    objective = task.objective

    def scores(of_seeds: Tensor) -> dict[str, float]:
        output = pooled(of_seeds, objective.targets)
        loss = {LOSS: float(objective.loss(output, y))} if task.metric == LOSS else {}
        output = calibration.decision_scores(output) if calibration else output
        return objective.scores(output, y, ALONE) | loss

    each = [scores(output) for output in outputs.split(1)]
    together = scores(outputs) if len(each) > 1 else each[0]
    return {
        metric: over_runs([seed[metric] for seed in each]) | {"ensemble": score}
        for metric, score in together.items()
    }
