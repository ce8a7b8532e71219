"""What validation says of a run's outputs: probabilities, a rare class's threshold, intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import ceil
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit, logsumexp, softmax
from torch import Tensor

from fastdiff.tables._targets import Target

RARE = 0.2  # of the training labels
_PRIOR = 0.5  # the deviation of log(slope) and of the bias, which a few rows hardly move
_UPPER_QUARTILE = 0.6745  # of the normal distribution
_MOST_ERRORS = 2000


@dataclass(frozen=True)
class Correction:
    """One target's calibration. Its probabilities are softmax(slope * logits + [0, bias]).

    Of two classes, the `rare` one is predicted from a probability of `threshold` on.
    `errors` are the sorted absolute errors of a regression, each divided by its row's difficulty.
    """

    slope: float = 1.0
    bias: float = 0.0
    rare: int | None = None
    threshold: float = 0.5
    errors: list[float] = field(default_factory=list)

    def radius(self, level: float) -> float | None:
        """The radius of the split conformal interval (Lei et al. 2018), given enough errors.

        The rows that chose the model show too small errors, the more so the fewer they are. So the
        level is raised until other rows would give at least its coverage three times in four.
        """
        count = len(self.errors)
        if max(1, ceil(round((count + 1) * level, 9))) > count:
            return None
        raised = level + _UPPER_QUARTILE * (level * (1 - level) / count) ** 0.5
        return self.errors[min(ceil((count + 1) * raised), count) - 1]


@dataclass(frozen=True)
class Calibration:
    """Outputs are [P, width], and labels [P, targets] with NaN for none."""

    targets: Sequence[Target]
    corrections: Sequence[Correction]

    @classmethod
    def identity(cls, targets: Sequence[Target]) -> Self:
        return cls(targets, [Correction()] * len(targets))

    @classmethod
    def fit(
        cls,
        targets: Sequence[Target],
        outputs: Tensor,
        y: Tensor,
        *,
        keeps_classes: bool = False,
        difficulty: np.ndarray | float = 1.0,
    ) -> Self:
        """Fits on held-out rows. With `keeps_classes`, no predicted class changes."""
        corrections = []
        for place, (target, part, _) in enumerate(cls.identity(targets).parts(outputs)):
            labels = y[:, place].double().numpy()
            known = ~np.isnan(labels)
            if target.classes:
                has_bias = target.width == 2 and not keeps_classes
                corrections.append(_scaling(part.numpy()[known], labels[known], has_bias))
                continue
            if y.size(1) > len(targets):  # a bound does not say how large the error is
                known &= y[:, len(targets) + place].isnan().numpy()
            errors = abs(part[:, 0].numpy() * target.scale + target.shift - labels)
            corrections.append(
                Correction(errors=_as_quantiles(np.sort((errors / difficulty)[known])).tolist())
            )
        return cls(targets, corrections)

    def with_thresholds(self, outputs: Tensor, y: Tensor, trained: Tensor, beta: float) -> Self:
        """For each target of two classes, of which one is rare among the `trained` labels.

        They give the best F-score, in which recall counts `beta` times as much as precision.
        """
        corrections = list(self.corrections)
        for place, (target, part, correction) in enumerate(self.parts(self.apply(outputs))):
            share, known = float(trained[:, place].nanmean()), ~y[:, place].isnan()
            if target.width == 2 and 0 < min(share, 1 - share) < RARE and known.any():
                rare = int(share < 0.5)
                probabilities, is_rare = part[known, rare].exp(), y[known, place] == rare
                threshold = _best_threshold(probabilities.numpy(), is_rare.numpy(), beta)
                corrections[place] = replace(correction, rare=rare, threshold=threshold)
        return replace(self, corrections=corrections)

    def for_link_share(self, share: float) -> Self:
        """Shifts a calibration for half links and half non-links to this share of links."""
        (correction,) = self.corrections
        return replace(
            self, corrections=[replace(correction, bias=correction.bias + _log_odds(share))]
        )

    @classmethod
    def from_json(cls, targets: Sequence[Target], content: dict[str, Any]) -> Self:
        return cls(targets, [Correction(**content["targets"][target.name]) for target in targets])

    def to_json(self) -> dict[str, Any]:
        pairs = zip(self.targets, self.corrections, strict=True)
        return {"targets": {target.name: asdict(correction) for target, correction in pairs}}

    def parts(self, outputs: Tensor) -> Iterator[tuple[Target, Tensor, Correction]]:
        parts = outputs.double().split([target.width for target in self.targets], -1)
        return zip(self.targets, parts, self.corrections, strict=True)

    def apply(self, outputs: Tensor) -> Tensor:
        """The logarithms of calibrated probabilities. A regression's outputs stay as they are."""
        parts = [
            (
                correction.slope * part + correction.bias * torch.arange(target.width).double()
            ).log_softmax(-1)
            if target.classes
            else part
            for target, part, correction in self.parts(outputs)
        ]
        return torch.cat(parts, -1)

    def decision_scores(self, outputs: Tensor) -> Tensor:
        """As `apply`, but shifted so that a target's largest output is its predicted class."""
        outputs = self.apply(outputs)
        for _, part, correction in self.parts(outputs):
            if correction.rare is not None:
                part[..., correction.rare] -= _log_odds(correction.threshold)
        return outputs

    def predicted_classes(self, outputs: Tensor) -> Tensor:
        """[P, targets], with 0 for a regression."""
        parts = self.parts(self.decision_scores(outputs))
        return torch.stack([part.argmax(1) for _, part, _ in parts], 1)

    def values(self, outputs: Tensor) -> Tensor:
        """Calibrated probabilities, and values in their own units."""
        parts = [
            part.exp() if target.classes else part * target.scale + target.shift
            for target, part, _ in self.parts(self.apply(outputs))
        ]
        return torch.cat(parts, -1)

    def radii(self, level: float) -> dict[str, float]:
        """Half the width of each regression's interval, for a row of difficulty 1."""
        radii = {}
        for target, correction in zip(self.targets, self.corrections, strict=True):
            if (radius := correction.radius(level)) is not None:
                radii[target.name] = radius
            elif not target.classes:
                needed, kept = ceil(round(level / (1 - level), 9)), len(correction.errors)
                raise ValueError(
                    f"an interval of {level:g} needs {needed:,} validation labels, but the run "
                    f"kept {kept:,} of {target.name}; choose a lower --interval"
                )
        if not radii:
            raise ValueError("--interval is for regression; this run's classes have probabilities")
        return radii


def _scaling(logits: np.ndarray, labels: np.ndarray, has_bias: bool) -> Correction:
    """Temperature scaling (Guo et al. 2017), or with a bias Platt's, at the posterior's mode."""
    from scipy.optimize import minimize  # slow to import, and `predict` needs none

    if not len(labels):
        return Correction()
    rows, labels = np.arange(len(labels)), labels.astype(int)
    bias_mask = np.arange(logits.shape[1]) * has_bias
    # Centred on the base rate's log odds, so that a smaller slope shrinks towards those.
    base_rate = _log_odds(expit(logits[:, 1] - logits[:, 0]).mean()) if has_bias else 0.0
    centred = logits - base_rate * bias_mask

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope = np.exp(parameters[0])
        scaled = slope * centred + (base_rate + parameters[1]) * bias_mask
        residuals = softmax(scaled, 1)
        residuals[rows, labels] -= 1
        value = (logsumexp(scaled, 1) - scaled[rows, labels]).sum()
        gradient = np.array([slope * (residuals * centred).sum(), (residuals @ bias_mask).sum()])
        pull = parameters / _PRIOR**2
        return value + parameters @ pull / 2, gradient + pull

    log_slope, shift = minimize(loss, np.zeros(2), jac=True, bounds=[(-8, 8), (-30, 30)]).x
    slope = float(np.exp(log_slope))
    return Correction(slope, float((1 - slope) * base_rate + shift))


def _best_threshold(probabilities: np.ndarray, is_rare: np.ndarray, beta: float) -> float:
    """The threshold with the best F-score, but at most a half.

    A handful of rare rows would put it wherever they happen to lie. So each row counts as the mean
    of its label and its calibrated probability.
    """
    levels, level_of_row = np.unique(-probabilities, return_inverse=True)
    hits = np.bincount(level_of_row, (is_rare + probabilities) / 2).cumsum()
    best = (hits / (np.bincount(level_of_row).cumsum() + beta**2 * hits[-1])).argmax()
    return float(np.clip(-np.append(levels, 0)[best : best + 2].mean(), 1e-6, 0.5))


def _as_quantiles(errors: np.ndarray) -> np.ndarray:
    if len(errors) <= _MOST_ERRORS:
        return errors
    return np.quantile(errors, np.arange(1, _MOST_ERRORS + 1) / (_MOST_ERRORS + 1))


def _log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-12), 1 - 1e-12)
    return float(np.log(probability / (1 - probability)))
