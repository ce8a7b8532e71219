"""Pictures of a model's predictions, which must show the same training as the table beside them."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fastdiff.papers._cells import Cell, Store, first_error
from fastdiff.papers._layout import Drawing
from fastdiff.training import Experiment, Result


@dataclass(frozen=True)
class Drawings:
    """Keeps one of each cell's first seed at each length, since the store keeps no weights."""

    draw: Drawing
    store: Store
    stem: Path

    def add(self, cell: Cell, experiment: Experiment, result: Result) -> None:
        if result.seed == 0:
            path = self._kept(cell, experiment.settings.schedule.epochs)
            path.parent.mkdir(parents=True, exist_ok=True)
            self.draw(experiment, result, path)

    def lacking(self, cell: Cell) -> int | None:
        """The length at which the table shows the cell, if that has no drawing."""
        epochs = self._shown_length(cell)
        return epochs if epochs and not self._kept(cell, epochs).exists() else None

    def publish(self, cells: Sequence[Cell]) -> list[Path]:
        """Copies those of the table to `stem`-MODEL.png, and removes any that it contradicts."""
        written = []
        for cell in cells:
            path = self.stem.with_name(f"{self.stem.name}-{cell.model}.png")
            if (kept := self._kept(cell, self._shown_length(cell))).exists():
                written.append(shutil.copyfile(kept, path))
            else:
                path.unlink(missing_ok=True)
        return written

    def _shown_length(self, cell: Cell) -> int | None:
        records = self.store.records(cell)
        return records[0].epochs if records and not first_error(records) else None

    def _kept(self, cell: Cell, epochs: int | None) -> Path:
        name = hashlib.sha256(f"{cell.key} {epochs}".encode()).hexdigest()[:16]
        return self.stem.with_name("drawings") / f"{name}.png"
