"""A search with Optuna in which no test score is ever computed."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import tomlkit
from torch.nn import Module

from fastdiff._atomic import replacing
from fastdiff._extras import require
from fastdiff._locks import locked_file
from fastdiff._options import TuneOptions
from fastdiff._printable import printable_errors
from fastdiff.models import CUSTOM
from fastdiff.training._experiment import (
    TRAINING_FAILURES,
    Experiment,
    choose_attention,
    describe_unless_fatal,
)
from fastdiff.training._presets import read_preset
from fastdiff.training._reporter import Callback, with_callbacks
from fastdiff.training._request import Request, content_digest
from fastdiff.training._search_space import SearchSpace
from fastdiff.training._settings import Settings
from fastdiff.training._task import Task

FIRST_SEED = 100  # apart from the seeds that results are reported with
RANDOM_TRIALS = 6  # before the sampler starts to follow the scores
_JOURNAL_START = b'{"op_code"'


@dataclass(frozen=True)
class Trial:
    number: int  # from 1
    changes: dict[str, Any]
    score: float | None  # on validation
    error: str = ""


@dataclass(frozen=True)
class Tuned:
    """The outcome of a search. `fit(..., model=..., preset=tuned.preset)` trains the `best`."""

    model: str
    preset: Path
    best: Trial
    trials: list[Trial] = field(repr=False)


@printable_errors()
def tune(
    nodes: Any = None,
    edges: Any = None,
    *,
    callbacks: Iterable[Callback] = (),
    quiet: bool = False,
    **options: Any,
) -> Tuned:
    """Search a model's settings on validation scores, and write the best as a preset.

    Args:
        nodes: The data, as for `fit`.
        edges: The table of edges, as for `fit`.
        callbacks: Called after each epoch of each trial.
        quiet: Print nothing.
        **options: Those of `fit`, whose `settings` stay fixed. `out` is the preset to write,
            `trials` their number, and `study` the log from which a search resumes.

    Examples:
        >>> tuned = tune("synthetic-block", model="mlp", trials=2, epochs=2, quiet=True)
        >>> len(tuned.trials)
        2
    """
    request = Request(TuneOptions, nodes, edges, options, quiet)
    asked, say = request.options, partial(request.reporter.say, "")

    def show(trial: Trial, title: str = "trial") -> None:
        outcome = f"failed ({trial.error})" if trial.error else f"{trial.score:.4f}"
        values = " ".join(f"{key}={value}" for key, value in trial.changes.items())
        say(f"{title} {trial.number:>3}  {outcome}  {values}")

    out = asked.out or Path("runs", f"{request.name}.toml")
    with locked_file(out), request.training():
        if out.exists():
            read_preset(out)  # refuses any other file before the search
        search = Search(request, callbacks, asked.study or out.with_name("tune.log"))
        start, done = search.start, f"{len(search.trials)} of {asked.trials} trials done"
        say(f"{start.model} on {start.dataset}, by validation {search.metric}; {done}")
        search.run(asked.trials, show)
        search.write_preset(out)
    show(search.best, "best:")
    return Tuned(start.model, out, search.best, search.trials)


class Search:
    """The first trial is the preset as it stands, with the request's changes."""

    def __init__(
        self, request: Request[TuneOptions], callbacks: Iterable[Callback], journal: Path
    ) -> None:
        self._optuna = require("optuna")
        self._optuna.logging.set_verbosity(self._optuna.logging.ERROR)
        self._request, self._runs = request, request.options.runs
        self._listener = with_callbacks(lambda event: None, callbacks)
        self._dataset, self._data = request.load()
        self.start = self._with({})
        self._space = SearchSpace(self.start, request.options.changes)
        task = self._experiment(self.start).task
        self.metric, self._sign = task.metric, 1 if task.higher_is_better else -1

        self._study = self._optuna.create_study(
            storage=_open_journal(journal),
            study_name=self._name(),
            direction="maximize" if task.higher_is_better else "minimize",
            load_if_exists=True,
        )

    @property
    def trials(self) -> list[Trial]:
        """Those that ended, well or badly. One that was interrupted does not count."""
        ended = [trial for trial in self._study.trials if trial.state.is_finished()]
        return [
            Trial(number, trial.user_attrs["changes"], trial.value, trial.user_attrs["error"])
            for number, trial in enumerate(ended, 1)
        ]

    @property
    def best(self) -> Trial:
        scored = [trial for trial in self.trials if trial.score is not None]
        if not scored:
            raise ValueError(f"every trial failed, the last with: {self.trials[-1].error}")
        return max(scored, key=lambda trial: self._sign * (trial.score or 0))

    def run(self, count: int, on_trial: Callable[[Trial], None] = lambda trial: None) -> None:
        """Go on until `count` trials have ended, and one of them is the preset as it stands."""
        while (ended := len(self.trials)) < count or not self._has_tried_preset:
            # Seeded by the trial, so that a resumed search draws what an unbroken one would.
            self._study.sampler = self._optuna.samplers.TPESampler(
                seed=ended, n_startup_trials=RANDOM_TRIALS, constant_liar=False
            )
            trial, changes = self._draw() if self._has_tried_preset else self._preset_trial()
            score, error = None, ""
            try:
                score = self._validation_score(changes)
            except TRAINING_FAILURES as failure:
                error = describe_unless_fatal(failure)
            trial.set_user_attr("changes", changes)
            trial.set_user_attr("error", error)
            self._study.tell(trial, score, self._optuna.trial.TrialState.FAIL if error else None)
            on_trial(self.trials[-1])

    def write_preset(self, path: Path) -> None:
        """Set the model's table to the best trial. An existing preset keeps all else."""
        model, source, best = self.start.model, self.start.preset, self.best
        document = tomlkit.parse((path if path.exists() else source).read_text("utf-8-sig"))
        if not path.exists() and model != CUSTOM:
            document["default_model"] = model

        tuned = self._with(best.changes)
        shared = document.get("shared", {})
        special = {*tuned.non_default_values(), *shared, *best.changes}
        table = tomlkit.table()
        note = f"The best of {len(self.trials)} trials: validation {self.metric} {best.score:.4f}."
        table.add(tomlkit.comment(note))
        for key, value in tuned.values.items():
            is_shared = model != CUSTOM and key in shared and shared[key] == value
            if key in special and key in tuned.defaults and not is_shared:
                table[key] = "none" if value is None else value
        document[model] = table
        with replacing(path) as scratch:
            scratch.write_text(tomlkit.dumps(document), "utf-8")

    @property
    def _preset_values(self) -> dict[str, Any]:
        searched = [*self._space.distributions, *self._space.complements]
        return {key: self.start.values[key] for key in searched}

    @property
    def _has_tried_preset(self) -> bool:
        """Whether the preset's values had their trial. After an edit, they get a new one."""
        start = self._preset_values
        return any(trial.changes == start for trial in self.trials)

    def _preset_trial(self) -> tuple[Any, dict[str, Any]]:
        """The preset's own values, which the sampler learns from if they lie in its space."""
        values = self.start.values
        inside = {
            key: kind
            for key, kind in self._space.distributions.items()
            if _contains(kind, values[key])
        }
        self._study.enqueue_trial({key: values[key] for key in inside})
        return self._study.ask(inside), self._preset_values

    def _draw(self) -> tuple[Any, dict[str, Any]]:
        trial = self._study.ask(self._space.distributions)
        return trial, self._space.changes(trial.params)

    def _with(self, changes: Mapping[str, Any]) -> Settings:
        return self._request.settings(self._data, changes)

    def _experiment(self, settings: Settings) -> Experiment:
        request, dataset = self._request, self._dataset
        attention = choose_attention(request.options.attention, settings.model, dataset)
        return Experiment(settings, dataset, request.device, attention=attention)

    def _validation_score(self, changes: Mapping[str, Any]) -> float:
        experiment = self._experiment(self._with(changes))
        experiment.task = _without_evaluation(experiment.task)
        with warnings.catch_warnings(action="ignore"):  # a search is meant to visit bad settings
            results = [experiment.train(FIRST_SEED + i, self._listener) for i in range(self._runs)]
        return fmean(result.best.valid_score for result in results)

    def _name(self) -> str:
        """Searches share trials only if all that is not searched, and the space, are the same."""
        settings, space, options = self.start, self._space, self._request.options
        searched = space.distributions | space.complements
        fixed = {k: v for k, v in settings.non_default_values().items() if k not in searched}
        description = repr([sorted(fixed.items()), sorted(searched.items()), self._runs])
        description += (options.metric or "") + (options.attention or "")
        if self._data is self._dataset:
            description += content_digest(self._dataset)
        if settings.model == CUSTOM:
            description += self._experiment(settings).layers()
        digest = hashlib.sha256(description.encode()).hexdigest()[:12]
        return f"{settings.dataset} {settings.model} {digest}"


def _open_journal(path: Path) -> Any:
    """Optuna would append to a line that a kill or a full disk cut short, and so spoil it."""
    journals = require("optuna.storages.journal")
    path.parent.mkdir(parents=True, exist_ok=True)
    content = path.read_bytes() if path.exists() else b""
    refusal = ValueError(f"{path} is damaged, or no log of trials; pass another --study")
    if not _JOURNAL_START.startswith(content[: len(_JOURNAL_START)]):
        raise refusal
    if content and not content.endswith(b"\n"):
        lock = journals.JournalFileSymlinkLock(str(path))  # another search may be in mid-line
        lock.acquire()
        try:
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        finally:
            lock.release()
    try:
        return journals.JournalStorage(journals.JournalFileBackend(str(path)))
    except json.JSONDecodeError:
        raise refusal from None


def _without_evaluation(task: Task) -> Task:
    """`evaluate` is the only method of a task that reads test data."""

    def no_scores(model: Module) -> dict[str, Any]:
        return {}

    task.evaluate = no_scores  # type: ignore[method-assign]
    return task


def _contains(distribution: Any, value: Any) -> bool:
    if hasattr(distribution, "choices"):
        return value in distribution.choices
    if value is None or not distribution.low <= value <= distribution.high:
        return False
    steps = (value - distribution.low) / distribution.step if distribution.step else 0
    return abs(steps - round(steps)) < 1e-8
