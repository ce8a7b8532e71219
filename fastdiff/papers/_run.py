"""Measuring the cells that a store lacks."""

import hashlib
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import fmean

from fastdiff._atomic import remove_partial
from fastdiff.papers._cells import Cell, Record, Store
from fastdiff.papers._drawings import Drawings
from fastdiff.papers._similarity import SimilarityCell, similarity_scores
from fastdiff.papers._workspace import Workspace
from fastdiff.training import (
    TRAINING_FAILURES,
    Checkpoint,
    EpochEnded,
    Event,
    Reporter,
    Result,
    describe_unless_fatal,
)


@dataclass
class Campaign:
    """Brings cells to `runs` seeds of at most `epochs` epochs, and reports to `say`."""

    store: Store
    workspace: Workspace
    runs: int
    epochs: int | None = None
    retry: bool = False
    say: Callable[[str], None] = print
    _absent: set[str] = field(default_factory=set)

    def plan(self, cells: Sequence[Cell]) -> list[Cell]:
        """Say how long the unfinished cells will take, and return those that have their data."""
        unfinished = [cell for cell in cells if self._missing(cell)]
        pending = [cell for cell in unfinished if self._has_data(cell)]
        self.say(
            f"{len(cells) - len(unfinished)} of {len(cells)} cells are done. Estimated time for "
            f"{len(pending)} more: {_duration(self._estimate(pending))}, less if seeds stop early."
        )
        return pending

    def complete(self, cells: Sequence[Cell], drawings: Drawings | None = None) -> None:
        """Measure and draw what is lacking."""
        pending = self.plan(cells)
        for number, cell in enumerate(pending, 1):
            self.say(f"[{number}/{len(pending)}] {_describe(cell)}")
            with warnings.catch_warnings(record=True) as caught:
                error = self._measure(cell, drawings)
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                self.say(f"  warning: {message}")
            if error:
                self.say(f"  failed: {error}")
        for cell in cells:
            if drawings and (epochs := drawings.lacking(cell)) and self._has_data(cell):
                self.say(f"Training {_describe(cell)} once more, to draw its predictions")
                experiment = self.workspace.prepare(cell, epochs)
                drawings.add(cell, experiment, experiment.train(0))

    def _estimate(self, cells: Sequence[Cell]) -> float:
        """Seconds if no seed stops early. Both ends of a curve are timed, as depth costs time."""
        curves = defaultdict(list)
        for cell in filter(lambda cell: cell.length(), cells):
            kind = cell.dataset, cell.model, cell.changes.get("protocol"), bool(cell.perturbation)
            curves[kind].append(cell)
        return sum(
            fmean(self._epoch_seconds(curve[end]) for end in {0, len(curve) - 1})
            * sum(cell.length(self.epochs) * self._missing(cell) for cell in curve)
            for curve in curves.values()
        )

    def _measure(self, cell: Cell, drawings: Drawings | None) -> str:
        """Trains and records the seeds that the cell lacks. Returns the cause of any failure."""
        if isinstance(cell, SimilarityCell):
            scores = similarity_scores(*cell.labelled_graph(self.workspace)).items()
            named = {name: {"similarity": round(score, 6)} for name, score in scores}
            self.store.add(Record(cell.key, seed=0, epochs=0, scores=named))
            return ""
        self.workspace.dataset(cell.settings)  # a damaged file is not the cell's failure
        experiment, length = None, cell.length(self.epochs)
        for seed in self.store.missing(cell, self.runs, self.epochs, self.retry):
            record = Record(cell.key, seed, length)
            checkpoint = _checkpoint(self.store, record)
            try:
                experiment = experiment or self.workspace.prepare(cell, self.epochs)
                result = experiment.train(seed, Reporter().without_notes, checkpoint)
            except TRAINING_FAILURES as error:
                record = replace(record, error=describe_unless_fatal(error))
            else:
                if drawings:
                    drawings.add(cell, experiment, result)
                record = _with_result(record, result)
            self.store.add(record)
            checkpoint.path.unlink(missing_ok=True)
            if record.error:
                return record.error
        return ""

    def _missing(self, cell: Cell) -> int:
        runs = self.runs if cell.length() else 1
        return len(self.store.missing(cell, runs, self.epochs, self.retry))

    def _has_data(self, cell: Cell) -> bool:
        """Missing data is not recorded, so a later run fills the cell."""
        if cell.dataset not in self._absent:
            try:
                if isinstance(cell, SimilarityCell):
                    cell.labelled_graph(self.workspace)
                else:
                    self.workspace.dataset(cell.settings)
            except (OSError, ValueError) as error:
                self._absent.add(cell.dataset)
                self.say(f"{cell.dataset} is not measured: {error}")
        return cell.dataset not in self._absent

    def _epoch_seconds(self, cell: Cell) -> float:
        """The second epoch, since the first fills the caches."""
        ends: list[float] = []

        def note(event: Event) -> None:
            if isinstance(event, EpochEnded):
                ends.append(time.perf_counter())
                if event.number == 2:
                    raise StopIteration

        with suppress(StopIteration, *TRAINING_FAILURES), warnings.catch_warnings(action="ignore"):
            self.workspace.prepare(cell).train(0, note)
        return ends[1] - ends[0] if len(ends) == 2 else 0.0


def _checkpoint(store: Store, record: Record) -> Checkpoint:
    """Each seed has its own file, so that other tables can be trained in between."""
    identity = {"cell": record.cell, "seed": record.seed, "epochs": record.epochs}
    name = hashlib.sha256(" ".join(map(str, identity.values())).encode()).hexdigest()
    path = store.path.with_name(f"unfinished-{name[:16]}.safetensors")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_partial(path)
    checkpoint = Checkpoint(path, identity)
    if path.exists():
        try:
            checkpoint.load()
        except ValueError:
            warnings.warn(f"{path} was unreadable, so its seed started again", stacklevel=1)
    return checkpoint


def _with_result(record: Record, result: Result) -> Record:
    scores = {
        split: {metric: round(value, 6) for metric, value in metrics.items()}
        for split, metrics in result.scores.items()
    }
    seconds = round(result.seconds, 2)
    return replace(record, trained=len(result.history), seconds=seconds, scores=scores)


def _describe(cell: Cell) -> str:
    if isinstance(cell, SimilarityCell):
        return cell.key
    words = [f"{key}={value}" for key, value in cell.changes.items()]
    if cell.perturbation:
        words.append(f"{cell.perturbation.kind}={cell.perturbation.rate}")
    return " ".join([cell.dataset, cell.model, *words])


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
