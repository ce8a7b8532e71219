"""An entry's score, read from a store."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean, stdev

from fastdiff.papers._cells import Record, Store, first_error
from fastdiff.papers._layout import Entry, Panel


@dataclass(frozen=True)
class Metric:
    label: str
    scale: int = 100
    digits: int = 2
    higher_is_better: bool = True

    def format(self, value: float) -> str:
        return f"{value * self.scale:.{self.digits}f}"


METRICS = {
    "accuracy": Metric("accuracy, %", digits=1),
    "macro_f1": Metric("F1, %", digits=1),
    "roc_auc": Metric("ROC-AUC, %"),
    "rmse": Metric("RMSE", 1, 3, higher_is_better=False),
    "similarity": Metric("similarity", 1, 4),
}


@dataclass(frozen=True)
class Score:
    """Without `values`, the entry has failed or is not measured."""

    values: tuple[float, ...] = ()
    epochs: int = 0  # allowed
    trained: float = 0  # on average
    error: str = ""

    @property
    def status(self) -> str:
        return "measured" if self.values else "failed" if self.error else "not measured"

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def std(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 else None


def at_common_length(panel: Panel, store: Store) -> Panel:
    """Curves and pooled cells at one length: a point that trained longer would look like a peak.

    That is the length which the most cells have, and of several such the greatest.
    """

    def commonest(entries: Iterable[Entry]) -> int | None:
        counts = Counter(
            n for entry in entries for cell in entry.cells for n in store.lengths(cell)
        )
        return max(counts, key=lambda epochs: (counts[epochs], epochs), default=None)

    of_row = {row: commonest(e for e in panel.entries if e.row == row) for row in panel.rows}
    entries = [
        replace(entry, epochs=of_row[entry.row] if panel.axis else commonest([entry]))
        for entry in panel.entries
    ]
    return replace(panel, entries=entries)


def score_of(entry: Entry, store: Store) -> Score:
    of_cells = [store.records(cell, entry.epochs) for cell in entry.cells]
    if error := first_error(chain(*of_cells)):
        return Score(error=error)
    runs = min(map(len, of_cells))  # so that pooled cells weigh the same
    if not runs:
        return Score()
    records = [record for seeds in of_cells for record in seeds[:runs]]
    return Score(
        tuple(_value(record, entry) for record in records),
        min(record.epochs for record in records),
        fmean(record.trained for record in records),
    )


def _value(record: Record, entry: Entry) -> float:
    if entry.split != "worst":
        return record.scores[entry.split][entry.metric]
    worst = min if METRICS[entry.metric].higher_is_better else max
    tests = [scores for split, scores in record.scores.items() if split.startswith("test")]
    return worst(scores[entry.metric] for scores in tests)
