"""A cell of a table is a model on a data set. The store keeps one line for each seed trained."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fastdiff.papers._perturbations import Perturbation
from fastdiff.training import DEFAULT, Settings, load_preset

FORMAT = 1


@dataclass(frozen=True)
class Cell:
    dataset: str
    model: str
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the preset
    perturbation: Perturbation | None = None
    preset: str | Path = DEFAULT

    @cached_property
    def settings(self) -> Settings:
        return load_preset(self.dataset, self.model, self.changes, self.preset)

    @cached_property
    def key(self) -> str:
        """What is trained, however long. Tables that need the same training share it."""
        values = self.settings.non_default_values()
        words = [f"{key}={values[key]}" for key in sorted(values) if key != "epochs"]
        perturbation = astuple(self.perturbation) if self.perturbation else ()
        return " ".join([self.dataset, self.model, *words, *map(str, perturbation)])

    def length(self, epochs: int | None = None) -> int:
        """The preset's number of epochs, or `epochs` if that is less."""
        full = self.settings.schedule.epochs
        return min(full, epochs or full)


@dataclass(frozen=True)
class Record:
    """One seed of a cell: its scores, or why it has none."""

    cell: str
    seed: int
    epochs: int  # allowed
    trained: int = 0  # fewer, after an early stop
    seconds: float = 0.0
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    error: str = ""


def first_error(records: Iterable[Record]) -> str:
    """One failed seed fails the cell: the mean of the survivors would flatter it."""
    return next((record.error for record in records if record.error), "")


class Store:
    """A file of JSON lines that only grows, so an interruption costs no finished seed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lengths: dict[str, dict[int, dict[int, Record]]] = defaultdict(dict)
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(json.JSONDecodeError):  # cut short by a kill or a full disk
                self._index(self._parse(json.loads(line)))

    def add(self, record: Record) -> None:
        line = json.dumps({"format": FORMAT} | asdict(record), separators=(",", ":"))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.write(f"\n{line}".encode())  # the break comes first, to end a line cut short
        self._index(record)

    def seeds(self, cell: Cell, epochs: int) -> dict[int, Record]:
        return self._lengths[cell.key].get(epochs, {})

    def missing(self, cell: Cell, runs: int, epochs: int | None, retry: bool = False) -> list[int]:
        """The seeds still to train. A cell that has failed has none, unless `retry`."""
        done = self.seeds(cell, cell.length(epochs))
        failed = [seed for seed, record in done.items() if record.error]
        if failed and not retry:
            return []
        return failed + [seed for seed in range(runs) if seed not in done]

    def lengths(self, cell: Cell) -> list[int]:
        """Those that the cell was trained to, up to the preset's."""
        return [epochs for epochs in self._lengths[cell.key] if epochs <= cell.length()]

    def records(self, cell: Cell, epochs: int | None = None) -> list[Record]:
        """The seeds of the cell at this length, by default at its greatest."""
        seeds = self.seeds(cell, max(self.lengths(cell), default=0) if epochs is None else epochs)
        return [seeds[seed] for seed in sorted(seeds)]

    def _index(self, record: Record) -> None:
        self._lengths[record.cell].setdefault(record.epochs, {})[record.seed] = record

    def _parse(self, content: Any) -> Record:
        if isinstance(content, dict) and content.pop("format", None) == FORMAT:
            with suppress(TypeError):
                return Record(**content)
        raise ValueError(f"{self.path} holds a line that is not a cell of format {FORMAT}")
