"""What training a seed gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from torch import Tensor

Scores = dict[str, dict[str, float]]  # split -> metric -> value


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    train_loss: float
    valid_loss: float
    valid_score: float


Curves = Mapping[
    str, Sequence[tuple[Sequence[Epoch], int]]
]  # model -> each seed's epochs, and best


@dataclass(frozen=True)
class Result:
    """One seed: the weights (on the CPU) and scores of its first best epoch on validation."""

    seed: int
    best_epoch: int
    weights: dict[str, Tensor]
    scores: Scores
    history: list[Epoch]
    seconds: float

    @property
    def best(self) -> Epoch:
        return self.history[self.best_epoch - 1]


def over_runs(runs: Sequence[float]) -> dict[str, Any]:
    """The mean, the sample deviation (0 for one run) and the values."""
    return {"mean": fmean(runs), "std": stdev(runs) if len(runs) > 1 else 0.0, "runs": list(runs)}


def summarize(results: Sequence[Result]) -> dict[str, dict[str, dict[str, Any]]]:
    """Split -> metric -> its values `over_runs`."""
    return {
        split: {key: over_runs([each.scores[split][key] for each in results]) for key in metrics}
        for split, metrics in results[0].scores.items()
    }
