"""Training the seeds that a cell lacks."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from fastdiff.data import Dataset, load_dataset
from fastdiff.experiments._cells import Cell, Measurement, Record, Store
from fastdiff.experiments._experiment import Experiment
from fastdiff.experiments._settings import Settings
from fastdiff.training import Result

# A singular system and a failed allocation are both RuntimeErrors in torch. A model that does
# not suit the task raises ValueError.
TRAINING_FAILURES = (RuntimeError, MemoryError, FloatingPointError, ValueError)


class Lab:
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
        return load_dataset(name, self.data_dir, **options)


def measure(
    cell: Cell,
    store: Store,
    runs: int = 5,
    epochs: int | None = None,
    lab: Lab | None = None,
    on_result: Callable[[Experiment, Result], None] = lambda experiment, result: None,
    retry: bool = False,
) -> Measurement:
    """Train and record those of seeds 0 to `runs` - 1 that `store` lacks. A failure is recorded."""
    length, lab, experiment = cell.length(epochs), lab or Lab(), None
    for seed in store.missing(cell, runs, epochs, retry):
        lab.dataset(cell.settings)  # a damaged file is not the cell's failure
        try:
            experiment = experiment or lab.prepare(cell, epochs)
            start = time.perf_counter()
            result = experiment.train(seed)
        except TRAINING_FAILURES as error:
            store.add(Record(cell.key, seed, length, error=describe_failure(error)))
            break
        seconds = round(time.perf_counter() - start, 2)
        on_result(experiment, result)
        scores = {
            split: {metric: round(value, 6) for metric, value in metrics.items()}
            for split, metrics in result.scores.items()
        }
        store.add(Record(cell.key, seed, length, len(result.history), seconds, scores))
    return Measurement(list(store.seeds(cell, length).values()))


def describe_failure(error: BaseException) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return "out of memory"
    return str(error).partition("\n")[0] or type(error).__name__
