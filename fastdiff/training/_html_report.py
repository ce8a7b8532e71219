"""report.html: one file that loads nothing and runs nothing. All text in it is escaped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import chain
from typing import Any

import numpy as np

from fastdiff.tables import LINK
from fastdiff.training._evaluation import Column, Evaluation
from fastdiff.training._outcome import Outcome
from fastdiff.training._plots import MOST_SERIES, Series, plot
from fastdiff.training._reporter import format_score
from fastdiff.training._results import Epoch
from fastdiff.training._scores import by_model, overall_metrics

_MOST_TARGETS, _MOST_CLASSES, _LONGEST_NAME = 12, 20, 40
_BINS, _LEAST_IN_A_BIN = 10, 15
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}: a fastdiff run</title><style>{style}</style></head>
<body><h1>{title}</h1>
{body}
</body></html>
"""
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; }
body { max-width: 1240px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; }
h2 { font-size: 1.15em; margin: 1.8em 0 .6em; border-bottom: 1px solid #ddd; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2em .7em; text-align: right; border-bottom: 1px solid #eee; }
tr > :first-child { text-align: left; }
td[colspan] { text-align: center; }
figure { margin: 0; max-width: 100%; overflow-x: auto; }
figcaption { font-weight: 600; text-align: center; }
pre { white-space: pre-wrap; font-size: 13px; background: #f6f6f6; padding: 1em; }
.row { display: flex; flex-wrap: wrap; gap: 1em; }
.plot { width: 312px; text-align: center; }
.plot p { margin: 0; font-size: 13px; }
.plot span { display: inline-block; margin: 0 .3em; }
text { font-size: 11px; text-anchor: middle; fill: #333; }
text.end { text-anchor: end; }
path { fill: none; stroke-linecap: round; stroke-linejoin: round; }
.grid { stroke: #e4e4e4; }
.diagonal { stroke: #888; stroke-dasharray: 4 4; }
.line { stroke-width: 1.5; }
.marks { stroke-width: 6; }
.cloud { stroke-width: 3; stroke-opacity: .7; }
"""


def report_html(
    outcome: Outcome, metrics: Mapping[str, Any], tested: Evaluation | None, summary: Sequence[str]
) -> str:
    encoding = outcome.dataset.encoding
    names = [target.name for target in encoding.targets] if encoding else [metrics["dataset"]]
    title = _short(", ".join(names), 80)
    parts = [*_scores(f"{outcome.name} (this run)", metrics)]
    if outcome.dataset.stand_in_features:
        parts.append("<p>The features are random stand-ins, so these scores mean nothing.</p>")
    if encoding and encoding.level == LINK:
        parts.append(
            "<p>The table sets links against non-links between nodes that are as busy, which is "
            "hard. The plots set them against random pairs, as the probabilities do.</p>"
        )
    if tested:
        parts += _of_targets(tested)
    curves = (_curves(model, seeds) for model, seeds in outcome.curves.items())
    parts += ["<h2>Learning curves</h2>", _row(curves), "<h2>Summary</h2>"]
    parts.append(f"<pre>{escape(chr(10).join(summary))}</pre>")
    return _PAGE.format(title=escape(title), style=_STYLE, body="\n".join(parts))


def _scores(run: str, metrics: Mapping[str, Any]) -> Iterator[str]:
    def table(corner: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
        columns = overall_metrics(dict.fromkeys(chain(*rows.values())))
        cells = (
            [name, *(format_score(row[key]) if key in row else "" for key in columns)]
            for name, row in rows.items()
        )
        return _table([corner, *columns], cells)

    yield "<h2>Test scores</h2>"
    yield table("model", by_model(run, metrics))
    if weights := metrics.get("blend"):
        members = ", ".join(f"{name} ({weight:.0%})" for name, weight in weights.items())
        yield f"<p>The blend is weighted on validation: {escape(members)}.</p>"
    if folds := metrics.get("folds"):
        yield f"<h2>Cross-validation over {folds['count']:d} folds</h2>"
        yield table("model", by_model(run, folds))
    yield "<h2>This run by split and target</h2>"
    rows = {key: metrics[key] for key in metrics if key.startswith(("valid", "test"))}
    for key, score in metrics["test"].items():
        metric, _, target = key.partition(":")
        if target:
            rows.setdefault(f"test of {target}", {})[metric] = score
    yield table("rows", rows)


def _of_targets(tested: Evaluation) -> Iterator[str]:
    columns = [*tested.columns()]
    for column in columns[:_MOST_TARGETS]:
        target, correction = column.target, column.correction
        yield f"<h2>{escape(target.name)} on {len(column.labels):,} test rows</h2>"
        if not target.classes:
            points = Series("", column.labels, column.values[:, 0], line=False, marks=True)
            yield _row([plot("Parity plot", "true", "predicted", [points], diagonal=True)])
            continue
        if correction.rare is not None:
            rule = f"{target.classes[correction.rare]} is predicted from a probability of"
            rule += f" {correction.threshold:.3g}"
            yield f"<p>The rare class {escape(rule)}, chosen on validation.</p>"
        yield _row(_of_classes(column))
    if rest := columns[_MOST_TARGETS:]:
        yield f"<p>{len(rest):,} more targets have their scores above, but no plots.</p>"


def _of_classes(column: Column) -> Iterator[str]:
    from sklearn.metrics import precision_recall_curve, roc_curve  # slow to import

    probabilities, labels, predictions = (
        column.values,
        column.labels.astype(int),
        column.predictions,
    )
    names = [_short(name, _LONGEST_NAME) for name in column.target.classes or ()]
    sizes = np.bincount(labels, minlength=len(names))
    commonest = np.argsort(-sizes, kind="stable")
    yield _confusion(names, np.sort(commonest[:_MOST_CLASSES]), labels, predictions)
    if (sizes > 0).sum() < 2:
        return
    shown = np.sort(commonest[: min(MOST_SERIES, (sizes > 0).sum())])
    if len(names) == 2:
        shown = np.array([column.positive])
    tasks = [(f"class {names[k]}", labels == k, probabilities[:, k]) for k in shown]
    curves = [Series(name, *roc_curve(*task)[:2]) for name, *task in tasks]
    yield plot("ROC curve", "false positive rate", "true positive rate", curves, diagonal=True)
    points = ((name, precision_recall_curve(*task)) for name, *task in tasks)
    curves = [Series(name, recall[:-1], precision[:-1]) for name, (precision, recall, _) in points]
    yield plot("Precision and recall", "recall", "precision", curves)
    name, is_member, probability = tasks[0]
    if len(names) > 2:
        name, is_member, probability = (
            "the predicted class",
            labels == predictions,
            probabilities.max(1),
        )
    bins = np.array_split(
        probability.argsort(), np.clip(len(probability) // _LEAST_IN_A_BIN, 1, _BINS)
    )
    predicted, observed = (
        [values[rows].mean() for rows in bins] for values in (probability, is_member)
    )
    reliability = [Series(name, predicted, observed, marks=True)]
    yield plot("Calibration", "predicted probability", "observed share", reliability, diagonal=True)


def _confusion(
    names: Sequence[str], shown: np.ndarray, labels: np.ndarray, predictions: np.ndarray
) -> str:
    counts = np.bincount(labels * len(names) + predictions, minlength=len(names) ** 2)
    counts = counts.reshape(len(names), -1)
    head = "".join(f"<th>{escape(names[k])}</th>" for k in shown)
    rows = (
        f"<tr><th>{escape(names[k])}</th>"
        + "".join(
            f'<td style="background:rgba(33,102,172,{count / max(counts[k].sum(), 1) / 2:.2f})">'
            f"{count:,}</td>"
            for count in counts[k, shown]
        )
        + "</tr>"
        for k in shown
    )
    some = f" of the {len(shown)} commonest classes" if len(shown) < len(names) else ""
    return (
        f"<figure><figcaption>Confusion matrix{some}</figcaption><table><tr><td></td>"
        f'<td colspan="{len(shown)}">predicted</td></tr><tr><td>true</td>{head}</tr>'
        f"{''.join(rows)}</table></figure>"
    )


def _curves(model: str, seeds: Sequence[tuple[Sequence[Epoch], int]]) -> str:
    series = []
    for history, selected in seeds:
        numbers, best = [epoch.number for epoch in history], history[selected - 1]
        series += [
            Series("training", numbers, [epoch.train_loss for epoch in history]),
            Series("validation", numbers, [epoch.valid_loss for epoch in history]),
            Series("selected", [best.number], [best.valid_loss], line=False, marks=True),
        ]
    return plot(model, "epoch", "loss", series)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(f"<th>{escape(name)}</th>" for name in header)]
    for name, *cells in rows:
        lines.append(f"<th>{escape(name)}</th>" + "".join(f"<td>{escape(c)}</td>" for c in cells))
    return f"<figure><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></figure>"


def _row(figures: Iterable[str]) -> str:
    return f'<div class="row">{"".join(figures)}</div>'


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
