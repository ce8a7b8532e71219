"""A reproduction as Markdown and CSV."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from fastdiff.papers._cells import Store
from fastdiff.papers._layout import Entry, Panel, Reproduction
from fastdiff.papers._plot import plot
from fastdiff.papers._scores import METRICS, Score, at_common_length, score_of

_METHOD = (
    "Preset `{preset}`. A cell is the mean ± sample deviation of its runs, each at its best epoch "
    "on validation. Early stopping may end a run before the epochs shown."
)


def write_reports(
    reproduction: Reproduction, panels: Sequence[Panel], store: Store, stem: Path
) -> str:
    """Write `stem`.md, .csv and .png, and return the tables."""
    panels = [at_common_length(panel, store) for panel in panels]
    tables = markdown(reproduction, panels, store)
    heading = f"# {reproduction.title} ({reproduction.source})"
    method = _METHOD.format(preset=panels[0].entries[0].cells[0].preset)
    stem.with_suffix(".md").write_text(f"{heading}\n\n{method}\n\n{tables}", "utf-8")
    _write_csv(panels, store, stem.with_suffix(".csv"))
    plot(reproduction, panels, store, stem.with_suffix(".png"))
    return tables


def markdown(reproduction: Reproduction, panels: Sequence[Panel], store: Store) -> str:
    """The tables under their protocols. Curves over the same points share a table."""
    parts = [f"The paper finds: {reproduction.claim}"] if reproduction.claim else []
    for protocol, of_protocol in groupby(panels, lambda panel: panel.protocol):
        parts.append(f"Protocol `{protocol}`: {reproduction.protocols[protocol]}")
        for _, alike in groupby(of_protocol, lambda p: (p.axis or p.title, p.entries[0].metric)):
            parts += _table(list(alike), store)
    return "\n\n".join(parts) + "\n"


def _write_csv(panels: Sequence[Panel], store: Store, path: Path) -> None:
    """One line per entry, with scores as fractions."""
    lines = []
    for panel in panels:
        for entry in panel.entries:
            score, cell = score_of(entry, store), entry.cells[0]
            lines.append(
                {
                    "protocol": panel.protocol,
                    "panel": panel.title,
                    "row": entry.row,
                    "column": entry.column,
                    "dataset": cell.dataset,
                    "model": cell.model if cell.length() else "",
                    "preset": cell.preset,
                    "split": entry.split,
                    "metric": entry.metric,
                    "status": score.status,
                    "mean": round(score.mean, 6) if score.values else None,
                    "std": score.std and round(score.std, 6),
                    "published": entry.published,
                    "runs": len(score.values),
                    "epochs": score.epochs,
                    "mean_epochs_trained": round(score.trained, 1),
                    "error": score.error,
                }
            )
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)


def _table(panels: Sequence[Panel], store: Store) -> Iterator[str]:
    first = panels[0]
    trains = bool(first.entries[0].cells[0].length())
    lines, absent = [], []
    failures: dict[str, None] = {}
    for panel in panels:
        blank = []
        for row in panel.rows:
            entries = [entry for entry in panel.entries if entry.row == row]
            scores = [score_of(entry, store) for entry in entries]
            name = f"{panel.title}: {row}" if first.axis else row
            figures = [_published(entry) for entry in entries]
            if not any(figures) and all(score == Score() for score in scores):
                blank.append(row)
                continue
            texts, lengths = _row(entries, scores)
            lines.append([name, *texts, lengths])
            if any(figures):
                lines.append([f"*{name}, published*", *figures, ""])
            for entry, score in zip(entries, scores, strict=True):
                if score.error:
                    label = entry.column if first.axis else entry.cells[0].dataset
                    failures[f"- Failed: {name}, {label}: {score.error}"] = None
        if blank == panel.rows:
            absent.append(panel.title)
        elif blank:
            absent.append(", ".join(blank) + (f" on {panel.title}" if first.axis else ""))

    metric = METRICS[first.entries[0].metric].label
    if lines:
        yield f"**{metric}** by {first.axis}" if first.axis else f"**{first.title}** ({metric})"
        header = ["", *map(str, first.columns), "Runs x epochs"]
        rows = [header, ["---", *["--:"] * len(first.columns), "---"], *lines]
        yield "\n".join(f"| {' | '.join(row if trains else row[:-1])} |" for row in rows)
    if absent:
        yield f"Not measured: {'; '.join(absent)}."
    if failures:
        yield "\n".join(failures)


def _row(entries: Sequence[Entry], scores: Sequence[Score]) -> tuple[list[str], str]:
    """The cells, and their lengths. Any length but the row's commonest gets a mark."""
    lengths = [f"{len(score.values)} x {score.epochs}" if score.values else "" for score in scores]
    ranked = [length for length, _ in Counter(lengths).most_common() if length]
    marks = {length: f"({chr(ord('a') + rank)})" for rank, length in enumerate(ranked[1:])}
    texts = []
    for entry, score, length in zip(entries, scores, lengths, strict=True):
        metric = METRICS[entry.metric]
        words = [metric.format(score.mean) if score.values else score.status]
        if score.std is not None:
            words.append(f"± {metric.format(score.std)}")
        texts.append(" ".join([*words, marks.get(length, "")]).strip())
    return texts, "; ".join([*ranked[:1], *(f"{mark} {length}" for length, mark in marks.items())])


def _published(entry: Entry) -> str:
    """With the paper's digits, which may be one more or one fewer than ours."""
    if entry.published is None:
        return ""
    metric = METRICS[entry.metric]
    text = replace(metric, digits=max(2, metric.digits)).format(entry.published)
    return f"*{text.removesuffix('0')}*"
