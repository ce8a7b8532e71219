"""A trained run: its scores, its curves and its predictions."""

import base64
import html
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from torch.nn import Module

from fastdiff._options import EvaluateOptions, ExplainOptions, PredictOptions, RunOptions
from fastdiff._printable import printable_errors
from fastdiff.tables import explain, top_links
from fastdiff.training._call import Call, trained_models
from fastdiff.training._curves import draw_curves
from fastdiff.training._ensemble import Ensemble
from fastdiff.training._reporter import format_score
from fastdiff.training._results import Epoch
from fastdiff.training._run_folder import HISTORY, METRICS, SPLIT
from fastdiff.training._saved_run import SavedRun
from fastdiff.training._settings import Model


def load(run: str | PathLike[str], model: Model | None = None) -> "Run":
    """The run in a folder that `fit` or `fastdiff train` wrote.

    Args:
        run: The folder.
        model: A folder holds no code. To predict with a module of your own, pass the `model` that
            `fit` got.

    Examples:
        >>> import fastdiff, pandas as pd
        >>> edges = pd.DataFrame({"source": range(39), "dest": range(1, 40), "cost": 0.5})
        >>> edges["cost"] *= edges.index % 7
        >>> options = {"model": "gcn", "epochs": 1, "baselines": False, "quiet": True}
        >>> _ = fastdiff.fit(edges=edges, target="cost", out="costs", **options)
        >>> fastdiff.load("costs")
        Run('costs')
    """
    return Run(run, model)


class Run:
    """A trained model with all that it needs to read new data, as `fit` and `load` return it.

    Args:
        path: The run's folder.
        model: As for `load`.

    Examples:
        >>> import fastdiff, pandas as pd
        >>> nodes = pd.DataFrame({"id": range(80), "area": [n % 9 + 0.5 for n in range(80)]})
        >>> nodes["price"] = 2.5 * nodes["area"] + nodes["id"] % 7
        >>> edges = pd.DataFrame({"source": range(79), "dest": range(1, 80)})
        >>> options = {"model": "gcn", "epochs": 2, "baselines": False, "quiet": True}
        >>> run = fastdiff.fit(nodes, edges, target="price", **options)
        >>> list(run.predict(nodes, edges, interval=0.9, quiet=True))[3:]
        ['price_pred', 'price_low', 'price_high', 'in_domain', 'error']
        >>> list(run.evaluate(nodes, edges, part="test", quiet=True))
        ['rmse', 'mae', 'r2']
        >>> len(run.embed(nodes, edges, quiet=True))
        80
        >>> sorted(run.explain(nodes, edges, of=[5], quiet=True)["name"])
        ['4', '6', 'area']
    """

    @printable_errors()
    def __init__(self, path: str | PathLike[str], model: Model | None = None) -> None:
        self.path = Path(path).expanduser()
        self._saved = saved = SavedRun(self.path)
        self._ensemble = Ensemble.load(saved, model)
        self._name = saved.run["model"]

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
        return trained_models(self._saved, self._ensemble)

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
        """The input's rows and columns, with the predictions and `in_domain`.

        Args:
            nodes: A table of nodes, as a path or a DataFrame, or a PyG graph in place of both
                tables. A run on a `Dataset` takes such a graph, a `Split`, a `Dataset` or the name
                of one, and by default its own.
            edges: A table of edges.
            molecules: A table of SMILES.
            pairs: The pairs of nodes for a link run to score.
            out: A CSV, TSV, Parquet or xlsx file to write the result to.
            device: By default a GPU if there is one.
            quiet: Print nothing. The lines are in the result's `attrs["report"]` either way.
            **options: The other flags of `fastdiff predict`. `interval=0.9` adds `TARGET_low` and
                `TARGET_high` to a regression. For a link run, `top=10, of=[ids]` gives the
                likeliest new links of those nodes in place of the input's rows.
        """
        inputs = nodes, edges, molecules, pairs
        call = Call(
            self._saved, self._ensemble, PredictOptions, inputs, out, device, quiet, options
        )
        asked, inference = call.options, call.inference
        if asked.of and asked.top is None:
            raise ValueError("--of needs --top, to say how many links to find for each node")
        if asked.top is None:
            rows = call.read()
            call.report_attention()
            inference.report_limits()
            return call.reported(rows.predictions(inference.predictions, call.out))
        tables = call.read_tables("--top")
        inference.report_limits()
        describe = inference.predictions
        return call.written(top_links(tables, asked.of, asked.top, inference.log_odds, describe))

    @printable_errors()
    def evaluate(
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
    ) -> dict[str, float]:
        """The scores of `predict` on the rows that have a label, such as `{"rmse": 0.71, ...}`.

        With several targets a score is their mean, and `"rmse:NAME"` is that of one.

        Args:
            nodes: As for `predict`. Of a `Dataset`, the test splits are scored.
            edges: A table of edges.
            molecules: A table of SMILES.
            pairs: For a link run, pairs with a column `link` of 0 and 1. If all pairs are links,
                they are set against as many random pairs that are none.
            out: A JSON file to write the scores to.
            device: By default a GPU if there is one.
            quiet: Print nothing.
            **options: The other flags of `fastdiff evaluate`. `part="test"` scores only the rows
                that the run held out, and `interval=0.9` adds the intervals' `coverage`.
        """
        inputs = nodes, edges, molecules, pairs
        call = Call(
            self._saved, self._ensemble, EvaluateOptions, inputs, out, device, quiet, options
        )
        inference, part, split = call.inference, call.options.part, self.path / SPLIT
        if part is not None and self._ensemble.encoding and not split.exists():
            raise FileNotFoundError(f"--part needs {split}, which is missing")
        parts = split.read_bytes() if split.exists() else None
        scores = inference.scores(call.read().labelled(inference.output_rows, part, parts))
        return call.scored(scores)

    @printable_errors()
    def embed(
        self,
        nodes: Any = None,
        edges: Any = None,
        *,
        molecules: Any = None,
        out: str | PathLike[str] | None = None,
        device: str | None = None,
        quiet: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """A row per node, graph or molecule: its id, then `embedding_0`, `embedding_1`, ...

        These are the last hidden layer of the first seed's network. Trees have no part in them.

        Args:
            nodes: As for `predict`.
            edges: A table of edges.
            molecules: A table of SMILES.
            out: A CSV, TSV, Parquet or xlsx file to write the result to.
            device: By default a GPU if there is one.
            quiet: Print nothing.
            **options: The other flags of `fastdiff embed`.
        """
        inputs = nodes, edges, molecules, None
        call = Call(self._saved, self._ensemble, RunOptions, inputs, out, device, quiet, options)
        rows = call.read()
        call.report_blend("embedding", "of the main network alone; the predictions blend {}")
        return call.written(rows.embeddings(call.inference.embeddings))

    @printable_errors()
    def explain(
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
        """The features, neighbours or atoms behind each prediction, a row for each.

        `effect` is the `prediction` minus what the whole run, trees included, predicts without that
        `kind` and `name` of thing. `explains` is the column of `predict` that is meant.

        Args:
            nodes: A table of nodes, or a PyG graph in place of both tables.
            edges: A table of edges.
            molecules: A table of SMILES.
            pairs: The pairs of nodes for a link run to explain.
            out: A CSV, TSV, Parquet or xlsx file to write the result to.
            device: By default a GPU if there is one.
            quiet: Print nothing.
            **options: The other flags of `fastdiff explain`. `of=[ids]` chooses the rows, and
                `top=5` is how many of each kind to list for a row.
        """
        inputs = nodes, edges, molecules, pairs
        call = Call(
            self._saved, self._ensemble, ExplainOptions, inputs, out, device, quiet, options
        )
        asked, inference = call.options, call.inference
        tables = call.read_tables("explain")
        call.report_blend("explaining", "the whole blend of {}, by predicting without each thing")
        return call.written(explain(tables, asked.of, asked.top, inference.answers))

    def _repr_html_(self) -> str:
        """For notebooks: the scores, and the learning curves."""
        metrics, seeds = self.metrics, self._saved.json(HISTORY)["seeds"]
        rows = {key: metrics[key] for key in metrics if key.startswith(("train", "valid", "test"))}
        for name, scores in metrics.get("baselines", {}).items():
            rows[f"test, {name}"] = scores["test"]
        cells = {name: {key: format_score(row[key]) for key in row} for name, row in rows.items()}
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
