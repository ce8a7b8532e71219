"""The data and the model that `fit` or `tune` is asked for, checked before anything is read."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from fastdiff._device import as_current, resolve_device
from fastdiff._options import TableOptions, TrainingOptions, flag_of, names_of, parse_options
from fastdiff.datasets import DATASETS, Dataset
from fastdiff.distributed import ALONE, ProcessGroup, load_together, read_shards
from fastdiff.tables import FoldSplitter, Report, TableReader, read_as_0_1
from fastdiff.training._presets import DEFAULT, find_preset
from fastdiff.training._reporter import Reporter
from fastdiff.training._run_folder import versioned_json
from fastdiff.training._settings import Settings, load_preset, resolve

O = TypeVar("O", bound=TrainingOptions)  # noqa: E741

# Each shipped preset that tables may turn out to need, with its level.
_CANDIDATES = {
    "graph": {
        "tables/node": "node",
        "tables/known-labels": "node",
        "tables/pairs": "edge",
        "tables/graph": "graph",
    },
    "molecules": {"tables/molecule": "graph"},
}
_NO_SETTINGS = {"model", "seeds", "baselines", "outputs", "data"}  # in an identity of 0.1


class Request(Generic[O]):
    """`options` are the keywords that are `declared`. The others describe tables."""

    def __init__(
        self, declared: type[O], nodes: Any, edges: Any, keywords: Mapping[str, Any], quiet: bool
    ) -> None:
        given_options = dict(keywords)
        data, molecules = given_options.pop("dataset", None), given_options.pop("molecules", None)
        of_tables = {
            key: given_options.pop(key) for key in names_of(TableOptions) if key in given_options
        }
        self.options = options = parse_options(declared, given_options)
        self.device = resolve_device(options.device)
        if data is None and _is_dataset(nodes, edges):
            data, nodes = nodes, None
        self.inputs = [data, nodes, edges, molecules]
        tables = {"nodes": nodes, "edges": edges, "molecules": molecules}

        self._data: str | Dataset | TableReader
        if data is not None:
            self._data = data if isinstance(data, Dataset) else str(data)
            settings = self.settings(self._data)
            given = tables | {key: value or None for key, value in of_tables.items()}
            given["folds"] = given_options.get("folds")
            _refuse(given, f"is for your own tables, not for the data set {settings.dataset}")
            self.name = f"{Path(settings.dataset).stem}-{settings.model}"
        elif all(table is None for table in tables.values()):
            again = "; with --resume, repeat the whole command" if keywords.get("resume") else ""
            raise ValueError(f"name a data set, or pass --nodes and --edges, or --molecules{again}")
        else:
            self._data = TableReader(nodes, edges, molecules, of_tables, callable(options.model))
            self.name = self._data.name
            self._check_for_tables()
        if not isinstance(self._data, str):
            loading = {
                key: given_options.get(key) for key in ("random_features", "data_dir", "shards")
            }
            _refuse(loading, "is for named data sets")
        self.has_tables = isinstance(self._data, TableReader)
        self.reporter = Reporter(quiet, aligned=self.has_tables)
        self._read: Callable[[TableReader, int, Report], Dataset] = TableReader.read

    def continue_0_1_run(self, began: Mapping[str, Any] | None) -> None:
        """A run on tables that 0.1.0 `began`, with this identity, keeps its inputs and defaults."""
        if self.has_tables and began is not None and "attention" not in began:
            asked, self._read = self.options, read_as_0_1
            stored = {key: began[key] for key in began.keys() - _NO_SETTINGS}
            self.options = replace(
                asked,
                model=asked.model or began["model"],
                attention=asked.attention or "input",
                preset=str(find_preset("tables/version-0.1")),
                settings=stored | dict(asked.settings or {}),
            )

    @property
    def blends(self) -> bool:
        """Whether the choice of a model for tables is left to the run."""
        asked = self.options
        chooses = asked.model is not None or asked.settings or asked.preset != DEFAULT
        return self.has_tables and not (chooses or asked.batch_nodes)

    @property
    def compares(self) -> bool:
        return self.has_tables if self.options.baselines is None else self.options.baselines

    def settings(self, data: str | Dataset, changes: Mapping[str, Any] | None = None) -> Settings:
        options = self.options
        return load_preset(
            data, options.model, {**options.changes, **(changes or {})}, options.preset
        )

    def load(
        self, group: ProcessGroup = ALONE, shards: Path | None = None
    ) -> tuple[Dataset, str | Dataset]:
        """The data, of which a process may get only its part, and what `settings` knows it by."""
        if isinstance(data := self._data, TableReader):
            data = self._read(data, self.options.seed, Report(self.reporter.say))
        if isinstance(data, Dataset):
            data = self._with_metric(data)
            return data, data
        settings = self.settings(data)
        if shards is not None:
            return self._with_metric(read_shards(shards, settings.source, group)), data
        load = partial(settings.load_dataset, self.options.data_dir)
        return self._with_metric(load_together(load, group)), data

    def fold(self, fold: int, folds: int) -> Dataset:
        """The tables, read anew and in silence, so that no statistic comes from the test rows."""
        assert isinstance(self._data, TableReader)
        splitter, report = partial(FoldSplitter, fold=fold, folds=folds), Report(lambda *_: None)
        return self._with_metric(self._data.read(self.options.seed, report, splitter))

    @contextmanager
    def training(self) -> Iterator[None]:
        """Leaves the caller's generators and gradient mode as they were."""
        uses_gpus = self.device.type == "cuda" or torch.cuda.is_initialized()
        gpus = range(torch.cuda.device_count() if uses_gpus else 0)  # a seed reaches them all
        with as_current(self.device), torch.random.fork_rng(gpus), torch.enable_grad():
            yield

    def _with_metric(self, dataset: Dataset) -> Dataset:
        return replace(dataset, metric=self.options.metric) if self.options.metric else dataset

    def _check_for_tables(self) -> None:
        """Refuses settings that would be wrong whatever the tables hold."""
        options, errors = self.options, []
        for shipped, level in _CANDIDATES[self.name].items():
            task = level, self.name == "molecules"
            try:
                settings = resolve(shipped, *task, options.model, options.changes, options.preset)
            except ValueError as error:
                errors.append(error)
                continue
            if settings.entry.transductive:
                reason = "cannot predict on a new graph; choose another --model"
                raise ValueError(f"{settings.model} {reason}")
            return
        raise errors[-1]


def content_digest(dataset: Dataset) -> str:
    """Tells data that has no name to go by from any other."""
    digest = hashlib.sha256(dataset.fingerprint.encode())
    if dataset.encoding:  # scaled inputs and class indices would not show other units or names
        # Checkpoints hold this digest, so it must not follow the run folder's format.
        digest.update(versioned_json(dataset.encoding.to_json() | {"format": 1}, indent=None))
        return digest.hexdigest()
    digest.update(repr([dataset.task, dataset.flow, dataset.metric, dataset.classes]).encode())
    splits = [split for views in dataset.views.values() for split in views]
    graphs = {id(split.data): split.data for split in splits}.values()
    keys = "x", "edge_index", "edge_weight", "edge_attr", "batch"
    tensors = [getattr(data, key) for data in graphs for key in keys]
    tensors += [tensor for split in splits for tensor in (split.index, split.y, split.extras)]
    for tensor in tensors:
        if tensor is not None:
            digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()


def _is_dataset(first: Any, edges: Any) -> bool:
    """Whether the first argument is a `Dataset`, a prepared file, or is meant as a name."""
    if not isinstance(first, str | PathLike) or edges is not None:
        return isinstance(first, Dataset)
    path = Path(first)
    return first in DATASETS or path.suffix == ".safetensors" or not (path.suffix or path.exists())


def _refuse(options: Mapping[str, Any], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{flag_of(name)} {reason}")
