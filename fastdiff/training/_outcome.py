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

    `histories` has each model's epochs and the selected one, seed by seed. `keeps` says, of each
    file that holds training data, what that is.
    """

    dataset: Dataset
    ensemble: Ensemble
    device: torch.device
    options: FitOptions
    reporter: Reporter
    histories: dict[str, list[tuple[list[Epoch], int]]]
    run: dict[str, Any]
    metrics: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)
    keeps: dict[str, str] = field(default_factory=dict)
    _outputs: dict[str, Tensor] = field(default_factory=dict)

    def outputs(self, split: str) -> Tensor:
        """What `predict` would give for the rows of `dataset.splits[split]`: [seeds, P, width]."""
        if split not in self._outputs:
            self._outputs[split] = self.ensemble.on(self.device)(self.dataset.splits[split])
        return self._outputs[split]
