"""What is learned of a node, a pair or a graph: a loss, and the metrics that go with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from fastdiff._options import require_known
from fastdiff.datasets import Dataset
from fastdiff.distributed import ProcessGroup
from fastdiff.tables import Target
from fastdiff.training import _metrics as metrics

LOSS = "loss"
LOWER_IS_BETTER = (LOSS, "rmse", "mae")

Metric = Callable[[Tensor, Tensor, ProcessGroup], float]


@dataclass(frozen=True)
class Objective:
    loss: Callable[[Tensor, Tensor], Tensor]  # a mean over the known targets
    metrics: dict[str, Metric]
    metric: str  # selects the epoch, unless the data set names another
    complete_loss: Callable[[Tensor, Tensor], Tensor] | None = None  # faster, if all are known
    targets: Sequence[Target] = ()  # of tables: each has its own slice of the outputs and scores

    def scores(
        self, output: Tensor, y: Tensor, group: ProcessGroup, only: str | None = None
    ) -> dict[str, float]:
        """A caller that needs `only` one metric is spared the work of the others."""
        found: dict[str, dict[str, float]] = {}
        for target, *columns in _columns(self.targets, output, y):
            if group.count((known := ~columns[1].isnan()).sum()):
                part, labels, sides = (column[known] for column in columns)
                for name, value in _column_scores(target, part, labels, sides, group, only):
                    found.setdefault(name, {})[target.name] = value
        asked = [name for name in self.metrics if only in (None, name)]
        scores = {name: self.metrics[name](output, y, group) for name in asked}
        return scores | over_targets(found, len(self.targets))


def over_targets(found: Mapping[str, Mapping[str, float]], targets: int) -> dict[str, float]:
    """Each metric's mean over the targets, and with several, keys such as "rmse:logS" for each."""
    scores = {metric: fmean(by_target.values()) for metric, by_target in found.items()}
    for metric, by_target in found.items() if targets > 1 else ():
        scores |= {f"{metric}:{target}": score for target, score in by_target.items()}
    return scores


def objective_of(dataset: Dataset) -> Objective:
    if dataset.encoding:
        objective = columns_objective(dataset.encoding.targets)
    else:
        objective = named_objective(dataset.task.partition("-")[2], dataset.metric)
    if dataset.metric:
        of_targets = (_OF_CLASSES if target.classes else _OF_VALUES for target in objective.targets)
        known = dict.fromkeys([LOSS, *objective.metrics, *chain(*of_targets)])
        require_known("metric", dataset.metric, known)
    return objective


def columns_objective(targets: Sequence[Target]) -> Objective:
    """Tables select the epoch by the loss, which keeps their probabilities meaningful."""
    return Objective(partial(_columns_loss, targets), {}, LOSS, targets=targets)


def named_objective(name: str, metric: str | None = None) -> Objective:
    """No paper reports PR-AUC, so it is there only as the `metric` that selects."""
    require_known("objective", name, OBJECTIVES)
    objective = OBJECTIVES[name]
    if metric != "pr_auc" or name == "regression":
        return objective
    pr_auc = metrics.label_pr_auc if name == "multilabel" else metrics.pr_auc
    return replace(objective, metrics=objective.metrics | {metric: pr_auc})


def column_losses(targets: Sequence[Target], output: Tensor, y: Tensor) -> Tensor:
    """[P, targets]: the cross-entropy or the scaled squared error, and 0 without a label."""
    losses = [
        cross_entropy(part, labels.long(), reduction="none")
        if target.classes
        else mse_loss(
            part[:, 0], ((labels - target.shift) / target.scale).to(part), reduction="none"
        )
        for target, part, labels, _ in _columns(targets, output, y.nan_to_num())
    ]
    return torch.stack(losses, 1).where(~y[:, : len(targets)].isnan(), 0)


def _columns_loss(targets: Sequence[Target], output: Tensor, y: Tensor) -> Tensor:
    known = ~y[:, : len(targets)].isnan()
    return column_losses(targets, output, y).sum() / known.sum().clamp(min=1)


def _columns(
    targets: Sequence[Target], output: Tensor, y: Tensor
) -> Iterator[tuple[Target, Tensor, Tensor, Tensor]]:
    """Each target's outputs, labels and sides.

    `y` may have a second column per target, its sides: 1 for a lower bound, -1 for an upper one.

    An output on the right side of a bound counts as equal to it.
    """
    parts = output.split([target.width for target in targets], 1) if targets else ()
    for place, (target, part) in enumerate(zip(targets, parts, strict=True)):
        labels, sides = y[:, place], y[:, len(targets) + place :][:, :1]
        if sides.size(1) and not target.classes:
            bound = ((labels - target.shift) / target.scale).to(part)[:, None]
            part = bound.where(sides * (part - bound) > 0, part)
        yield target, part, labels, sides


def _column_scores(
    target: Target,
    output: Tensor,
    labels: Tensor,
    sides: Tensor,
    group: ProcessGroup,
    only: str | None,
) -> Iterator[tuple[str, float]]:
    if target.classes:
        if target.width == 2 and not metrics.positive_class(target.classes, labels, group):
            output, labels = output.flip(1), 1 - labels
        if metrics.has_both_classes(labels.long(), group):  # else a constant answer would score 1
            for name, metric in _OF_CLASSES.items():
                if only in (None, name):
                    yield name, metric(output, labels.long(), group)
        return
    values = output.to(labels.dtype) * target.scale + target.shift
    rmse = metrics.rmse(values, labels[:, None], group)
    yield "rmse", rmse
    yield "mae", float(metrics.mean((values[:, 0] - labels).abs(), group))
    if only in (None, "r2") and (error := _error_of_a_constant(labels, sides, group)):
        yield "r2", 1 - rmse**2 / error


def _error_of_a_constant(labels: Tensor, sides: Tensor, group: ProcessGroup) -> float:
    """The least mean squared error: the variance, unless the constant can meet bounds too."""
    labels, sides = group.concatenate(labels), group.concatenate(sides.nan_to_num().sum(1))
    if not sides.any():
        return float(labels.var(correction=0))
    from scipy.optimize import minimize_scalar  # slow to import

    y, side = labels.cpu().numpy(), sides.cpu().numpy()

    def error(constant: float) -> float:
        return float(np.where(side * (constant - y) > 0, 0, (constant - y) ** 2).mean())

    if y[side != -1].max(initial=-np.inf) <= y[side != 1].min(initial=np.inf):
        return 0  # one constant meets them all
    options = {"xatol": 1e-9 * np.ptp(y)}
    return minimize_scalar(error, bounds=(y.min(), y.max()), options=options).fun


def _one_hot_cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """ADiT's loss for two classes: each logit is a binary classifier of its own."""
    return binary_cross_entropy_with_logits(logits, torch.stack([1 - y, y], 1).to(logits.dtype))


def _over_known(loss: Callable[..., Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """The mean of `loss` over the targets that are not NaN, and zero if there is none."""

    def masked(output: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        losses = loss(output, y.where(known, 0).to(output.dtype), reduction="none")
        return losses.where(known, 0).sum() / known.sum().clamp(min=1)

    return masked


def _over_all(loss: Callable[..., Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda output, y: loss(output, y.to(output.dtype))


_CLASS_METRICS: dict[str, Metric] = {
    "accuracy": metrics.accuracy,
    "macro_f1": metrics.macro_f1,
    "roc_auc": metrics.roc_auc,
}
_OF_CLASSES = {"roc_auc": metrics.roc_auc, "pr_auc": metrics.pr_auc} | _CLASS_METRICS
_OF_VALUES = ("rmse", "mae", "r2")
_LABEL_METRICS: dict[str, Metric] = {
    "accuracy": metrics.label_accuracy,
    "macro_f1": metrics.label_macro_f1,
    "roc_auc": metrics.label_roc_auc,
}

# The first two take class indices [P]; the others a column per task [P, T], NaN where unknown.
OBJECTIVES = {
    "classification": Objective(cross_entropy, _CLASS_METRICS, "accuracy"),
    "binary": Objective(_one_hot_cross_entropy, _CLASS_METRICS, "roc_auc"),
    "multilabel": Objective(
        _over_known(binary_cross_entropy_with_logits),
        _LABEL_METRICS,
        "roc_auc",
        _over_all(binary_cross_entropy_with_logits),
    ),
    "regression": Objective(
        _over_known(mse_loss), {"rmse": metrics.rmse}, "rmse", _over_all(mse_loss)
    ),
}
