"""The events of training, and the reporter that shows them in a terminal or a notebook."""

import html
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box, get_console
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from fastdiff._options import in_callers_words
from fastdiff._printable import printable
from fastdiff.training._results import Epoch, Result

_MARGIN = 12
_ROOMY_COLUMNS = 5  # with more, padding would cut the names off
_REFRESHES = 4  # of a progress bar, in a second


@dataclass(frozen=True)
class Note:
    """A fact about the data or the run. One without a label is a line of its own."""

    label: str
    text: str


@dataclass(frozen=True)
class SeedStarted:
    model: str
    seed: int
    epochs: int
    metric: str


@dataclass(frozen=True)
class EpochEnded(Epoch):
    """What a callback gets."""

    model: str
    seed: int


@dataclass(frozen=True)
class SeedEnded:
    result: Result | None  # None after a failure


@dataclass(frozen=True)
class Scored:
    """A table with a row per key. A cell is a score as `summarize` gives it."""

    header: Sequence[str]
    rows: dict[str, list[dict[str, Any]]]


Event = Note | SeedStarted | EpochEnded | SeedEnded | Scored
Listener = Callable[[Event], object]
Callback = Callable[[EpochEnded], object]


def with_callbacks(listener: Listener, callbacks: Iterable[Callback]) -> Listener:
    if callable(callbacks) or not all(map(callable, functions := list(callbacks))):
        raise TypeError(f"callbacks must be a list of functions, got {callbacks!r}")

    def listen(event: Event) -> None:
        listener(event)
        if isinstance(event, EpochEnded):
            for callback in functions:
                callback(event)

    return listen


class Reporter:
    """Shows events unless it is `quiet`, and keeps the notes in `lines`.

    The many notes on tables are `aligned`, with their labels in a column.
    """

    def __init__(self, quiet: bool = False, aligned: bool = True) -> None:
        self.lines: list[str] = []
        self._quiet, self._aligned = quiet, aligned

    def say(self, label: str, text: str) -> None:
        self(Note(label, text))

    def without_notes(self, event: Event) -> None:
        """A listener for many trainings in a row, which would all repeat the same notes."""
        if not isinstance(event, Note):
            self(event)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note):
            self._note(event.label, printable(in_callers_words(event.text)))
        elif self._quiet:
            pass
        elif isinstance(event, SeedStarted):
            self._metric = event.metric
            kind = _NotebookBar if get_console().is_jupyter else _TerminalBar
            self._bar = kind(f"{event.model:<19} seed {event.seed}", event.epochs)
        elif isinstance(event, EpochEnded):
            self._bar.update(event.number, f"valid {self._metric} {event.valid_score:.4f}")
        elif isinstance(event, SeedEnded):
            if result := event.result:
                best = result.best.valid_score
                self._bar.total = len(result.history)
                self._bar.update(len(result.history), f"best valid {self._metric} {best:.4f}")
            self._bar.close()
        else:
            columns = [Column(title, justify="right") for title in event.header[1:]]
            padding = 0, int(len(columns) <= _ROOMY_COLUMNS)
            table = Table(event.header[0], *columns, box=box.SIMPLE_HEAD, padding=padding)
            for name, scores in event.rows.items():
                table.add_row(name, *map(format_score, scores))
            get_console().print(table)

    def _note(self, label: str, text: str) -> None:
        start = f"{label:<{_MARGIN - 1}} " if self._aligned else f"{label.capitalize()}: "
        line = start + text if label else text
        if label == "layer" and line in self.lines:  # each seed takes the same path
            return
        self.lines.append(line)
        if not self._quiet:
            if self._aligned and sys.stdout.isatty():
                width = shutil.get_terminal_size().columns
                line = textwrap.fill(line, width, subsequent_indent=" " * _MARGIN)
            codec = sys.stdout.encoding or "utf-8"
            print(line.encode(codec, "backslashreplace").decode(codec), flush=True)


def format_score(score: dict[str, Any]) -> str:
    """That of the seeds together, if the run has it. Else their mean and deviation."""
    if "ensemble" in score:
        return f"{score['ensemble']:.4f}"
    spread = f" ± {score['std']:.4f}" if len(score["runs"]) > 1 else ""
    return f"{score['mean']:.4f}{spread}"


class _TerminalBar:
    def __init__(self, title: str, total: int) -> None:
        columns = BarColumn(bar_width=16), MofNCompleteColumn(), TimeElapsedColumn()
        self._progress = Progress(
            *(title, *columns, "{task.description}"),
            console=Console(stderr=True),
            refresh_per_second=_REFRESHES,
            redirect_stdout=sys.stdout.isatty(),  # else a callback's lines would go to stderr
        )
        self.total, self._bar = total, self._progress.add_task("", total=total)
        self._progress.start()

    def update(self, done: int, status: str) -> None:
        self._progress.update(self._bar, completed=done, total=self.total, description=status)

    def close(self) -> None:
        self._progress.stop()


class _NotebookBar:
    """Plain HTML, since rich's bar needs ipywidgets."""

    def __init__(self, title: str, total: int) -> None:
        from IPython.display import DisplayHandle

        self.total, self._title, self._due = total, html.escape(title), 0.0
        self._output = DisplayHandle()
        self._output.display({"text/plain": title}, raw=True)
        self.update(0, "")

    def update(self, done: int, status: str) -> None:
        bar = f'<progress value="{done}" max="{self.total}"></progress>'
        self._html = f"{self._title} {bar} {done}/{self.total} {status}"
        if time.monotonic() >= self._due:
            self.close()

    def close(self) -> None:
        self._output.update({"text/html": self._html}, raw=True)
        self._due = time.monotonic() + 1 / _REFRESHES
