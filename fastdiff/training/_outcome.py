"""Training a run's network or blend, and the baselines that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from fastdiff._options import FitOptions
from fastdiff.datasets import Dataset
from fastdiff.training._blend import TREES, baseline_trees, train_blend
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._ensemble import Ensemble
from fastdiff.training._experiment import Experiment
from fastdiff.training._label_propagation import propagation_scores
from fastdiff.training._network import TrainedNetwork
from fastdiff.training._reporter import Listener, Note
from fastdiff.training._results import Curves, Result, summarize
from fastdiff.training._settings import Settings, load_preset
from fastdiff.training._work import budget, epoch_work

_BASELINES = ("mlp", "gcn")
_AS_THE_MODEL = ("epochs", "patience", "batch_size", "batch_nodes", "precision")
_ALL_SECONDS = 100  # beside a blend, the baselines share what its networks leave of these
_BASELINE_SECONDS = 20  # at most, for each


@dataclass
class Outcome:
    """All that a run has trained.

    `main` is the network in weights.safetensors, and `results` has the seeds of every network.
    `baselines` predict for comparison. `baseline_scores` are those that training itself gave.
    """

    dataset: Dataset
    main: Experiment
    ensemble: Ensemble
    results: dict[str, list[Result]]
    baselines: dict[str, Ensemble] = field(default_factory=dict)
    baseline_scores: dict[str, Any] = field(default_factory=dict)
    _outputs: dict[tuple[str, str | None], Tensor] = field(default_factory=dict)

    def outputs(self, split: str, baseline: str | None = None) -> Tensor:
        """The outputs [seeds, P, width] of the run, or of a baseline, on a split of the data."""
        if (split, baseline) not in self._outputs:
            ensemble = self.ensemble if baseline is None else self.baselines[baseline]
            predict = ensemble.on(self.main.device)
            self._outputs[split, baseline] = predict(self.dataset.splits[split])
        return self._outputs[split, baseline]

    @property
    def name(self) -> str:
        return "blend" if self.ensemble.members else self.main.settings.model

    @property
    def curves(self) -> Curves:
        return {
            name: [(result.history, result.best_epoch) for result in results]
            for name, results in self.results.items()
        }


def baseline_settings(settings: Settings, data: str | Dataset) -> list[Settings]:
    schedule = {key: settings.values[key] for key in _AS_THE_MODEL}
    return [load_preset(data, name, schedule) for name in _BASELINES if name != settings.model]


def train_models(
    base: Experiment,
    baselines: Sequence[Settings],
    options: FitOptions,
    blends: bool,
    checkpoint: Checkpoint,
    reporter: Listener,
    listener: Listener,
) -> Outcome:
    """The `listener` hears of the run's own networks, and the `reporter` of the baselines."""
    dataset, encoding, group = base.dataset, base.dataset.encoding, base.task.group
    seeds = range(options.seed, options.seed + options.runs)
    blend = train_blend(base, seeds, options.epochs, listener, checkpoint) if blends else None
    if blend:
        results = {candidate.name: candidate.results for candidate in blend.candidates}
        outcome = Outcome(dataset, blend.main, blend.ensemble, results)
        if baselines:
            outcome.baselines[base.settings.model] = Ensemble(None, encoding, [blend.best])
    else:
        saved = checkpoint.of(base.title) if encoding else checkpoint
        trained = [
            base.for_prediction(base.train(seed, listener, saved), reporter) for seed in seeds
        ]
        ensemble = Ensemble(TrainedNetwork.of(base, trained), encoding)
        outcome = Outcome(dataset, base, ensemble, {base.title: trained})

    if baselines and encoding and group.size == 1 and not base.settings.schedule.batch_nodes:
        if trees := blend.trees if blend else baseline_trees(dataset, seeds):
            outcome.baselines[TREES] = Ensemble(None, encoding, [trees])
        else:
            reporter(Note(TREES, "left out, as so many classes, targets or rows take too long"))
    for settings in baselines:
        name, baseline = settings.model, Experiment(settings, dataset, base.device, group)
        if blend and not options.epochs:
            affordable = 1 + int(_baseline_budget(dataset, blend.work) / epoch_work(baseline))
            baseline.stop_after(min(settings.schedule.epochs, affordable))
        saved = checkpoint.of(f"baseline {name}")  # a checkpoint of 0.1.0 has no such name
        trained = outcome.results[name] = [baseline.train(seed, reporter, saved) for seed in seeds]
        outcome.baselines[name] = Ensemble(TrainedNetwork.of(baseline, trained), encoding)
        outcome.baseline_scores[name] = summarize(trained)
    if encoding and encoding.propagates_labels:
        result = Result(0, 0, {}, propagation_scores(dataset, base.task, base.device), [], 0.0)
        outcome.baseline_scores["label-propagation"] = summarize([result])
    return outcome


def _baseline_budget(dataset: Dataset, spent: float) -> float:
    """The work that each baseline gets, after a blend has `spent` so much."""
    most = budget(_BASELINE_SECONDS, dataset)
    left = max(budget(_ALL_SECONDS, dataset) - spent, most)
    return min(left / len(_BASELINES), most)
