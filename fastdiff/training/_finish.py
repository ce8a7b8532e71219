"""The steps between training and the writing of the run folder: calibration, domain and report."""

from copy import copy
from dataclasses import replace
from functools import partial
from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor

from fastdiff.datasets import Dataset
from fastdiff.distributed import current_group
from fastdiff.tables import LINK, Calibration, Domain
from fastdiff.training._curves import draw_curves
from fastdiff.training._ensemble import pooled
from fastdiff.training._html_report import report_html
from fastdiff.training._inference import UNAIDED
from fastdiff.training._judging import Judged
from fastdiff.training._outcome import Outcome
from fastdiff.training._plain_prediction import (
    as_for_targets,
    labels_of,
    plain_targets,
    training_nodes,
)
from fastdiff.training._run_folder import (
    CALIBRATION,
    CURVES,
    DOMAIN,
    MOLECULES,
    REPORT,
    versioned_json,
)

_LEVEL = 0.9  # of the interval that the summary tries on the test rows
_TARGETS_TOLD = 3


def finish(outcome: Outcome) -> None:
    """A named data set that is trained in parts may not fit here whole, so it is not calibrated."""
    dataset, files, tested = outcome.dataset, outcome.files, None
    if dataset.encoding:
        files[CURVES] = draw_curves(outcome.histories)
    if dataset.encoding and dataset.encoding.level != LINK:
        for baseline in outcome.compared:
            _rescore(outcome, baseline)
        tested = _rescore(outcome, None)
    elif dataset.encoding or not (current_group().size > 1 or _takes_parts(outcome)):
        tested = _calibrate_only(outcome)
    if tested:
        domain = Domain.fit(dataset)
        unaided = {}
        if any(member.reads_labels for member in outcome.ensemble.members):
            unaided[UNAIDED] = _unaided(outcome).to_json()
        if domain.library:
            unaided[UNAIDED] = tested.calibration.to_json()
            valid = pooled(outcome.outputs("valid"), tested.calibration.targets)
            calibration = calibrate(dataset, valid, domain.difficulty(dataset.valid))
            difficulty = domain.difficulty(dataset.tests["test"])
            tested = replace(tested, calibration=calibration, difficulty=difficulty)
        files[CALIBRATION] = versioned_json(tested.calibration.to_json() | unaided, indent=None)
        files[DOMAIN] = domain.to_bytes()
        if domain.library:
            files[MOLECULES] = domain.library.to_bytes()
            outcome.keeps[MOLECULES] = "SMILES and fingerprints"
        if dataset.encoding:
            _tell(outcome, tested)
            outcome.keeps[REPORT] = "this summary, and test labels without their ids"
    files[REPORT] = report_html(outcome, tested).encode()


def calibrate(
    dataset: Dataset, outputs: Tensor, difficulty: np.ndarray | float = 1.0
) -> Calibration:
    """For tables, from the pooled outputs of their validation rows."""
    targets, y = dataset.encoding.targets, dataset.valid.y
    calibration = Calibration.fit(targets, outputs, y, difficulty=difficulty)
    if dataset.metric == "accuracy":  # which the likelier class serves best
        return calibration
    trained = torch.cat([view.y for view in dataset.views["train"]])
    beta = 1 if dataset.metric == "macro_f1" else 2  # a rare class is usually the one not to miss
    return calibration.with_thresholds(outputs, y, trained, beta)


def _rescore(outcome: Outcome, baseline: str | None) -> Judged:
    """Makes a model's scores those of what `predict` would write. Each has its own thresholds."""
    dataset, targets = outcome.dataset, outcome.dataset.encoding.targets
    calibration = calibrate(dataset, pooled(outcome.outputs("valid", baseline), targets))
    metrics = outcome.metrics if baseline is None else outcome.metrics["baselines"][baseline]
    for name in ("valid", "test"):
        of_seeds, y = outcome.outputs(name, baseline), dataset.splits[name].y
        outputs = pooled(of_seeds, targets)
        together = Judged(calibration, outputs, y).scores()
        each = [together]
        if len(of_seeds) > 1:
            each = [Judged(calibration, own, y).scores() for own in of_seeds]
        for metric, score in together.items():
            runs = [own[metric] for own in each]
            spread = stdev(runs) if len(runs) > 1 else 0.0
            summary = {"mean": fmean(runs), "std": spread, "runs": runs, "ensemble": score}
            metrics.setdefault(name, {})[metric] = summary
    return Judged(calibration, outputs, y)


def _unaided(outcome: Outcome) -> Calibration:
    """The calibration of the blend as it predicts on any graph but the training graph."""
    dataset, data = outcome.dataset, copy(outcome.dataset.valid.data)
    del data.known_labels
    outputs = outcome.ensemble.on(outcome.device)(replace(dataset.valid, data=data))
    return calibrate(dataset, pooled(outputs, dataset.encoding.targets))


def _calibrate_only(outcome: Outcome) -> Judged:
    """The scores of links and of named data sets follow protocols of their own, and so stand."""
    dataset, encoding = outcome.dataset, outcome.dataset.encoding
    targets = encoding.targets if encoding else plain_targets(outcome.run)
    outputs_of = outcome.ensemble.on(outcome.device)

    def scored(*names: str) -> tuple[Tensor, Tensor]:
        splits_of = dataset.against_random or (lambda name: [dataset.splits[name]])
        found = [
            (outputs_of(split, training_nodes(dataset, split)), labels_of(split))
            for name in names
            for split in splits_of(name)
        ]
        outputs = as_for_targets(torch.cat([outputs for outputs, _ in found], 1), outcome.run)
        return pooled(outputs, targets), torch.cat([y for _, y in found])

    fit = Calibration.of_links if encoding else partial(Calibration.fit, keeps_classes=True)
    calibration = fit(targets, *scored("valid"))
    return Judged(calibration, *scored(*dataset.tests))


def _takes_parts(outcome: Outcome) -> bool:
    return bool(outcome.run["schedule"]["batch_nodes"])


def _tell(outcome: Outcome, tested: Judged) -> None:
    lines = []
    for column in tested.columns():
        name, own = column.target.name, column.correction
        if column.target.classes and own.rare is not None:
            hits, marked, present = column.counts(own.rare)
            rule = f"{name} is {column.target.classes[own.rare]} from a probability of"
            found = f"that marks {marked:,} test rows, and finds {hits:,} of the {present:,}"
            lines.append(("threshold", f"{rule} {own.threshold:.3g}; {found}"))
        elif (radius := own.radius(_LEVEL)) is not None:
            covered = f"covers {column.coverage(radius):.0%} of {len(column.labels):,} test rows"
            width = f"{name} ± {radius * column.difficulty.mean():.3g}"
            lines.append(("interval", f"{width} with --interval {_LEVEL} {covered}"))
    for line in lines[:_TARGETS_TOLD]:
        outcome.reporter.say(*line)
    if rest := lines[_TARGETS_TOLD:]:
        outcome.reporter.say(rest[0][0], f"{len(rest):,} more targets are in {CALIBRATION}")
