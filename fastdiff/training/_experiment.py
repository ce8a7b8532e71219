"""One model on one data set, ready to train any number of seeds."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import torch
from torch.nn import Module

import fastdiff
from fastdiff._native import backend_name
from fastdiff.datasets import Dataset, Split
from fastdiff.distributed import ALONE, ProcessGroup, has_many_graphs
from fastdiff.models import CUSTOM
from fastdiff.ops.adit import watch_paths
from fastdiff.tables import Encoding, without_structure
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._label_propagation import fall_back_to_propagation
from fastdiff.training._reporter import EpochEnded, Listener, Note, SeedEnded, SeedStarted
from fastdiff.training._results import Epoch, Result
from fastdiff.training._settings import Settings
from fastdiff.training._task import Task
from fastdiff.training._trainer import train

# A singular system and a failed allocation are both RuntimeErrors in torch. A model that does
# not suit the task raises ValueError.
TRAINING_FAILURES = (RuntimeError, MemoryError, FloatingPointError, ValueError)

REMEMBERED, INPUT = "remembered", "input"
CAN_REMEMBER = ("adit-series", "adit-inverse", "adit-two-hop", "adit-nonlinear")
_EDGE_BLIND = "mlp"  # gets none of the inputs that tables derive from the edges


class Experiment:
    """Prepares the data on `device` once. Events name the model by its `title`, if it has one."""

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        device: torch.device | str,
        group: ProcessGroup = ALONE,
        attention: str = INPUT,
        title: str = "",
    ) -> None:
        self.title = title or settings.model
        self.settings, self.dataset, self.attention = settings, dataset, attention
        self.device = torch.device(device)
        self.backend = backend_name(self.device)
        name, views = settings.model, dataset.views
        inputs = inputs_of(name, chain(*views.values()), dataset.encoding)
        seen = dataset.with_views(
            {key: [next(inputs) for _ in splits] for key, splits in views.items()}
        )
        remembers, sparse = attention == REMEMBERED, name != CUSTOM
        self.task = Task(seen, self.device, group, remembers=remembers, sparse=sparse)
        self.dimensions = dict(self.task.dimensions)
        if dataset.encoding and dataset.encoding.propagates_labels and name != _EDGE_BLIND:
            self.dimensions["corrects"] = True

    def build_model(self) -> Module:
        return self.settings.build_model(**self.dimensions).to(self.device)

    def stop_after(self, epochs: int) -> None:
        schedule = replace(self.settings.schedule, epochs=epochs)
        self.settings = replace(self.settings, schedule=schedule)

    def layers(self) -> str:
        """A digest that tells one module of a user's from another."""
        model = self.build_model()
        kinds = [type(part).__name__ for part in model.modules()]
        shapes = [tuple(weight.shape) for weight in model.state_dict().values()]
        return hashlib.sha256(f"{kinds}{shapes}".encode()).hexdigest()[:8]

    def check_memory(self) -> str:
        if self.settings.model == CUSTOM:  # which may fit no graph but its own
            return "not estimated for a module of your own"
        return self.task.check_memory(self.build_model, self.settings.schedule)

    def train(
        self,
        seed: int,
        listener: Listener = lambda event: None,
        checkpoint: Checkpoint | None = None,
        gives_up: Callable[[Sequence[Epoch]], bool] = lambda history: False,
    ) -> Result:
        name, schedule, task = self.title, self.settings.schedule, self.task

        def announce(epoch: Epoch) -> None:
            listener(EpochEnded(**vars(epoch), model=name, seed=seed))

        listener(SeedStarted(name, seed, schedule.epochs, task.metric))
        result = None
        try:
            with watch_paths() as paths:
                result = train(
                    self.build_model, task, schedule, seed, announce, checkpoint, gives_up
                )
        finally:
            listener(SeedEnded(result))
        for path in sorted(paths):
            listener(Note("layer", path))
        return result

    def for_prediction(self, result: Result, listener: Listener) -> Result:
        """The result as a run stores it: with remembered attention, or as label propagation."""
        if self.attention == INPUT and "corrects" not in self.dimensions:
            return result
        model, task = self.build_model().eval(), self.task
        model.load_state_dict(result.weights)
        if "corrects" in self.dimensions and (
            plain := fall_back_to_propagation(model, task, result)
        ):
            result, reason = plain, f"{self.title} is not clearly better on validation"
            text = f"seed {result.seed} predicts by label propagation, as {reason}"
            listener(Note("model" if self.title == self.settings.model else self.title, text))
        with task.as_predicting(model):
            return replace(result, weights={k: v.cpu() for k, v in model.state_dict().items()})

    def heading(self) -> dict[str, Any]:
        """What run.json and metrics.json both say of this experiment."""
        settings, dataset = self.settings, self.dataset
        heading = {
            "model": settings.model,
            "device": str(self.device),
            "backend": self.backend,
            "selection_metric": self.task.metric,
        }
        if dataset.encoding:
            return heading | {"level": dataset.encoding.level}
        return heading | {
            "dataset": settings.dataset,
            "stand_in_features": dataset.stand_in_features,
        }

    def description(self) -> dict[str, Any]:
        """All that run.json says of it."""
        settings, dataset = self.settings, self.dataset
        run = self.heading() | {
            "attention": self.attention,
            "model_arguments": self.dimensions | settings.arguments,
            "schedule": asdict(settings.schedule),
            "versions": {"fastdiff": fastdiff.__version__, "torch": str(torch.__version__)},
        }
        if not dataset.encoding:
            run |= {"task": dataset.task, "flow": dataset.flow, "dataset_options": settings.options}
        return run


def inputs_of(model: str, splits: Iterable[Split], encoding: Encoding | None) -> Iterator[Split]:
    return (
        without_structure(splits, encoding) if encoding and model == _EDGE_BLIND else iter(splits)
    )


def choose_attention(asked: str | None, model: str, dataset: Dataset) -> str:
    """A model that trains on one graph sees one attention summary, and uses it as a bias.

    On part of that graph, or beside unrelated rows, the summary would move, and every prediction
    too. So a run on tables remembers it. The papers' benchmarks attend within the input.
    """
    is_one_graph = not has_many_graphs(dataset.train.data)
    if is_one_graph and model in CAN_REMEMBER:
        return asked or (REMEMBERED if dataset.encoding else INPUT)
    if asked == REMEMBERED:
        needed = f"one of {', '.join(CAN_REMEMBER)}" if is_one_graph else "one training graph"
        raise ValueError(f"--attention {REMEMBERED} needs {needed}")
    return INPUT


def train_seed(
    settings: Settings, dataset: Dataset, seed: int = 0, device: torch.device | str = "cpu"
) -> Result:
    """Prepare a loaded data set and train one seed on it, printing and writing nothing."""
    return Experiment(settings, dataset, device).train(seed)


def describe_unless_fatal(error: BaseException) -> str:
    """Raises a GPU's fault again: all later training would fail too, and be recorded so."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return "out of memory"
    if str(error).startswith("CUDA "):  # torch's and the kernels' alike
        raise error
    return str(error).partition("\n")[0] or type(error).__name__
