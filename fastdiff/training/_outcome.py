"""What a finished training hands to the steps after it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fastdiff._options import FitOptions
from fastdiff.datasets import Dataset
from fastdiff.training._ensemble import Ensemble
from fastdiff.training._reporter import Reporter
from fastdiff.training._results import Epoch


@dataclass
class Outcome:
    """`run`, `metrics` and `files` become the run folder, and may still be changed.

    `compared` predicts for the rows of `metrics["baselines"]` that are models.
    `histories` has each model's epochs and the selected one, seed by seed. `keeps` says, of each
    file that holds training data, what that is.
    """

    dataset: Dataset
    ensemble: Ensemble
    compared: dict[str, Ensemble]
    device: torch.device
    options: FitOptions
    reporter: Reporter
    histories: dict[str, list[tuple[list[Epoch], int]]]
    run: dict[str, Any]
    metrics: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)
    keeps: dict[str, str] = field(default_factory=dict)
    _outputs: dict[tuple[str, str | None], Tensor] = field(default_factory=dict)

    def outputs(self, split: str, baseline: str | None = None) -> Tensor:
        """What `predict` would give for the rows of `dataset.splits[split]`: [seeds, P, width]."""
        if (split, baseline) not in self._outputs:
            ensemble = self.ensemble if baseline is None else self.compared[baseline]
            self._outputs[split, baseline] = ensemble.on(self.device)(self.dataset.splits[split])
        return self._outputs[split, baseline]
