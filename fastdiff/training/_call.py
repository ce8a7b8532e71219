"""One call of a run's `predict`, `evaluate`, `embed` or `explain`: its arguments and its output."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import pandas as pd
from torch.nn import Module

from fastdiff._atomic import is_among, replacing
from fastdiff._device import resolve_device
from fastdiff._options import EvaluateOptions, Inputs, RunOptions, names_of, parse_options
from fastdiff.tables import MOLECULE, SUFFIXES, NewTables, Report, check_destination, write_table
from fastdiff.training._ensemble import Ensemble
from fastdiff.training._experiment import CAN_REMEMBER, REMEMBERED
from fastdiff.training._inference import Inference
from fastdiff.training._new_splits import NewSplits
from fastdiff.training._reporter import Reporter
from fastdiff.training._run_folder import FILES
from fastdiff.training._saved_run import SavedRun

O = TypeVar("O", bound=RunOptions)  # noqa: E741

_ATTEND_GLOBALLY = (*CAN_REMEMBER, "difformer", "graphgps", "graphtrans", "diff-nonlocal")
_AS_IN_TRAINING = "remembered from training: a node depends on what its edges reach"
_WITHIN_THE_INPUT = "within the input: a node depends on every row of its graph"


class Call(Generic[O]):
    """`options` are the keywords that are `declared`. The others say how to read the `inputs`.

    Those are the nodes, edges, molecules and pairs.
    """

    def __init__(
        self,
        saved: SavedRun,
        ensemble: Ensemble,
        declared: type[O],
        inputs: Sequence[Any],
        out: str | PathLike[str] | None,
        device: str | None,
        quiet: bool,
        keywords: dict[str, Any],
    ) -> None:
        trained_models(saved, ensemble)
        given = {name: keywords.pop(name) for name in names_of(declared) if name in keywords}
        self.options, self._keywords = parse_options(declared, given), keywords
        self._inputs = dict(zip(names_of(Inputs), inputs, strict=True))
        self._run, self._encoding, self._members = saved.run, ensemble.encoding, ensemble.members
        if self._encoding and self.options.data_dir:
            raise ValueError("--data-dir is for a run on a named data set")
        self.out = None if out is None else Path(out).expanduser()
        if self.out is not None:
            check_destination(self.out, (".json",) if declared is EvaluateOptions else SUFFIXES)
            if is_among(self.out, list(self._inputs.values())):
                raise ValueError(f"--out {self.out} is one of the input files; choose another name")
            if is_among(self.out, [saved.path / name for name in FILES]):
                raise ValueError(f"--out {self.out} is a file of the run; choose another name")
        self._reporter = Reporter(quiet)
        self._report = Report(self._reporter.say)
        interval, share = (getattr(self.options, name, None) for name in ("interval", "link_share"))
        self.inference = Inference(
            saved, ensemble, resolve_device(device), self._report, interval, share
        )

    def read(self) -> NewTables | NewSplits:
        if self._encoding is None:
            data_dir = self.options.data_dir
            return NewSplits(self._inputs, self._keywords, self._run, data_dir, self._report)
        return NewTables(self._inputs, self._keywords, self._encoding, self._report)

    def read_tables(self, purpose: str) -> NewTables:
        if self._encoding is None:
            raise ValueError(
                f"{purpose} needs a run on tables, molecules or a PyG graph, but this one was "
                f"trained on the data set {self._run['dataset']}"
            )
        return cast(NewTables, self.read())

    def report_attention(self) -> None:
        is_graph = self._encoding and self._encoding.level != MOLECULE
        if is_graph and self._run["model"] in _ATTEND_GLOBALLY:
            remembers = self._run.get("attention") == REMEMBERED
            self._report.say("attention", _AS_IN_TRAINING if remembers else _WITHIN_THE_INPUT)

    def report_blend(self, label: str, text: str) -> None:
        """`text` has a place for the names of the members."""
        if names := [member.name for member in self._members]:
            self._report.say(label, text.format(", ".join(names)))

    def reported(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs["report"] = "\n".join(self._reporter.lines)
        return frame

    def written(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.out is not None:
            write_table(frame, self.out)
            self._report.say("written", f"{len(frame):,} rows to {self.out}")
        return self.reported(frame)

    def scored(self, scores: dict[str, float]) -> dict[str, float]:
        if self.out is not None:
            self.out.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.out) as scratch:
                scratch.write_text(json.dumps(scores, indent=2) + "\n")
        for name in sorted(scores, key=lambda name: ":" in name):
            self._report.say(name, f"{scores[name]:.4f}")
        return scores


def trained_models(saved: SavedRun, ensemble: Ensemble) -> list[Module]:
    if not ensemble.models:
        raise ValueError(
            f"{saved.path} was trained with a module of your own, whose code it does not hold; "
            "open it in Python with fastdiff.load(folder, model=...)"
        )
    return ensemble.models
