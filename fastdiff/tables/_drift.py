"""How new data differs from the training data."""

from typing import Any

import numpy as np

from fastdiff.tables._features import MAX_DEVIATIONS, Category, Encoder, Number, Values
from fastdiff.tables._report import Report
from fastdiff.tables._subgraph import Subgraph
from fastdiff.tables.reading._spelling import counted, listing

Profile = dict[str, Any]

_NOTABLE_SHIFT = 0.25  # of a mean, in deviations
_SMALLEST_SHIFT, _STANDARD_ERRORS = 0.05, 4  # with many rows, a smaller shift is notable too
_NOTABLE_SHARE = 0.1
_NOISE = 1e-6  # of float32, in scaled values
_NOTABLE_RATIO = 2.0
_SHOWN = 8


def profile_graph(graph: Subgraph) -> Profile:
    source, dest = graph.edge_index
    degrees = graph.degrees.sum(1)
    return {
        "nodes": graph.size,
        "edges": len(source) if graph.directed else int((source <= dest).sum()),
        "mean degree": float(degrees.mean()),
        "largest degree": int(degrees.max()),
        "isolated nodes": int((degrees == 0).sum()),
    }


def profile_features(encoder: Encoder, values: Values, rows: np.ndarray) -> Profile:
    columns = (column for column in encoder.columns if isinstance(column, Number | Category))
    return {column.name: _profile(column, values[column.name][rows]) for column in columns}


def report_sizes(report: Report, new: Profile, old: Profile) -> None:
    def spell(value: float) -> str:
        return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"

    facts = [f"{name} {spell(new[name])} ({spell(old[name])})" for name in old]
    report.say("shift", f"{', '.join(facts)}; in brackets, as in training")


def report_clipped(report: Report, encoder: Encoder, values: dict[str, Any]) -> None:
    numbers = (column for column in encoder.columns if isinstance(column, Number))
    counts = ((column.name, column.count_clipped(values[column.name])) for column in numbers)
    if clipped := [f"{counted(count, 'value')} of {name}" for name, count in counts if count]:
        report.say("clipped", f"{listing(clipped)}, to {MAX_DEVIATIONS:g} standard deviations")


def report_drift(report: Report, encoder: Encoder, values: Values, profile: Profile) -> None:
    """The features that have moved the most."""
    report_clipped(report, encoder, values)
    changes = []
    for column in (each for each in encoder.columns if isinstance(each, Number | Category)):
        cells: Any = values[column.name]
        if not len(cells):
            continue
        old = profile[column.name]
        new = _profile(column, cells)
        if isinstance(column, Number):
            moves = _number_changes(new, old, len(cells))
            changes += [(size, f"{column.name}: {text}") for size, text in moves]
            continue
        moved = float(abs(np.subtract(new["shares"], old["shares"])).sum() / 2)
        if new["shares"][0] > old["shares"][0]:
            unseen = listing(map(repr, dict.fromkeys(cells[column.codes(cells) < 0])), 3)
            share = f"{new['shares'][0]:.1%} of rows"
            changes.append((1 + moved, f"{column.name}: unseen categories in {share} ({unseen})"))
        elif moved > _NOTABLE_SHARE:
            changes.append((moved, f"{column.name}: {moved:.0%} of rows in other categories"))
    for _, text in sorted(changes, reverse=True)[:_SHOWN]:
        report.say("drift", text)
    if len(changes) > _SHOWN:
        report.say("drift", f"and {len(changes) - _SHOWN:,} smaller changes")
    if encoder.columns and not changes:
        report.say("drift", "no feature has moved notably")


def _profile(column: Number | Category, cells: Any) -> Profile:
    if isinstance(column, Category):  # the first share is that of the unseen
        counts = np.bincount(column.codes(cells) + 1, minlength=column.width + 1)
        return {"shares": (counts / len(cells)).tolist()}
    known = np.sort(cells[~np.isnan(cells)])
    profile = {"blank": 1 - len(known) / len(cells)}
    if len(known):
        scaled = column.scaled(known)
        profile |= {"mean": known.mean(), "center": scaled.mean(), "spread": scaled.std()}
    return profile


def _number_changes(new: Profile, old: Profile, rows: int) -> list[tuple[float, str]]:
    moves = []
    if abs(gap := new["blank"] - old["blank"]) > _NOTABLE_SHARE:
        moves.append((2 * abs(gap), f"blank in {new['blank']:.0%} of rows, was {old['blank']:.0%}"))
    if "mean" not in new:
        return moves
    if old["spread"] < _NOISE:
        if abs(new["center"] - old["center"]) > _NOISE:
            moves.append((1, f"mean {new['mean']:.6g}, was always {old['mean']:.6g}"))
    else:
        shift, ratio = (
            (new["center"] - old["center"]) / old["spread"],
            new["spread"] / old["spread"],
        )
        noise = _STANDARD_ERRORS / (rows * (1 - new["blank"])) ** 0.5
        if abs(shift) > np.clip(noise, _SMALLEST_SHIFT, _NOTABLE_SHIFT):
            means = f"mean {new['mean']:.6g}, was {old['mean']:.6g}"
            moves.append((abs(shift), f"{means} ({shift:+.2f} standard deviations)"))
        elif ratio > _NOTABLE_RATIO:
            moves.append((ratio / 4, f"{ratio:.1f} times the spread"))
        elif ratio < 1 / _NOTABLE_RATIO - noise:
            moves.append((1 - ratio, f"{ratio:.0%} of the spread"))
    return moves
