"""What a saved run says of a split: predictions, scores and embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fastdiff.datasets import Split
from fastdiff.tables import (
    LINK,
    Calibration,
    Domain,
    Report,
    TrainingMolecules,
    answer_columns,
    has_labels,
)
from fastdiff.training._embedding import Embedder
from fastdiff.training._ensemble import Ensemble, pooled
from fastdiff.training._evaluation import Evaluation
from fastdiff.training._network import OutputsOf
from fastdiff.training._run_folder import CALIBRATION, DOMAIN, MOLECULES, UNAIDED
from fastdiff.training._saved_run import SavedRun


class Inference:
    """Its methods that take a split give a row for each of its rows with finite outputs."""

    def __init__(
        self,
        saved: SavedRun,
        ensemble: Ensemble,
        device: torch.device,
        report: Report,
        interval: float | None = None,
        link_share: float | None = None,
    ) -> None:
        self._saved, self._ensemble, self._device, self._report = saved, ensemble, device, report
        encoding, self._targets = ensemble.encoding, ensemble.targets
        self._interval = interval
        self._is_calibrated = saved.has(CALIBRATION)
        if not self._is_calibrated and (interval is not None or link_share is not None):
            option = "--interval" if link_share is None else "--link-share"
            raise ValueError(f"{option} needs a calibrated run, but {self._why_uncalibrated}")
        if link_share is not None and not (encoding and encoding.level == LINK):
            raise ValueError("--link-share is for a run trained with --task link")
        # A run may be shared without its molecules.
        self._lacks_molecules = saved.has(MOLECULES) and not (saved.path / MOLECULES).exists()
        self._aided = self._unaided = Calibration.identity(self._targets)
        if self._is_calibrated:
            content = saved.json(CALIBRATION)
            with saved.reading(CALIBRATION):
                self._aided = Calibration.from_json(self._targets, content)
                self._unaided = Calibration.from_json(self._targets, content.get(UNAIDED, content))
        if link_share is not None:
            self._aided = self._unaided = self._aided.for_link_share(link_share)
        self._with_intervals = [*self._radii(None)]  # which refuses too high a level at once

    def report_limits(self) -> None:
        """Reports the limits that apply to `predictions`."""
        if not self._is_calibrated:
            lacks = "calibrated probabilities, intervals, in_domain or nearest molecules"
            self._report.say("note", f"there are no {lacks}, as {self._why_uncalibrated}")
        elif self._lacks_molecules:
            self._report.say("note", f"{MOLECULES} is gone, and with it in_domain and the nearest")

    def answers(self, split: Split) -> Tensor:
        """[P, width + targets]: the probabilities and values, and then the predicted classes."""
        calibration, outputs = self._calibration(split), self._outputs(split)
        return torch.cat([calibration.values(outputs), calibration.predicted_classes(outputs)], 1)

    def log_odds(self, split: Split) -> np.ndarray:
        return self._outputs(split).diff()[:, 0].numpy()

    def predictions(self, split: Split | None) -> pd.DataFrame:
        of_seeds = self._of_seeds(split)
        outputs = pooled(of_seeds, self._targets)
        frame = answer_columns(self._calibration(split), outputs, of_seeds, self._radii(split))
        if self._domain:
            frame = pd.concat([frame, self._domain.columns(split)], axis=1)
        return frame[of_seeds.isfinite().all(2).all(0).numpy()]

    def output_rows(self, split: Split | None) -> pd.DataFrame:
        """What `scores` needs: the calibrated outputs, and then each target's radius."""
        outputs = self._calibration(split).decision_scores(self._outputs(split))
        radii = self._radii(split)
        of_targets = (np.broadcast_to(radii.get(t.name, 0), len(outputs)) for t in self._targets)
        return _finite(torch.column_stack([outputs, *map(torch.tensor, of_targets)]))

    def embeddings(self, split: Split | None) -> pd.DataFrame:
        """The first seed's embeddings, since each seed has a space of its own."""
        found = torch.zeros(0, 0) if split is None else self._embed(split)[0]
        return _finite(found.float()).add_prefix("embedding_")

    def scores(self, labelled: Sequence[tuple[pd.DataFrame, Tensor]]) -> dict[str, float]:
        """The mean over several sets of rows, such as a data set's test splits."""
        each, count = [], len(self._targets)
        identity = Calibration.identity(self._targets)  # as the rows are calibrated already
        for frame, y in labelled:
            if not self._ensemble.encoding and y.size(1) != count:
                raise ValueError(f"y has {y.size(1)} columns, but had {count} in training")
            outputs, radii = np.split(frame.to_numpy(), [-count], axis=1)
            evaluation = Evaluation(identity, torch.tensor(outputs), y, radii.T)
            each.append(evaluation.scores() | evaluation.further_scores(self._with_intervals))
        if not (names := dict.fromkeys(name for scores in each for name in scores)):
            raise ValueError("the labels are all of one class, so there is nothing to score")
        return {name: fmean(scored[name] for scored in each if name in scored) for name in names}

    def _calibration(self, split: Split | None) -> Calibration:
        """A run that is aided by its training labels or molecules makes smaller errors."""
        if self._saved.has(MOLECULES):
            return self._unaided if self._lacks_molecules else self._aided
        return self._aided if split is not None and has_labels(split) else self._unaided

    def _radii(self, split: Split | None) -> dict[str, np.ndarray | float]:
        if self._interval is None:
            return {}
        radii = self._calibration(split).radii(self._interval)
        difficulty = self._domain.difficulty(split) if self._domain else 1.0
        return {name: radius * difficulty for name, radius in radii.items()}

    def _outputs(self, split: Split | None) -> Tensor:
        return pooled(self._of_seeds(split), self._targets)

    def _of_seeds(self, split: Split | None) -> Tensor:
        if split is None:
            width = sum(target.width for target in self._targets)
            return torch.zeros(len(self._ensemble.models), 0, width)
        return self._outputs_of(split)

    @cached_property
    def _outputs_of(self) -> OutputsOf:
        return self._ensemble.on(self._device)

    @cached_property
    def _embed(self) -> OutputsOf:
        network = self._ensemble.network
        assert network is not None
        pools = network.description["model_arguments"].get("level") == "graph"
        return replace(network, models=[Embedder(network.models[0], pools)]).raw_on(self._device)

    @cached_property
    def _domain(self) -> Domain | None:
        saved, encoding, library = self._saved, self._ensemble.encoding, None
        if not self._is_calibrated or self._lacks_molecules:
            return None
        if saved.has(MOLECULES):
            with saved.reading(MOLECULES):
                library = TrainingMolecules.from_bytes(saved.bytes(MOLECULES))
        with saved.reading(DOMAIN):
            return Domain.from_bytes(encoding, saved.bytes(DOMAIN), library)

    @property
    def _why_uncalibrated(self) -> str:
        ways = "" if self._ensemble.encoding else ", or on several processes, or with --batch-nodes"
        return f"this one was trained with fastdiff 0.1.0{ways}; train it again to get them"


def _finite(values: Tensor) -> pd.DataFrame:
    return pd.DataFrame(values.numpy())[values.isfinite().all(1).numpy()]
