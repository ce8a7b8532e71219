"""Training on any data, from the arguments to the run folder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastdiff._options import FitOptions
from fastdiff._printable import printable_errors
from fastdiff.distributed import current_group, describe_sharing, require_splittable, share_of
from fastdiff.models import CUSTOM
from fastdiff.tables import MOLECULE
from fastdiff.training._candidates import candidates_digest
from fastdiff.training._cross_validation import cross_validate
from fastdiff.training._experiment import INPUT, Experiment, choose_attention
from fastdiff.training._finish import run_files
from fastdiff.training._outcome import Outcome, baseline_settings, train_models
from fastdiff.training._reporter import Callback, Reporter, Scored, format_score, with_callbacks
from fastdiff.training._request import Request, content_digest
from fastdiff.training._results import over_runs
from fastdiff.training._run import Run
from fastdiff.training._run_folder import (
    KERNEL,
    LABELS,
    MOLECULES,
    REPORT,
    SPLIT,
    RunFolder,
    check_apart,
)
from fastdiff.training._scores import by_model, overall_metrics, score_run
from fastdiff.training._settings import Settings
from fastdiff.training._shared_folder import begin_together, choose_folder

_WITH_SPREADS = 3  # scores that fit on a line with their deviations
_STAND_IN_NOTICE = "Stand-in features: they are random, so these scores do not measure accuracy."
_TRAINING_DATA = {  # what each file holds of it, if the run has that file
    LABELS: "ids and labels",
    KERNEL: "fingerprints and descriptors",
    MOLECULES: "SMILES and fingerprints",
    REPORT: "this summary, and test labels without their ids",
}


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
    asked, reporter, group = request.options, request.reporter, current_group()
    listener = with_callbacks(reporter, callbacks)
    if asked.folds and group.size > 1:
        raise ValueError("--folds runs in one process; start it without torchrun")
    check_apart(asked.out, request.inputs)
    stem = Path("runs", request.name)
    folder = choose_folder(group, asked.out, stem, overwrite=asked.overwrite, resume=asked.resume)
    with folder, request.training():
        request.continue_0_1_run(group.broadcast(folder.identity_to_resume()))
        asked, (dataset, data) = request.options, request.load(group, asked.shards)
        settings = request.settings(data)
        attention = choose_attention(asked.attention, settings.model, dataset)
        is_loaded_whole = data is dataset  # a named data set is shared out as it is loaded
        share = share_of(dataset, group) if is_loaded_whole else dataset
        require_splittable(settings.model, share.train.data)
        experiment = Experiment(settings, share, request.device, group, attention)
        blends = request.blends and group.size == 1
        identity = _identity(experiment, asked, request.compares, blends, is_loaded_whole)
        checkpoint = begin_together(group, folder, identity)
        label = "saved" if request.has_tables else ""
        if folder.finished:
            reporter.say(label, f"{folder.path} is finished already")
        else:
            baselines = baseline_settings(settings, data) if request.compares else []
            _describe(experiment, baselines, blends, reporter)
            folds = None
            if asked.folds:
                folds = cross_validate(request, asked.folds, attention, checkpoint)
            outcome = train_models(
                experiment, baselines, asked, blends, checkpoint, reporter, listener
            )
            if group.is_first:
                _conclude(replace(outcome, dataset=dataset), folds, folder, reporter)
            saved = f"{folder.path}, with a report in {REPORT}"
            reporter.say(label, saved if request.has_tables else f"Saved to {folder.path}")
    if not group.is_first:  # only the command starts several processes, and it needs no run
        return None  # type: ignore[return-value]
    return Run(folder.path, asked.model if settings.model == CUSTOM else None)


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
    settings, dataset, group = experiment.settings, experiment.dataset, experiment.task.group
    device, backend = experiment.device, experiment.backend
    label = "model" if dataset.encoding else ""
    values = " ".join(f"{key}={value}" for key, value in settings.values.items())
    if blends:
        members = f"forms of {settings.model} and boosted trees, on {device} ({backend})"
        reporter.say(label, f"a blend of {members}; --model trains one network alone")
    elif dataset.encoding:
        reporter.say(label, f"{settings.model} on {device} ({backend}): {values}")
    else:
        where = f"device {device}, back end {backend}"
        reporter.say(label, f"{settings.model} on {settings.dataset}, {where}")
        reporter.say(label, values)
    if group.size > 1:
        reporter.say(label, describe_sharing(dataset.train.data, group))
    reporter.say("memory", experiment.check_memory())
    for baseline in baselines if group.size == 1 else ():
        try:  # a baseline keeps its size when the model is made smaller
            Experiment(baseline, dataset, device).check_memory()
        except MemoryError as error:
            name = baseline.model
            error.add_note(f"it is the baseline {name} that needs this, so --no-baselines helps")
            raise


def _conclude(
    outcome: Outcome, folds: dict[str, Any] | None, folder: RunFolder, reporter: Reporter
) -> None:
    """Scores the run and saves it. The scores are shown last, since printing them may fail."""
    dataset, main = outcome.dataset, outcome.main
    metrics = main.heading() | score_run(outcome) | ({"folds": folds} if folds else {})
    files = run_files(outcome, metrics, reporter)
    run = main.description() | ({"summary": reporter.lines} if dataset.encoding else {})
    folder.save(run, metrics, outcome.results[main.title], files)

    if "baselines" in metrics:
        _tabulate(reporter, "test scores", by_model(outcome.name, metrics))
    else:
        _tabulate(reporter, "split", {split: metrics[split] for split in (*dataset.splits, "test")})
    if dataset.encoding and (seeds := len(outcome.results[main.title])) > 1:
        for key in overall_metrics(metrics["test"])[:1]:
            alone = format_score(over_runs(metrics["test"][key]["runs"]))
            reporter.say("seeds", f"the scores are of the {seeds} together; one has {key} {alone}")
    if folds:
        title = f"over {folds['count']} folds"
        _tabulate(reporter, title, by_model(outcome.name, folds), _WITH_SPREADS)
    if dataset.stand_in_features:
        reporter.say("", _STAND_IN_NOTICE)
    if dataset.encoding:
        ids = "SMILES" if dataset.encoding.level == MOLECULE else "ids"
        kept = {SPLIT: ids} | _TRAINING_DATA
        listed = ", ".join(f"{name} ({what})" for name, what in kept.items() if name in files)
        reporter.say("keeps", f"of the training data: {listed}")


def _tabulate(
    reporter: Reporter, title: str, rows: dict[str, Any], most: int | None = None
) -> None:
    """With the first `most` of the metrics that every row has."""
    metrics = overall_metrics(next(iter(rows.values())))
    if shown := [key for key in metrics if all(key in row for row in rows.values())][:most]:
        cells = {name: [row[key] for key in shown] for name, row in rows.items()}
        reporter(Scored([title, *shown], cells))
