"""The data and the device that cells are trained on."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from fastdiff import datasets
from fastdiff.datasets import Dataset
from fastdiff.papers._cells import Cell
from fastdiff.training import (
    Experiment,
    Settings,
)


class Workspace:
    """Where the data lies and where it is trained. Keeps the data sets that it loaded last."""

    def __init__(self, data_dir: Path | None = None, device: torch.device | str = "cpu") -> None:
        self.data_dir, self.device = data_dir, device
        self._load = lru_cache(maxsize=8)(self._read)

    def dataset(self, settings: Settings) -> Dataset:
        return self._load(settings.dataset, **settings.options)

    def prepare(self, cell: Cell, epochs: int | None = None) -> Experiment:
        schedule = replace(cell.settings.schedule, epochs=cell.length(epochs))
        dataset = self.dataset(cell.settings)
        if cell.perturbation:
            dataset = cell.perturbation(dataset)
        return Experiment(replace(cell.settings, schedule=schedule), dataset, self.device)

    def _read(self, name: str, **options: Any) -> Dataset:
        return datasets.load(name, self.data_dir, **options)
