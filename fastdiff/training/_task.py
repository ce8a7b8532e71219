"""A data set on a device, with its loss and metrics: all that the trainer knows of the data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from fastdiff._native import widest
from fastdiff.datasets import Dataset, Split
from fastdiff.distributed import ALONE, ProcessGroup
from fastdiff.nn import forget_attention, remembering
from fastdiff.training._batches import Examples
from fastdiff.training._estimate import check_memory
from fastdiff.training._graphs import Batch, Graphs
from fastdiff.training._metrics import accuracy, check_finite, fraction, has_both_classes
from fastdiff.training._objectives import LOSS, LOWER_IS_BETTER, objective_of
from fastdiff.training._results import Scores
from fastdiff.training._schedule import Schedule


class Task:
    """One task serves any number of seeds. Its losses and scores are those of all processes.

    If it `remembers`, a model is scored with the attention of the training graph. `sparse` says
    whether the model takes features that are mostly zeros as a sparse matrix.
    """

    def __init__(
        self,
        dataset: Dataset,
        device: torch.device,
        group: ProcessGroup = ALONE,
        *,
        remembers: bool = False,
        sparse: bool = True,
    ) -> None:
        self.group, self.objective, self._remembers = group, objective_of(dataset), remembers
        self.metric = dataset.metric or self.objective.metric  # which selects the epoch
        self.higher_is_better = self.metric not in LOWER_IS_BETTER
        self._counts_hits = self.objective.metrics.get(self.metric) is accuracy
        self._tests, first = list(dataset.tests), dataset.train
        self._validates_elsewhere = dataset.valid.data is not first.data

        nodes = first.index if dataset.level == "node" else None
        graphs = {id(first.data): Graphs(first.data, dataset.flow, device, nodes, group, sparse)}

        def prepared(split: Split) -> tuple[Examples, Tensor]:
            if (key := id(split.data)) not in graphs:  # splits of one graph share its preparation
                graphs[key] = Graphs(split.data, dataset.flow, device, None, group, sparse)
            y = split.y.to(widest(device)) if dataset.encoding else split.y
            return Examples(graphs[key], split.index, split.extras), y.to(device)

        self._views = {name: [*map(prepared, views)] for name, views in dataset.views.items()}
        ((self.validation, _),) = self._views["valid"]
        labels = {name: torch.cat([y for _, y in views]) for name, views in self._views.items()}
        for name, y in labels.items():
            self._check_labels(name, y)
        y, self._own_loss = torch.cat(list(labels.values())), self.objective.loss
        if self.objective.complete_loss and group.size == 1 and not y.isnan().any():
            self._own_loss = self.objective.complete_loss

        width = y.size(1) if y.dim() == 2 else dataset.classes or int(y.max()) + 1
        targets = self.objective.targets
        has_classes = all(target.classes for target in targets) if targets else y.dim() == 1
        self.classifies_nodes = dataset.level == "node" and has_classes
        # What `assemble` needs to know of the data.
        self.dimensions: dict[str, Any] = {
            "in_channels": first.data.x.size(1),
            "out_channels": sum(target.width for target in self.objective.targets) or width,
        }
        if dataset.level != "node":
            self.dimensions["level"] = dataset.level
        if first.data.edge_attr is not None:
            self.dimensions["edge_channels"] = first.data.edge_attr.size(1)
        if dataset.encoding or first.extras is not None:
            self.dimensions["extra_channels"] = 0 if first.extras is None else first.extras.size(1)
        if first.fingerprints is not None:
            self.dimensions["fingerprint_channels"] = first.fingerprints.size(1)

    def check_memory(self, build_model: Callable[[], Module], schedule: Schedule) -> str:
        """Refuses a run that will not fit in memory, and else says in words what it will take."""
        splits = {name: [examples for examples, _ in views] for name, views in self._views.items()}
        return check_memory(build_model, splits, schedule)

    def batches(
        self, batch_size: int = 0, split: str = "train", batch_nodes: int = 0
    ) -> Iterator[tuple[Batch, Tensor]]:
        """One epoch of batches of so many nodes, else graphs (0 for all), with their labels.

        Their order depends on torch's global generator alone, so that a run resumes exactly.
        """
        for examples, y in self._views[split]:
            for batch in examples.batches(batch_size, batch_nodes):
                yield batch, y if batch.rows is None else y.index_select(0, batch.rows)

    def loss(self, model: Module, batch: tuple[Batch, Tensor]) -> Tensor:
        inputs, y = batch
        return self.mean_loss(inputs.predict(model), y)

    def mean_loss(self, output: Tensor, y: Tensor) -> Tensor:
        loss = self._own_loss(output, y)
        return loss if self.group.size == 1 else self.group.mean(loss, (~y.isnan()).sum())

    def validate(self, model: Module) -> tuple[Tensor, Tensor]:
        """The validation loss, and what `score` needs. It neither waits nor reads test data."""
        with self.as_predicting(model) if self._validates_elsewhere else nullcontext():
            output = self.validation.predict(model)
        loss = self.mean_loss(output, self._validation_labels[0])
        if self.metric == LOSS:
            return loss, loss
        # Of many classes, the host then gets one number per row.
        return loss, output.argmax(1) if self._counts_hits else output

    def score(self, predictions: Tensor) -> float:
        """The validation `metric`, on the host."""
        if self.metric == LOSS:
            return float(predictions)
        y = self._validation_labels[1]
        if self._counts_hits:
            return fraction(predictions == y, self.group)
        scores = self.objective.scores(predictions, y, self.group, self.metric)
        if self.metric not in scores:
            raise ValueError(f"the validation labels are all alike, so they give no {self.metric}")
        return scores[self.metric]

    def evaluate(self, model: Module) -> Scores:
        """Every metric on `train`, `valid` and the test sets, whose mean is `test`."""
        with self.as_predicting(model):
            scores = {name: self.scores(*self.outputs(model, name), name) for name in self._views}
        tests = [scores[name] for name in self._tests]
        return scores | {"test": {key: fmean(test[key] for test in tests) for key in tests[0]}}

    def outputs(self, model: Module, split: str) -> tuple[Tensor, Tensor]:
        """Of this process's rows, and their labels."""
        views = self._views[split]
        outputs = torch.cat([examples.predict(model) for examples, _ in views])
        return outputs, torch.cat([examples.own(y) for examples, y in views])

    def scores(self, output: Tensor, y: Tensor, split: str) -> dict[str, float]:
        found = self.objective.scores(check_finite(output, split, self.group), y, self.group)
        return found | ({LOSS: float(self.mean_loss(output, y))} if self.metric == LOSS else {})

    @contextmanager
    def as_predicting(self, model: Module) -> Iterator[None]:
        """Inside, a model in evaluation mode has all that its run stores."""
        if not self._remembers:
            yield
            return
        with remembering(model):
            self._views["train"][0][0].predict(model)
        try:
            yield
        finally:
            forget_attention(model)

    @cached_property
    def _validation_labels(self) -> tuple[Tensor, Tensor]:
        """On the device, and on the host."""
        y = self.validation.own(self._views["valid"][0][1])
        return y, y.cpu()

    def _check_labels(self, split: str, y: Tensor) -> None:
        """Find out before training, rather than after it, which scores a split can have."""
        if not self.group.count((~y.isnan()).sum()):
            raise ValueError(f"the {split} split has no labels")
        if "roc_auc" in (metrics := self.objective.metrics) and not has_both_classes(y, self.group):
            if self.metric == "roc_auc":
                raise ValueError(f"ROC-AUC needs two classes, but the {split} split has only one")
            others = {name: metric for name, metric in metrics.items() if name != "roc_auc"}
            self.objective = replace(self.objective, metrics=others)
