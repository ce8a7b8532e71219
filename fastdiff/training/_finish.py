"""The files that a run makes after training: its calibration, its domain and its report."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fastdiff.tables import LINK, Calibration, Domain, csv_bytes, without_labels
from fastdiff.training._curves import draw_curves
from fastdiff.training._ensemble import Ensemble, pooled
from fastdiff.training._evaluation import Evaluation
from fastdiff.training._html_report import report_html
from fastdiff.training._link_odds import fit_link_weights
from fastdiff.training._new_splits import labels_of, with_training_nodes
from fastdiff.training._outcome import Outcome
from fastdiff.training._reporter import Reporter
from fastdiff.training._run_folder import (
    CALIBRATION,
    CURVES,
    DOMAIN,
    MOLECULES,
    REPORT,
    SPLIT,
    UNAIDED,
    versioned_json,
)
from fastdiff.training._scores import calibrate

_LEVEL = 0.9  # of the interval that the summary tries on the test rows
_TARGETS_SHOWN = 3


def run_files(outcome: Outcome, metrics: dict[str, Any], reporter: Reporter) -> dict[str, bytes]:
    """A named data set that is trained in parts may not fit here whole, so it is not calibrated."""
    dataset, main = outcome.dataset, outcome.main
    files, tested = {}, None
    ensemble = _with_link_weights(outcome) if dataset.against_random else outcome.ensemble
    if dataset.encoding:
        files = ensemble.files()
        files |= {SPLIT: csv_bytes(dataset.rows), CURVES: draw_curves(outcome.curves)}
    if dataset.encoding or not (main.task.group.size > 1 or main.settings.schedule.batch_nodes):
        domain = Domain.fit(dataset)
        tested = _calibrated_test(outcome, ensemble, domain)
        calibrations = tested.calibration.to_json()
        if unaided := _unaided_calibration(outcome, domain):
            calibrations[UNAIDED] = unaided.to_json()
        files |= {CALIBRATION: versioned_json(calibrations, indent=None), DOMAIN: domain.to_bytes()}
        if domain.library:
            files[MOLECULES] = domain.library.to_bytes()
        if dataset.encoding:
            _report_calibration(tested, reporter)
    return files | {REPORT: report_html(outcome, metrics, tested, reporter.lines).encode()}


def _with_link_weights(outcome: Outcome) -> Ensemble:
    dataset, ensemble = outcome.dataset, outcome.ensemble
    assert dataset.against_random is not None
    predict, splits = ensemble.on(outcome.main.device), dataset.against_random("valid")
    weights = fit_link_weights((each, pooled(predict(each), ensemble.targets)) for each in splits)
    return replace(ensemble, encoding=replace(dataset.encoding, link_weights=weights))


def _calibrated_test(outcome: Outcome, ensemble: Ensemble, domain: Domain) -> Evaluation:
    """The test rows, under a calibration that is fitted on the validation rows."""
    dataset, targets = outcome.dataset, ensemble.targets
    if dataset.encoding and dataset.encoding.level != LINK:
        test = dataset.tests["test"]
        calibration = calibrate(dataset, outcome.outputs("valid"), domain.difficulty(dataset.valid))
        outputs = pooled(outcome.outputs("test"), targets)
        return Evaluation(calibration, outputs, test.y, domain.difficulty(test))

    splits_of = dataset.against_random or (lambda name: [dataset.splits[name]])
    predict = ensemble.on(outcome.main.device)

    def outputs_and_labels(*names: str) -> tuple[Tensor, Tensor]:
        parts = [
            (predict(with_training_nodes(split, dataset)), labels_of(split))
            for name in names
            for split in splits_of(name)
        ]
        outputs, labels = zip(*parts, strict=True)
        return pooled(torch.cat(outputs, 1), targets), torch.cat(labels)

    if dataset.against_random:  # the link weights give calibrated probabilities
        calibration = Calibration.identity(targets)
    else:  # a named data set
        calibration = Calibration.fit(targets, *outputs_and_labels("valid"), keeps_classes=True)
    return Evaluation(calibration, *outputs_and_labels(*dataset.tests))


def _unaided_calibration(outcome: Outcome, domain: Domain) -> Calibration | None:
    """For predicting without the training molecules, or on a graph without the training labels."""
    dataset = outcome.dataset
    if domain.library:
        return calibrate(dataset, outcome.outputs("valid"))
    if not any(member.reads_labels for member in outcome.ensemble.members):
        return None
    predict = outcome.ensemble.on(outcome.main.device)
    return calibrate(dataset, predict(without_labels(dataset.valid)))


def _report_calibration(tested: Evaluation, reporter: Reporter) -> None:
    lines = []
    for column in tested.columns():
        target, correction = column.target, column.correction
        if target.classes and correction.rare is not None:
            hits, marked, present = column.counts(correction.rare)
            rule = f"{target.name} is {target.classes[correction.rare]} from a probability of"
            found = f"that marks {marked:,} test rows, and finds {hits:,} of the {present:,}"
            lines.append(("threshold", f"{rule} {correction.threshold:.3g}; {found}"))
        elif (radius := correction.radius(_LEVEL)) is not None:
            covered = f"covers {column.coverage(radius):.0%} of {len(column.labels):,} test rows"
            width = f"{target.name} ± {radius * column.difficulty.mean():.3g}"
            lines.append(("interval", f"{width} with --interval {_LEVEL} {covered}"))
    for line in lines[:_TARGETS_SHOWN]:
        reporter.say(*line)
    if rest := lines[_TARGETS_SHOWN:]:
        reporter.say(rest[0][0], f"{len(rest):,} more targets are in {CALIBRATION}")
