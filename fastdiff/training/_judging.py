"""A run's answers beside the true labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from fastdiff.distributed import ALONE
from fastdiff.tables import Calibration, Correction, Target
from fastdiff.training._metrics import sought_class
from fastdiff.training._objectives import columns_objective


@dataclass(frozen=True)
class Column:
    """The rows of one target that have an exact label.

    `values` [rows, width] are probabilities or the value, and `said` the predicted classes.
    """

    target: Target
    correction: Correction
    labels: np.ndarray
    values: np.ndarray
    said: np.ndarray
    difficulty: np.ndarray

    @property
    def sought(self) -> int:
        """Which of two classes precision and recall are about."""
        return sought_class(self.target.classes or (), torch.from_numpy(self.labels))

    def counts(self, label: int) -> tuple[int, int, int]:
        """How many rows are rightly said to be of a class, are said to be, and are."""
        said, is_so = self.said == label, self.labels == label
        return int((said & is_so).sum()), int(said.sum()), int(is_so.sum())

    def coverage(self, radius: float) -> float:
        return float((abs(self.values[:, 0] - self.labels) <= radius * self.difficulty).mean())


@dataclass(frozen=True)
class Judged:
    """Pooled outputs [P, width], before calibration, and their labels as a split has them."""

    calibration: Calibration
    outputs: Tensor
    y: Tensor
    difficulty: np.ndarray | float = 1.0

    def scores(self) -> dict[str, float]:
        """Those that training reports, of the classes and probabilities that `predict` writes."""
        objective = columns_objective(self.calibration.targets)
        return objective.scores(self.calibration.decisive(self.outputs), self.y, ALONE)

    def further_scores(self, radii: Mapping[str, float]) -> dict[str, float]:
        """The precision and recall of two classes, and the coverage of intervals."""
        found: dict[str, dict[str, float]] = {}
        for column in self.columns():
            name, own = column.target.name, {}
            if column.target.width == len(np.unique(column.labels)) == 2:
                hits, marked, present = column.counts(column.sought)
                own = {"precision": hits / max(marked, 1), "recall": hits / present}
            elif name in radii:
                own = {"coverage": column.coverage(radii[name])}
            for metric, value in own.items():
                found.setdefault(metric, {})[f"{metric}:{name}"] = value
        scores = {metric: fmean(own.values()) for metric, own in found.items()}
        for own in found.values() if len(self.calibration.targets) > 1 else ():
            scores |= own
        return scores

    def columns(self) -> Iterator[Column]:
        """A `Column` for each target that has any label."""
        calibration = self.calibration
        labels, bounds = self.y.tensor_split([len(calibration.targets)], 1)
        labels = labels.where(bounds.isnan(), torch.nan) if bounds.size(1) else labels
        outputs = calibration.values(self.outputs), calibration.decisive(self.outputs)
        for own, (target, values, correction), (_, decisive, _) in zip(
            labels.T, *map(calibration.parts, outputs), strict=True
        ):
            if (known := ~own.isnan()).any():
                exact, values, said = (t[known].numpy() for t in (own, values, decisive.argmax(1)))
                difficulty = np.broadcast_to(self.difficulty, len(known))[known.numpy()]
                yield Column(target, correction, exact, values, said, difficulty)
