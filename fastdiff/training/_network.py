"""A trained network's seeds, ready to predict."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module

from fastdiff._device import as_current
from fastdiff._native import widest
from fastdiff.datasets import Split, without_edge_attr
from fastdiff.models import CUSTOM, ModelEntry, assemble
from fastdiff.tables import MOLECULE, Encoding, Target
from fastdiff.training._batches import Examples
from fastdiff.training._experiment import Experiment, inputs_of
from fastdiff.training._graphs import Graphs
from fastdiff.training._results import Result

_DESCRIBED_BY = ("model", "model_arguments", "schedule", "flow", "task")

OutputsOf = Callable[[Split], Tensor]  # [seeds, P, width] on the CPU


@dataclass(frozen=True)
class TrainedNetwork:
    """`description` has the `model` and its `model_arguments`, as run.json does."""

    description: Mapping[str, Any]
    models: list[Module]
    encoding: Encoding | None

    @classmethod
    def rebuild(
        cls,
        description: Mapping[str, Any],
        weights: Sequence[Mapping[str, Tensor]],
        encoding: Encoding | None,
        entry: ModelEntry | None = None,
    ) -> Self:
        """`entry` is that of a model which is not registered."""
        name, arguments, models = description["model"], description["model_arguments"], []
        for state in weights:
            # Building a model draws its first weights, which must not move the caller's generator.
            with torch.random.fork_rng(devices=[]):
                models.append(assemble(name, entry, **arguments).eval())
            models[-1].load_state_dict(state)
        return cls(description, models, encoding)

    @classmethod
    def of(cls, experiment: Experiment, results: Sequence[Result]) -> Self:
        run, weights = experiment.description(), [result.weights for result in results]
        description = {key: value for key, value in run.items() if key in _DESCRIBED_BY}
        encoding, entry = experiment.dataset.encoding, experiment.settings.entry
        return cls.rebuild(description, weights, encoding, entry)

    @property
    def targets(self) -> Sequence[Target]:
        """Those of data without columns are named as a PyG graph's `y` would be."""
        if self.encoding:
            return self.encoding.targets
        objective, count = self._objective, self.description["model_arguments"]["out_channels"]
        if objective in ("classification", "binary"):
            return [Target("y", [str(label) for label in range(count)])]
        names = ["y"] if count == 1 else [f"y{place}" for place in range(count)]
        return [Target(name, ["0", "1"] if objective == "multilabel" else None) for name in names]

    @property
    def _objective(self) -> str:
        return self.description.get("task", "").partition("-")[2]

    def on(self, device: torch.device) -> OutputsOf:
        """Its outputs, with a slice for each of the `targets`."""
        predict = self.raw_on(device)
        if self._objective != "multilabel":
            return predict

        def as_two_classes(split: Split) -> Tensor:
            logits = predict(split)
            return torch.stack([torch.zeros_like(logits), logits], -1).flatten(-2)

        return as_two_classes

    def raw_on(self, device: torch.device) -> OutputsOf:
        name, encoding = self.description["model"], self.encoding
        flow = self.description.get("flow", "source_to_target")
        takes_edges = bool(self.description["model_arguments"].get("edge_channels"))
        # A batch of molecules picks its kernels by their sizes. In float64 the choice leaves no
        # trace in the digits that are written.
        dtype = widest(device) if encoding and encoding.level == MOLECULE else torch.float32
        models = [deepcopy(model).to(device, dtype) for model in self.models]

        @torch.no_grad()
        def outputs(split: Split) -> Tensor:
            if dtype == torch.float64 and split.extras is not None:
                data = copy(split.data).apply(Tensor.double, "x", "edge_attr")
                split = replace(split, data=data, extras=split.extras.double())
            if encoding and not takes_edges:
                split = replace(split, data=without_edge_attr(split.data))
            (seen,) = inputs_of(name, [split], encoding)
            training_nodes = getattr(seen.data, "training_nodes", None)
            with as_current(device):
                graphs = Graphs(seen.data, flow, device, training_nodes, sparse=name != CUSTOM)
                examples = Examples(graphs, seen.index, seen.extras)
                return torch.stack([examples.predict(model) for model in models]).cpu()

        return outputs
