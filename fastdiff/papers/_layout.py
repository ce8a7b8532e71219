"""A table or figure is panels of entries, and an entry is one score of a cell."""

import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from fastdiff._options import require_known
from fastdiff.models import MODELS
from fastdiff.papers._cells import Cell
from fastdiff.training import DEFAULT, Experiment, Result

T = TypeVar("T")
Drawing = Callable[[Experiment, Result, Path], Any]


@dataclass(frozen=True)
class Entry:
    row: str
    column: str | float
    cells: Sequence[Cell]  # several are pooled, such as the ten splits of a graph
    metric: str
    split: str = "test"
    published: float | None = None
    epochs: int | None = None  # the length to show, if not the greatest


@dataclass(frozen=True)
class Panel:
    """A table, or with an `axis` a curve per row over the columns."""

    title: str
    entries: Sequence[Entry]
    axis: str = ""
    protocol: str = ""

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(entry.row for entry in self.entries))

    @property
    def columns(self) -> list[str | float]:
        return list(dict.fromkeys(entry.column for entry in self.entries))


@dataclass(frozen=True)
class Selection:
    """The part of a reproduction to make. Whatever is empty means the usual."""

    models: Sequence[str] = ()
    datasets: Sequence[str] = ()
    protocols: Sequence[str] = ()
    points: int | None = None  # on each curve
    preset: str | Path | None = None


@dataclass(frozen=True)
class Reproduction:
    """`layout(models, protocol)` gives the panels.

    `protocols` describes each by name. Unless others are selected, the first `usual_protocols` run.
    """

    title: str
    source: str
    layout: Callable[[Sequence[str], str], Iterable[Panel]]
    models: Sequence[str]
    protocols: Mapping[str, str]
    usual_protocols: int = 1
    any_model: bool = True  # false where the study changes a setting that few models have
    runs: int = 5
    claim: str = ""  # what the paper finds, where it gives only a plot
    draw: Drawing | None = None
    preset: str = DEFAULT

    def panels(self, selection: Selection) -> list[Panel]:
        for model in selection.models:
            require_known("model", model, MODELS)
        models = [m for m in selection.models if self.any_model or m in self.models]
        if selection.models and not models:
            require_known("model of this study", selection.models[0], self.models)
        for protocol in selection.protocols:
            require_known("protocol of this table", protocol, self.protocols)
        panels = [
            replace(panel, protocol=protocol)
            for protocol in selection.protocols or list(self.protocols)[: self.usual_protocols]
            for panel in self.layout(models or self.models, protocol)
        ]
        datasets = dict.fromkeys(cell.dataset for cell in _all_cells(panels))
        for dataset in selection.datasets:
            require_known("data set of this table", dataset, datasets)
        narrowed = (_narrow(panel, selection, selection.preset or self.preset) for panel in panels)
        return [panel for panel in narrowed if panel.entries]


def cells_of(panels: Iterable[Panel]) -> list[Cell]:
    """Each cell once, data set by data set, so that each is loaded once."""
    cells = {cell.key: cell for cell in _all_cells(panels)}.values()
    datasets = list(dict.fromkeys(cell.dataset for cell in cells))
    return sorted(cells, key=lambda cell: datasets.index(cell.dataset))


def published(benchmark: str, row: str, metric: str, split: str = "test") -> float | None:
    figure = _published().get(benchmark, {}).get(row, {}).get(metric)
    return figure.get(split) if isinstance(figure, dict) else figure if split == "test" else None


@cache
def _published() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))


def _all_cells(panels: Iterable[Panel]) -> list[Cell]:
    return [cell for panel in panels for entry in panel.entries for cell in entry.cells]


def _narrow(panel: Panel, selection: Selection, preset: str | Path) -> Panel:
    # Points that are only further test sets of one training cost nothing, so they all stay.
    thin = panel.axis and len({entry.split for entry in panel.entries}) == 1
    columns = _evenly(panel.columns, selection.points if thin else None)
    entries = [
        replace(entry, cells=[replace(cell, preset=preset) for cell in entry.cells])
        for entry in panel.entries
        if entry.column in columns
        and (not selection.datasets or entry.cells[0].dataset in selection.datasets)
    ]
    for cell in (cell for entry in entries for cell in entry.cells):
        _check_same_data(cell)
    return replace(panel, entries=entries)


def _check_same_data(cell: Cell) -> None:
    """Other data would be reported under the protocol's name, and beside its published scores."""
    settings = cell.settings
    if changed := (settings.options.keys() & settings.non_default_values()) - set(cell.changes):
        raise ValueError(
            f"the preset {cell.preset} sets {min(changed)}, which changes the data of "
            f"{cell.dataset}; remove it, as each table has its own protocol"
        )


def _evenly(items: Sequence[T], count: int | None) -> Sequence[T]:
    if count is None or count >= len(items):
        return items
    return [items[round(index * (len(items) - 1) / (count - 1))] for index in range(count)]
