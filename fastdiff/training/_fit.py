"""Training on any data, from the arguments to the run folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fastdiff._options import FitOptions
from fastdiff._printable import printable_errors
from fastdiff.distributed import current_group, describe_sharing, require_splittable, share_of
from fastdiff.models import CUSTOM
from fastdiff.training._candidates import candidates_digest
from fastdiff.training._comparison import baseline_settings, compare
from fastdiff.training._cross_validation import cross_validate
from fastdiff.training._experiment import INPUT, Experiment, choose_attention
from fastdiff.training._objectives import LOSS
from fastdiff.training._outcome import Outcome
from fastdiff.training._reporter import Callback, Reporter, Scored, format_score, with_callbacks
from fastdiff.training._request import Request, content_digest
from fastdiff.training._results import over_runs
from fastdiff.training._run import Run
from fastdiff.training._run_folder import REPORT, check_apart
from fastdiff.training._settings import Settings
from fastdiff.training._shared_folder import begin_together, choose_folder

_WITH_SPREADS = 3  # scores that fit on a line with their deviations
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

    On tables, the default is a blend of several networks and boosted trees, weighted on the
    validation rows. With `model`, `preset`, `settings` or `batch_nodes`, one network is trained.

    Args:
        nodes: A table with a row per node, as a path or a DataFrame. In place of both tables, a
            `Dataset`, the name of one, a prepared file or a PyG graph. For molecules, pass
            `molecules=`.
        edges: A table with a row per edge.
        callbacks: Each is called after every epoch of a network that is no baseline, with an object
            that has `model`, `seed`, `number`, `train_loss`, `valid_loss` and `valid_score`.
        quiet: Print no summary and no progress.
        **options: Every flag of `fastdiff train` is a keyword, such as `target=`, `out=`, `runs=`,
            `epochs=` or `resume=`, and `settings={...}` changes the preset. `model=` is a name
            from `fastdiff list`, or a function of `in_channels` and `out_channels` that makes any
            module which is called as `module(x, edge_index)`.

    Examples:
        >>> import pandas as pd
        >>> import fastdiff
        >>> nodes = pd.DataFrame({"id": range(40), "age": [20, 60] * 20, "churn": [1, 0] * 20})
        >>> edges = pd.DataFrame({"source": range(38), "dest": range(2, 40)})
        >>> run = fastdiff.fit(nodes, edges, target="churn", out="run", epochs=10, quiet=True)
        >>> run.metrics["test"]["roc_auc"]["mean"]
        1.0
    """
    request = Request(FitOptions, nodes, edges, options, quiet)
    asked, reporter, world = request.options, request.reporter, current_group()
    listener, say = with_callbacks(reporter, callbacks), reporter.say
    if asked.folds and world.size > 1:
        raise ValueError("--folds runs in one process; start it without torchrun")
    check_apart(asked.out, request.inputs)
    stem = Path("runs", request.name)
    folder = choose_folder(world, asked.out, stem, overwrite=asked.overwrite, resume=asked.resume)
    with folder, request.training():
        request.follow(world.broadcast(folder.identity_to_resume()))
        asked, (dataset, data) = request.options, request.load(world, asked.shards)
        own = request.settings(data)
        attention = choose_attention(asked.attention, own.model, dataset)
        share = share_of(dataset, world) if data is dataset else dataset
        require_splittable(own.model, share.train.data)
        experiment = Experiment(own, share, request.device, world, attention)
        blends = request.blends and world.size == 1
        identity = _identity(experiment, asked, request.compares, blends, data is dataset)
        checkpoint = begin_together(world, folder, identity)
        label = "saved" * request.has_tables
        if folder.finished:
            say(label, f"{folder.path} is finished already")
        else:
            others = baseline_settings(own, data) if request.compares else None
            _describe(experiment, others or (), blends, reporter)
            folds = cross_validate(request, attention, checkpoint) if asked.folds else None
            found = compare(experiment, others, asked, blends, checkpoint, reporter, listener)
            if world.is_first:  # Saving comes first, so that a closed pipe does not cost the run.
                outcome = found.conclude(dataset, asked, reporter, folds)
                results = found.results[found.main.title]
                folder.save(outcome.run, outcome.metrics, results, outcome.files)
                _show(outcome)
            saved = f"{folder.path}, with a report in {REPORT}"
            say(label, saved if request.has_tables else f"Saved to {folder.path}")
    if not world.is_first:  # only the command starts several processes, and it needs no run
        return None  # type: ignore[return-value]
    return Run(folder.path, asked.model if own.model == CUSTOM else None)


def _identity(
    experiment: Experiment, asked: FitOptions, compares: bool, blends: bool, by_content: bool
) -> dict[str, Any]:
    """What must be the same for a run to resume."""
    settings, dataset = experiment.settings, experiment.dataset
    seeds = list(range(asked.seed, asked.seed + asked.runs))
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
    if dataset.encoding or experiment.attention != INPUT:
        identity["attention"] = experiment.attention
    if blends:
        identity |= {"blend": candidates_digest(), "epochs": asked.epochs}
    return identity | {key: vars(asked)[key] for key in ("metric", "folds") if vars(asked)[key]}


def _describe(
    experiment: Experiment, baselines: Sequence[Settings], blends: bool, reporter: Reporter
) -> None:
    """Says what will be trained, and refuses what will not fit in memory."""
    own, dataset, world = experiment.settings, experiment.dataset, experiment.task.world
    device, backend, label = experiment.device, experiment.backend, "model" * bool(dataset.encoding)
    values = " ".join(f"{key}={value}" for key, value in own.values.items())
    if blends:
        members = f"forms of {own.model} and boosted trees, on {device} ({backend})"
        reporter.say(label, f"a blend of {members}; --model trains one network alone")
    elif dataset.encoding:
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


def _show(outcome: Outcome) -> None:
    metrics, reporter, dataset = outcome.metrics, outcome.reporter, outcome.dataset
    name = "blend" if outcome.ensemble.members else metrics["model"]
    if "baselines" in metrics:
        _tabulate(reporter, "test scores", _by_model(name, metrics))
    else:
        _tabulate(reporter, "split", {split: metrics[split] for split in (*dataset.splits, "test")})
    if dataset.encoding and (seeds := outcome.options.runs) > 1:
        for key in _shown(metrics["test"])[:1]:
            alone = format_score(over_runs(metrics["test"][key]["runs"]))
            reporter.say("seeds", f"the scores are of the {seeds} together; one has {key} {alone}")
    if folds := metrics.get("folds"):
        _tabulate(reporter, f"over {folds['count']} folds", _by_model(name, folds), _WITH_SPREADS)
    if dataset.stand_in_features:
        reporter.say("", _STAND_IN_NOTICE)
    if outcome.keeps:
        kept = ", ".join(f"{file} ({what})" for file, what in outcome.keeps.items())
        reporter.say("keeps", f"of the training data: {kept}")


def _by_model(name: str, metrics: dict[str, Any]) -> dict[str, Any]:
    return {row: scores["test"] for row, scores in ({name: metrics} | metrics["baselines"]).items()}


def _shown(scores: dict[str, Any]) -> list[str]:
    return [key for key in scores if ":" not in key and key != LOSS]


def _tabulate(
    reporter: Reporter, title: str, rows: dict[str, Any], most: int | None = None
) -> None:
    keys = _shown(next(iter(rows.values())))
    if shown := [key for key in keys if all(key in own for own in rows.values())][:most]:
        reporter(Scored([title, *shown], {k: [own[m] for m in shown] for k, own in rows.items()}))
