"""A trained run: its scores, its curves and its predictions."""

import base64
import html
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from torch.nn import Module

from fastdiff._atomic import is_among
from fastdiff._device import resolve_device
from fastdiff._printable import printable_errors
from fastdiff.tables import Report, check_destination, predict_rows, write_table
from fastdiff.training._curves import draw_curves
from fastdiff.training._ensemble import Ensemble
from fastdiff.training._experiment import CAN_REMEMBER, REMEMBERED
from fastdiff.training._plain_prediction import predict_splits
from fastdiff.training._reporter import Reporter, format_score
from fastdiff.training._results import Epoch
from fastdiff.training._run_folder import HISTORY, METRICS
from fastdiff.training._saved_run import SavedRun
from fastdiff.training._settings import Model

_ATTEND_GLOBALLY = (*CAN_REMEMBER, "difformer", "graphgps", "graphtrans", "diff-nonlocal")
_AS_IN_TRAINING = "remembered from training: a node depends on what its edges reach"
_WITHIN_THE_INPUT = "within the input: a node depends on every row of its graph"


def load(run: str | PathLike[str], model: Model | None = None) -> "Run":
    """The run in a folder that `fit` or `fastdiff train` wrote.

    A folder holds no code. To predict with a module of your own, pass the `model` that `fit` got.
    """
    return Run(run, model)


class Run:
    """A trained model with all that it needs to read new data. `path` is its folder."""

    @printable_errors()
    def __init__(self, path: str | PathLike[str], model: Model | None = None) -> None:
        self.path = Path(path).expanduser()
        self._saved = saved = SavedRun(self.path)
        self._ensemble = Ensemble.load(saved, model)
        self._name, self._encoding = saved.run["model"], self._ensemble.encoding

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json, such as `["test"]["roc_auc"]["mean"]`."""
        return self._saved.json(METRICS)

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row per `seed` and epoch `number`, with its losses and validation score."""
        seeds = self._saved.json(HISTORY)["seeds"]
        return pd.DataFrame({"seed": int(seed)} | row for seed in seeds for row in seeds[seed])

    @property
    def models(self) -> list[Module]:
        """Each seed's trained model, on the CPU and in evaluation mode."""
        if not self._ensemble.models:
            raise ValueError(
                f"{self.path} was trained with a module of your own, whose code it does not hold; "
                "open it in Python with fastdiff.load(folder, model=...)"
            )
        return self._ensemble.models

    @printable_errors()
    def predict(
        self,
        nodes: Any = None,
        edges: Any = None,
        *,
        molecules: Any = None,
        pairs: Any = None,
        out: str | PathLike[str] | None = None,
        device: str | None = None,
        quiet: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """The input's rows and columns with the predictions, also written to `out` if given.

        `nodes` may be a PyG graph instead of both tables. A run on a `Dataset` takes such a graph,
        a `Split` or a whole `Dataset`. `options` are the flags of `fastdiff predict`. What is
        printed unless `quiet` is also in `attrs["report"]`.
        """
        inputs = {"nodes": nodes, "edges": edges, "molecules": molecules, "pairs": pairs}
        place = None if out is None else Path(out).expanduser()
        if place is not None:
            check_destination(place)
            if is_among(place, list(inputs.values())):
                raise ValueError(f"--out {place} is one of the input files; choose another name")
        run, encoding, reporter = self._saved.run, self._encoding, Reporter(quiet)
        seeds, ensemble = len(self.models), self._ensemble.on(resolve_device(device))
        if encoding is None:
            others = [value for value in (edges, molecules, *options.values()) if value is not None]
            frame = predict_splits(None if others else nodes, pairs, run, ensemble)
            if place is not None:
                write_table(frame, place)
        else:
            reach = _WITHIN_THE_INPUT if self._name in _ATTEND_GLOBALLY else ""
            reach = _AS_IN_TRAINING if run.get("attention") == REMEMBERED else reach
            report = Report(reporter.say)
            frame = predict_rows(inputs, options, encoding, ensemble, seeds, reach, report, place)
        frame.attrs["report"] = "\n".join(reporter.lines)
        return frame

    def _repr_html_(self) -> str:
        """For notebooks: the scores, and the learning curves."""
        metrics, seeds = self.metrics, self._saved.json(HISTORY)["seeds"]
        rows = {
            key: own for key, own in metrics.items() if key.startswith(("train", "valid", "test"))
        }
        rows |= {f"test, {name}": own["test"] for name, own in metrics.get("baselines", {}).items()}
        cells = {row: {key: format_score(own[key]) for key in own} for row, own in rows.items()}
        histories = [[Epoch(**row) for row in history] for history in seeds.values()]
        curves = draw_curves(
            {self._name: list(zip(histories, metrics["best_epochs"], strict=True))}
        )
        picture = base64.b64encode(curves).decode()
        return (
            f"<p><b>{html.escape(self._name)}</b> in {html.escape(str(self.path))}</p>"
            f"{pd.DataFrame.from_dict(cells, orient='index').to_html(na_rep='')}"
            f'<img alt="learning curves" src="data:image/png;base64,{picture}">'
        )
