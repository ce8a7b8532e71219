"""The networks that a default run tries, within a budget of work."""

import hashlib
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fastdiff.datasets import Dataset
from fastdiff.tables import FOLDS
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._experiment import Experiment
from fastdiff.training._reporter import Listener, Note
from fastdiff.training._results import Epoch, Result
from fastdiff.training._settings import Settings, load_preset
from fastdiff.training._work import budget, epoch_work

_FILE = Path(__file__).with_name("candidates.toml")
_SECONDS = 75  # for all of them
_FEWEST_EPOCHS = 10
_NEAR = 1.03  # a loss within this factor of the lowest may still add to a blend


@dataclass(frozen=True)
class Candidate:
    """A network with the `results` of its seeds."""

    experiment: Experiment
    reads_labels: bool
    results: list[Result]

    @property
    def name(self) -> str:
        return self.experiment.title

    @property
    def loss(self) -> float:
        return self.results[0].best.valid_loss

    @property
    def work(self) -> float:
        """Of the first seed."""
        return epoch_work(self.experiment) * len(self.results[0].history)

    def train(self, seed: int, listener: Listener, checkpoint: Checkpoint, **how: Any) -> None:
        result = self.experiment.train(seed, listener, checkpoint.of(self.name), **how)
        self.results.append(self.experiment.for_prediction(result, listener))


def candidates_digest() -> str:
    """A run resumes only with the candidates that it began with."""
    return hashlib.sha256(repr(_read()).encode()).hexdigest()[:8]


def train_candidates(
    base: Experiment,
    labelled: Dataset | None,
    epochs: int | None,
    seed: int,
    listener: Listener,
    checkpoint: Checkpoint,
) -> list[Candidate]:
    """Trains each candidate in turn. What one leaves of the budget goes to those after it.

    `labelled` is the data with known labels as inputs. Given `epochs` take the place of the budget.
    """
    waiting: list[tuple[Candidate, float]] = []
    done: list[Candidate] = []
    for name, settings, reads_labels in _settings(base.dataset, labelled):
        data = labelled if labelled and reads_labels else base.dataset
        experiment = Experiment(settings, data, base.device, attention=base.attention, title=name)
        waiting.append((Candidate(experiment, reads_labels, []), epoch_work(experiment)))
    left = budget(_SECONDS, base.dataset)
    while waiting:
        wanted = sum(work * each.experiment.settings.schedule.epochs for each, work in waiting)
        candidate, _ = waiting.pop(0)
        experiment = candidate.experiment
        affordable = int(experiment.settings.schedule.epochs * min(1, left / wanted))
        experiment.stop_after(most := epochs or max(affordable, _FEWEST_EPOCHS))
        # One that reads no labels is needed for other graphs, however good the others are.
        rivals = [each.loss for each in done if each.reads_labels <= candidate.reads_labels]
        gives_up = partial(is_hopeless, most, min(rivals, default=float("inf")))
        try:
            experiment.check_memory()
            candidate.train(seed, listener, checkpoint, gives_up=gives_up)
        except (MemoryError, FloatingPointError) as error:
            if not done:
                raise
            listener(Note("model", f"{candidate.name} is left out: {error}"))
            continue
        left -= candidate.work
        done.append(candidate)
    return done


def is_hopeless(epochs: int, rival: float, history: Sequence[Epoch]) -> bool:
    """Whether the loss would not come near the `rival` even if it kept falling at its recent rate.

    A deep network is slow to start, so each gets a third of its `epochs` first.
    """
    done, recent = len(history), max(1, epochs // 6)
    if 3 * done < epochs or done <= recent:
        return False
    before, now = (min(e.valid_loss for e in part) for part in (history[:-recent], history))
    return now - (before - now) / recent * (epochs - done) > _NEAR * rival


def _settings(dataset: Dataset, labelled: Dataset | None) -> Iterator[tuple[str, Settings, bool]]:
    content = _read()
    for name, changes in content[str(dataset.preset).removeprefix("tables/")].items():
        wants_labels = changes.pop("labels", False)
        if "blocks" in changes:
            directions = "both" if dataset.encoding.directed else "forward"
            changes = content["blocks"] | {"directions": directions} | changes
        settings = load_preset(dataset, None, changes)
        if wants_labels and labelled is None:
            name, old = name.replace("-with-labels", "-longer"), settings.schedule
            longer = replace(old, epochs=FOLDS * old.epochs, patience=FOLDS * old.patience)
            settings = replace(settings, schedule=longer)
        yield name, settings, wants_labels and labelled is not None


def _read() -> dict[str, Any]:
    return tomllib.loads(_FILE.read_text("utf-8"))
