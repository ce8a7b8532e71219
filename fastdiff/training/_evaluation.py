"""A run's predictions beside the true labels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastdiff.distributed import ALONE
from fastdiff.tables import Calibration, Correction, Target
from fastdiff.training._metrics import positive_class
from fastdiff.training._objectives import columns_objective, over_targets


@dataclass(frozen=True)
class Column:
    """The rows of one target that have an exact label.

    `values` [rows, width] are probabilities or the value, and `predictions` are classes.
    """

    target: Target
    correction: Correction
    labels: np.ndarray
    values: np.ndarray
    predictions: np.ndarray
    difficulty: np.ndarray

    @property
    def positive(self) -> int:
        """Which of two classes precision and recall are about."""
        return positive_class(self.target.classes or (), torch.from_numpy(self.labels))

    def counts(self, label: int) -> tuple[int, int, int]:
        """The numbers of true positives, predicted positives and positives of a class."""
        predictions, is_member = self.predictions == label, self.labels == label
        return (
            int((predictions & is_member).sum()),
            int(predictions.sum()),
            int(is_member.sum()),
        )

    def coverage(self, radius: float) -> float:
        return float((abs(self.values[:, 0] - self.labels) <= radius * self.difficulty).mean())


@dataclass(frozen=True)
class Evaluation:
    """Pooled outputs [P, width], before calibration, and their labels as a split has them.

    A row's `difficulty`, [P] or [targets, P], multiplies the radius of its interval.
    """

    calibration: Calibration
    outputs: Tensor
    y: Tensor
    difficulty: np.ndarray | float = 1.0

    def scores(self) -> dict[str, float]:
        """Those that training reports, of the classes and probabilities that `predict` writes."""
        objective = columns_objective(self.calibration.targets)
        return objective.scores(self.calibration.decision_scores(self.outputs), self.y, ALONE)

    def further_scores(self, with_intervals: Collection[str]) -> dict[str, float]:
        """The precision and recall of two classes, and the coverage of intervals of radius 1."""
        found: dict[str, dict[str, float]] = {}  # metric -> target -> score
        for column in self.columns():
            name = column.target.name
            if column.target.width == len(np.unique(column.labels)) == 2:
                hits, marked, present = column.counts(column.positive)
                found.setdefault("precision", {})[name] = hits / max(marked, 1)
                found.setdefault("recall", {})[name] = hits / present
            elif name in with_intervals:
                found.setdefault("coverage", {})[name] = column.coverage(1)
        return over_targets(found, len(self.calibration.targets))

    def columns(self) -> Iterator[Column]:
        """A `Column` for each target that has any label."""
        calibration = self.calibration
        labels, bounds = self.y.tensor_split([len(calibration.targets)], 1)
        labels = labels.where(bounds.isnan(), torch.nan) if bounds.size(1) else labels
        for y, (target, values, correction), classes, difficulty in zip(
            labels.T,
            calibration.parts(calibration.values(self.outputs)),
            calibration.predicted_classes(self.outputs).T,
            np.broadcast_to(self.difficulty, labels.T.shape),
            strict=True,
        ):
            if (known := (~y.isnan()).numpy()).any():
                rows = (np.asarray(each)[known] for each in (y, values, classes, difficulty))
                yield Column(target, correction, *rows)
