"""Training on any data, from the arguments to the run folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fastdiff._options import FitOptions
from fastdiff._printable import printable_errors
from fastdiff.datasets import Dataset
from fastdiff.distributed import current_group, describe_sharing, require_splittable, share_of
from fastdiff.models import CUSTOM
from fastdiff.tables import MOLECULE, csv_bytes
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._ensemble import Ensemble
from fastdiff.training._experiment import INPUT, Experiment, choose_attention
from fastdiff.training._fallback import propagation_scores
from fastdiff.training._finish import finish
from fastdiff.training._network import Network
from fastdiff.training._objectives import LOSS
from fastdiff.training._outcome import Outcome
from fastdiff.training._reporter import Callback, Listener, Reporter, Scored, with_callbacks
from fastdiff.training._request import Request, content_digest
from fastdiff.training._results import Result, summarize
from fastdiff.training._run import Run
from fastdiff.training._run_folder import (
    CURVES,
    LABELS,
    SPLIT,
    RunFolder,
    check_apart,
    encoding_files,
)
from fastdiff.training._settings import Settings, load_preset
from fastdiff.training._shared_folder import begin_together, choose_folder

BASELINES = ("mlp", "gcn")
_PROPAGATION = "label-propagation"
_AS_THE_MODEL = ("epochs", "patience", "batch_size", "batch_nodes", "precision")  # for baselines
_STAND_IN_NOTICE = "Stand-in features: they are random, so these scores do not measure accuracy."


@printable_errors()
def fit(
    nodes: Any = None,
    edges: Any = None,
    *,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Train a model, write its run folder and return the `Run`.

    Args:
        nodes, edges: Two tables, each a path or a DataFrame. In place of both, a `Dataset`, the
            name of one, a prepared file or a PyG graph. For molecules, pass `molecules=`.
        callbacks: Each is called after every epoch of the model, with an object that has `model`,
            `seed`, `number`, `train_loss`, `valid_loss` and `valid_score`.
        quiet: Print no summary and no progress.
        options: Every flag of `fastdiff train` is a keyword, such as `target=`, `out=`, `runs=`,
            `epochs=` or `resume=`, and `settings={...}` changes the preset. `model=` is a name
            from `fastdiff list`, or a function of `in_channels` and `out_channels` that makes any
            module which is called as `module(x, edge_index)`.
    """
    request = Request(FitOptions, nodes, edges, options, quiet)
    listener = with_callbacks(request.reporter, callbacks)
    asked, world, say = request.options, current_group(), request.reporter.say
    check_apart(asked.out, request.inputs)
    stem = Path("runs", request.name)
    folder = choose_folder(world, asked.out, stem, overwrite=asked.overwrite, resume=asked.resume)
    with folder, request.training():
        began = world.announce(folder.identity_to_resume())
        as_in_0_1 = request.has_tables and began is not None and "attention" not in began
        dataset, data = request.load(world, asked.shards, as_in_0_1)
        own = request.settings(data)
        attention = INPUT if as_in_0_1 else choose_attention(asked.attention, own.model, dataset)
        share = share_of(dataset, world) if data is dataset else dataset
        require_splittable(own.model, share.train.data)
        experiment = Experiment(own, share, request.device, world, attention)
        seeds = list(range(asked.seed, asked.seed + asked.runs))
        compares = request.has_tables if asked.baselines is None else asked.baselines

        identity = _identity(experiment, seeds, compares, data is dataset)
        if not as_in_0_1 and (request.has_tables or attention != INPUT):
            identity["attention"] = attention
        if asked.metric:
            identity["metric"] = asked.metric
        checkpoint = begin_together(world, folder, identity)
        label = "saved" * request.has_tables
        if folder.finished:
            say(label, f"{folder.path} is finished already")
        else:
            schedule = {key: own.values[key] for key in _AS_THE_MODEL}
            names = [name for name in BASELINES if compares and name != own.model]
            others = [load_preset(data, name, schedule) for name in names]
            _describe(experiment, others, request.reporter)
            results, networks = _train(
                experiment, others, seeds, checkpoint, request.reporter, listener
            )
            scores = _scores(experiment, results)
            if world.is_first:
                _save_and_show(request, dataset, experiment, results, networks, scores, folder)
            curves = f"{folder.path}, with learning curves in {CURVES}"
            say(label, curves if request.has_tables else f"Saved to {folder.path}")
    if not world.is_first:  # only the command starts several processes, and it needs no run
        return None  # type: ignore[return-value]
    return Run(folder.path, asked.model if own.model == CUSTOM else None)


def _identity(
    experiment: Experiment, seeds: list[int], compares: bool, by_content: bool
) -> dict[str, Any]:
    """What must be the same for a run to resume."""
    settings, dataset = experiment.settings, experiment.dataset
    identity: dict[str, Any] = {"model": settings.model, "seeds": seeds} | settings.values
    if dataset.encoding:
        identity["outputs"] = {target.name: target.width for target in dataset.encoding.targets}
    else:
        identity["dataset"] = str(Path(settings.dataset))
    if dataset.encoding or compares:
        identity["baselines"] = compares
    if by_content:
        identity["data"] = content_digest(dataset)
    if settings.model == CUSTOM:
        identity["layers"] = experiment.layers()
    return identity


def _describe(experiment: Experiment, baselines: Sequence[Settings], reporter: Reporter) -> None:
    """Says what will be trained, and refuses what will not fit in memory."""
    own, dataset, world = experiment.settings, experiment.dataset, experiment.task.world
    device, backend, label = experiment.device, experiment.backend, "model" * bool(dataset.encoding)
    values = " ".join(f"{key}={value}" for key, value in own.values.items())
    if dataset.encoding:
        reporter.say(label, f"{own.model} on {device} ({backend}): {values}")
    else:
        reporter.say(label, f"{own.model} on {own.dataset}, device {device}, back end {backend}")
        reporter.say(label, values)
    if world.size > 1:
        reporter.say(label, describe_sharing(dataset.train.data, world))
    reporter.say("memory", experiment.check_memory())
    for settings in baselines if world.size == 1 else ():
        try:  # a baseline keeps its size when the model is made smaller
            Experiment(settings, dataset, device).check_memory()
        except MemoryError as error:
            name = settings.model
            error.add_note(f"it is the baseline {name} that needs this, so --no-baselines helps")
            raise


def _train(
    experiment: Experiment,
    baselines: Sequence[Settings],
    seeds: list[int],
    checkpoint: Checkpoint,
    reporter: Reporter,
    listener: Listener,
) -> tuple[dict[str, list[Result]], dict[str, Network]]:
    name, dataset = experiment.settings.model, experiment.dataset
    own = checkpoint.of(name) if dataset.encoding else checkpoint
    trained = (experiment.train(seed, listener, own) for seed in seeds)
    results = {name: [experiment.for_prediction(result, reporter) for result in trained]}
    networks = {name: _network(experiment, results[name])}
    for settings in baselines:
        other = Experiment(settings, dataset, experiment.device, experiment.task.world)
        saved = checkpoint.of(settings.model)
        results[settings.model] = [other.train(seed, reporter, saved) for seed in seeds]
        networks[settings.model] = _network(other, results[settings.model])
    return results, networks


def _network(experiment: Experiment, results: Sequence[Result]) -> Network:
    weights, entry = [result.weights for result in results], experiment.settings.entry
    return Network.rebuild(experiment.description()[0], weights, experiment.dataset.encoding, entry)


def _scores(experiment: Experiment, results: dict[str, list[Result]]) -> dict[str, Any]:
    dataset = experiment.dataset
    summaries = {model: summarize(seeds) for model, seeds in results.items()}
    if dataset.encoding and dataset.encoding.propagates_labels:
        scores = propagation_scores(dataset, experiment.task, experiment.device)
        summaries[_PROPAGATION] = summarize([Result(0, 0, {}, scores, [], 0.0)])
    return summaries


def _save_and_show(
    request: Request[FitOptions],
    dataset: Dataset,
    experiment: Experiment,
    results: dict[str, list[Result]],
    networks: dict[str, Network],
    summaries: dict[str, Any],
    folder: RunFolder,
) -> None:
    """In this order, so that a closed pipe does not cost the run."""
    encoding, reporter = dataset.encoding, request.reporter
    name, (run, metrics) = experiment.settings.model, experiment.description()
    metrics |= summaries.pop(name)
    if compares := encoding or summaries:
        metrics["baselines"] = summaries
    ensemble = Ensemble(networks.pop(name), encoding)
    compared = {model: Ensemble(network, encoding) for model, network in networks.items()}
    curves = {m: [(r.history, r.best_epoch) for r in own] for m, own in results.items()}
    context = experiment.device, request.options, reporter
    outcome = Outcome(dataset, ensemble, compared, *context, curves, run, metrics)
    if encoding:
        run["summary"] = reporter.lines
        outcome.files |= encoding_files(encoding) | {SPLIT: csv_bytes(dataset.rows)}
        outcome.keeps[SPLIT] = "SMILES" if encoding.level == MOLECULE else "ids"
        outcome.keeps |= {LABELS: "ids and labels"} if encoding.memory else {}
    finish(outcome)
    folder.save(run, metrics, results[name], outcome.files)

    shown = [key for key in metrics["test"] if ":" not in key and key != LOSS]
    rows = {split: metrics[split] for split in results[name][0].scores}
    if compares:
        rows = {model: own["test"] for model, own in ({name: metrics} | summaries).items()}
    if shown:
        cells = {row: [scores[key] for key in shown] for row, scores in rows.items()}
        reporter(Scored(["test scores" if compares else "split", *shown], cells))
    if dataset.stand_in_features:
        reporter.say("", _STAND_IN_NOTICE)
    if outcome.keeps:
        kept = ", ".join(f"{file} ({what})" for file, what in outcome.keeps.items())
        reporter.say("keeps", f"of the training data: {kept}")
