"""Training a run's model or blend, and the baselines that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fastdiff._options import FitOptions
from fastdiff.datasets import Dataset
from fastdiff.distributed import ALONE
from fastdiff.tables import MOLECULE, csv_bytes
from fastdiff.training._blend import TREES, baseline_trees, network_of, train_blend
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._ensemble import TRAINING_DATA, Ensemble, Member, pooled
from fastdiff.training._experiment import Experiment
from fastdiff.training._fallback import propagation_scores
from fastdiff.training._finish import finish
from fastdiff.training._network import Network
from fastdiff.training._objectives import LOSS, Objective
from fastdiff.training._outcome import Outcome
from fastdiff.training._reporter import Listener, Note, Reporter
from fastdiff.training._results import Result, over_runs, summarize
from fastdiff.training._run_folder import SPLIT
from fastdiff.training._settings import Settings, load_preset
from fastdiff.training._work import budget, epoch_work

BASELINES = ("mlp", "gcn")
_PROPAGATION = "label-propagation"
_AS_THE_MODEL = ("epochs", "patience", "batch_size", "batch_nodes", "precision")
_ALL_SECONDS = 100  # beside a blend, the baselines share what its networks leave of these
_BASELINE_SECONDS = 20  # at most, for each


def baseline_settings(own: Settings, data: str | Dataset) -> list[Settings]:
    schedule = {key: own.values[key] for key in _AS_THE_MODEL}
    return [load_preset(data, name, schedule) for name in BASELINES if name != own.model]


@dataclass
class Comparison:
    """`main` is the network in weights.safetensors. `results` has every network that was trained.

    `summaries` has the scores that training gave, for those of `compared` that it scores.
    """

    main: Experiment
    ensemble: Ensemble
    results: dict[str, list[Result]]
    compared: dict[str, Ensemble] = field(default_factory=dict)
    summaries: dict[str, Any] = field(default_factory=dict)

    def conclude(
        self,
        dataset: Dataset,
        options: FitOptions,
        reporter: Reporter,
        folds: dict[str, Any] | None = None,
    ) -> Outcome:
        """`dataset` is whole, even where this process trained on a share of it."""
        main, ensemble, encoding = self.main, self.ensemble, dataset.encoding
        run, metrics = main.description()
        metrics |= summarize(self.results[main.title])
        if encoding or self.summaries:
            rows = [*self.compared, *self.summaries]
            metrics["baselines"] = {row: self.summaries.get(row, {}) for row in rows}
        curves = {m: [(r.history, r.best_epoch) for r in own] for m, own in self.results.items()}
        context = main.device, options, reporter
        outcome = Outcome(dataset, ensemble, self.compared, *context, curves, run, metrics)
        if folds:
            metrics["folds"] = folds
        if ensemble.members:
            metrics["blend"] = {m.name: m.weight for m in ensemble.members if m.weight}
        if encoding:
            run["summary"] = reporter.lines
            outcome.files |= ensemble.files() | {SPLIT: csv_bytes(dataset.rows)}
            outcome.keeps[SPLIT] = "SMILES" if encoding.level == MOLECULE else "ids"
            outcome.keeps |= {k: v for k, v in TRAINING_DATA.items() if k in outcome.files}
            _score(outcome, main.task.objective, main.task.metric)
        finish(outcome)
        return outcome


def compare(
    base: Experiment,
    baselines: Sequence[Settings] | None,
    options: FitOptions,
    blends: bool,
    checkpoint: Checkpoint,
    reporter: Listener,
    listener: Listener,
) -> Comparison:
    """The `listener` hears of the run's own networks, and the `reporter` of the baselines."""
    dataset, encoding, world = base.dataset, base.dataset.encoding, base.task.world
    seeds, trees = range(options.seed, options.seed + options.runs), None
    if blends:
        blend = train_blend(base, seeds, options.epochs, listener, checkpoint)
        results, trees = {each.name: each.results for each in blend.candidates}, blend.trees
        spent = sum(epoch_work(c.experiment) * len(c.results[0].history) for c in blend.candidates)
        left = max(budget(_ALL_SECONDS, dataset) - spent, budget(_BASELINE_SECONDS, dataset))
        allowed = min(left / len(BASELINES), budget(_BASELINE_SECONDS, dataset))
        found = Comparison(blend.main.experiment, blend.ensemble, results)
        if baselines is not None:
            alone = Member(blend.best.name, network_of(blend.best), blend.best.reads_labels)
            found.compared[base.settings.model] = Ensemble(None, encoding, [alone])
    else:
        saved = checkpoint.of(base.title) if encoding else checkpoint
        own = [base.for_prediction(base.train(seed, listener, saved), reporter) for seed in seeds]
        found = Comparison(base, Ensemble(Network.trained(base, own), encoding), {base.title: own})
    is_whole = world.size == 1 and not base.settings.schedule.batch_nodes  # as trees need it
    if baselines is not None and encoding and is_whole:
        if trees := trees if blends else baseline_trees(dataset, seeds):
            found.compared[TREES] = Ensemble(None, encoding, [trees])
        else:
            reporter(Note(TREES, "left out, as so many classes, targets or rows take too long"))
    for settings in baselines or ():
        name, other = settings.model, Experiment(settings, dataset, base.device, world)
        if blends and not options.epochs:
            other.stop_after(min(settings.schedule.epochs, 1 + int(allowed / epoch_work(other))))
        saved = checkpoint.of(f"baseline {name}")  # those of 0.1 start again
        own = found.results[name] = [other.train(seed, reporter, saved) for seed in seeds]
        found.compared[name] = Ensemble(Network.trained(other, own), encoding)
        found.summaries[name] = summarize(own)
    if encoding and encoding.propagates_labels:
        scores = propagation_scores(dataset, base.task, base.device)
        found.summaries[_PROPAGATION] = summarize([Result(0, 0, {}, scores, [], 0.0)])
    return found


def _score(outcome: Outcome, objective: Objective, metric: str) -> None:
    """Scores every row by what it predicts: each seed's outputs, and those of all together."""
    dataset, metrics = outcome.dataset, outcome.metrics

    def summary(outputs: torch.Tensor, y: torch.Tensor) -> dict[str, Any]:
        together, *each = (
            objective.scores(own, y, ALONE)
            | ({LOSS: float(objective.loss(own, y))} if metric == LOSS else {})
            for own in (pooled(outputs, objective.targets), *outputs)
        )
        return {
            key: over_runs([own[key] for own in each]) | {"ensemble": score}
            for key, score in together.items()
        }

    for row in (None, *outcome.compared):
        scores = metrics if row is None else metrics["baselines"][row]
        for name in ("valid", "test"):
            scores[name] = summary(outcome.outputs(name, row), dataset.splits[name].y)
    if outcome.ensemble.members:
        views, outputs_of = dataset.views["train"], outcome.ensemble.on(outcome.device)
        outputs = torch.cat([*map(outputs_of, views)], 1)
        metrics["train"] = summary(outputs, torch.cat([view.y for view in views]))
