"""New data for a run that knows no columns, since its data came as tensors."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff import datasets
from fastdiff.datasets import DATASETS, Dataset, Split, is_prepared
from fastdiff.tables import Report, as_data, write_table

_KEYS = {"node": ["id"], "edge": ["source", "dest"], "graph": ["graph"]}

Describe = Callable[[Split], pd.DataFrame]  # a row for each of the split's rows that has an answer


class NewSplits:
    """A `Dataset`, its name, a `Split` or a PyG graph. By default, the run's own data set."""

    def __init__(
        self,
        inputs: Mapping[str, Any],
        keywords: Mapping[str, Any],
        run: Mapping[str, Any],
        data_dir: Path | None,
        report: Report,
    ) -> None:
        self._level, self._report, given = run["task"].partition("-")[0], report, inputs["nodes"]
        refusal = ValueError(
            f"the run was trained on the data set {run['dataset']}, so it knows no columns; it "
            "takes a data set or a prepared file, or in Python a Split or a PyG graph"
        )
        if any(v is not None for v in (inputs["edges"], inputs["molecules"], *keywords.values())):
            raise refusal
        if given is None or isinstance(given, str | PathLike):
            name = str(given or run["dataset"])
            if name not in DATASETS and not is_prepared(name):
                raise refusal
            is_own = name == run["dataset"] and not is_prepared(name)
            given = datasets.load(name, data_dir, **(run["dataset_options"] if is_own else {}))
            report.say("data set", name)
        self._dataset = given if isinstance(given, Dataset) else None
        if isinstance(given, Dataset | Split):
            if inputs["pairs"] is not None:
                raise ValueError("--pairs goes with a PyG graph; a data set has its own pairs")
        elif (data := as_data(given, None)) is not None:
            given = Split(data, _default_index(data, self._level, inputs["pairs"]))
        else:
            raise refusal
        self._splits = given.splits if isinstance(given, Dataset) else {"": given}
        width = run["model_arguments"]["in_channels"]
        for split in self._splits.values():
            if (found := split.data.num_node_features) != width:
                raise ValueError(f"x has {found} columns, but had {width} in training")
            if (level := {None: "graph", 1: "node", 2: "edge"}[_rank(split)]) != self._level:
                raise ValueError(f"the run predicts for {self._level}s, not for {level}s")

    def predictions(self, describe: Describe, out: Path | None) -> pd.DataFrame:
        frame = self._rows(describe, self._splits, self._level)
        if out is not None:
            write_table(frame, out)
            self._report.say("predicted", f"{len(frame):,} rows, written to {out}")
        return frame

    def embeddings(self, describe: Describe) -> pd.DataFrame:
        """A run on pairs embeds the nodes of each split's graph."""
        if self._level != "edge":
            return self._rows(describe, self._splits, self._level)
        loops = {
            name: Split(split.data, torch.arange(len(split.data.x)).repeat(2, 1))
            for name, split in self._splits.items()
        }
        return self._rows(describe, loops, "node")

    def labelled(
        self, describe: Describe, part: str | None, parts: object = None
    ) -> list[tuple[pd.DataFrame, Tensor]]:
        """Of a data set, each test split, or the `part` that is named."""
        names = [*self._splits] if self._dataset is None else [*self._dataset.tests]
        if part not in (None, "test"):
            if part not in self._splits:
                raise ValueError(f"--part {part} is no split of the data: {[*self._splits]}")
            names = [part]
        if self._dataset:
            self._report.say("evaluated", ", ".join(names))
        found = []
        for split in (self._splits[name] for name in names):
            frame = describe(with_training_nodes(split, self._dataset))
            found.append((frame, labels_of(split)[frame.index]))
        return found

    def _rows(self, describe: Describe, splits: Mapping[str, Split], level: str) -> pd.DataFrame:
        def frames() -> Iterator[pd.DataFrame]:
            for name, split in splits.items():
                frame = describe(with_training_nodes(split, self._dataset))
                index = torch.arange(_graph_count(split)) if split.index is None else split.index
                ids = dict(zip(_KEYS[level], torch.atleast_2d(index).cpu().numpy(), strict=False))
                yield pd.DataFrame(ids).join(frame).assign(**{"split": name} if name else {})

        return pd.concat(frames(), ignore_index=True)


def labels_of(split: Split) -> Tensor:
    """[P, targets]. A negative class means no label."""
    is_pairs = split.labels is None and _rank(split) == 2
    if is_pairs or (split.labels is None and split.data.y is None):
        raise ValueError("the data has no labels to score against; pass a Split that has them")
    y = (split.data.y if split.labels is None and split.index is None else split.y).cpu()
    y = y.double() if y.is_floating_point() else y.double().where(y >= 0, torch.nan)
    return y.reshape(len(y), -1)


def with_training_nodes(split: Split, dataset: Dataset | None) -> Split:
    """If the split is on the training graph, that gets the `training_nodes` that GRAND++ reads."""
    if dataset is None or dataset.level != "node" or split.data is not dataset.train.data:
        return split
    data = copy(split.data)
    data.training_nodes = dataset.train.index
    return replace(split, data=data)


def _rank(split: Split) -> int | None:
    return None if split.index is None else split.index.dim()


def _graph_count(split: Split) -> int:
    return 1 if split.data.batch is None else int(split.data.batch.max()) + 1


def _default_index(data: Data, level: str, pairs: Any) -> Tensor | None:
    if level == "edge":
        return data.edge_index if pairs is None else torch.as_tensor(pairs)
    return torch.arange(data.num_nodes) if level == "node" else None
