"""Keeping plain label propagation where a model has not clearly improved on it."""

from dataclasses import replace
from typing import Any

import torch

from fastdiff.datasets import Dataset
from fastdiff.training._objectives import column_losses
from fastdiff.training._results import Result, Scores
from fastdiff.training._task import Task

_STANDARD_ERRORS = 2.0
_INVERSE_TEMPERATURES = tuple(2 ** (step / 2) for step in range(-4, 9))


@torch.no_grad()
def fall_back_to_propagation(model: Any, task: Task, result: Result) -> Result | None:
    """The result with the network's share at 0, or None if the network earns it on validation.

    `model` has the weights of `result`, and is left with those of the result that is kept.
    """
    with task.as_predicting(model):
        output, y = task.outputs(model, "valid")
    targets, prior = task.objective.targets, task.validation.own_extras
    assert prior is not None
    # A factor on log-probabilities calibrates them and leaves the likeliest class as it is.
    factors = _INVERSE_TEMPERATURES if all(target.classes for target in targets) else (1.0,)
    factor = min(factors, key=lambda factor: float(task.mean_loss(factor * prior, y)))
    gains = column_losses(targets, factor * prior, y) - column_losses(targets, output, y)
    gains = task.group.concatenate(gains.sum(1))
    if len(gains) > 1 and gains.mean() > _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
        return None
    weights = result.weights | {"shares": torch.tensor([0.0, factor])}
    model.load_state_dict(weights)
    return replace(result, weights=weights, scores=task.evaluate(model))


def propagation_scores(dataset: Dataset, task: Task, device: torch.device) -> Scores:
    """The scores of label propagation alone, whose outputs are the splits' extras."""
    return {
        name: task.scores(split.extras.to(device), split.y.to(device), name)
        for name, split in dataset.splits.items()
        if name != "train" and split.extras is not None
    }
