"""The speed-ups as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from fastdiff.bench.report import digits, duration
from fastdiff.bench.results import Row


def require_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot {path} must end in a picture format: .png, .svg or .pdf")


def plot_speedups(rows: Sequence[Row], path: Path) -> None:
    compared = [(row, row.speedup) for row in rows if row.speedup]
    figure = Figure(figsize=(9, 1.1 + 0.33 * len(compared)), layout="constrained")
    axes = figure.subplots()
    places = range(len(compared))
    speedups = [speedup for _, speedup in compared]
    bars = axes.barh(places, speedups, color=["#2a6fb0" if s >= 1 else "#c4452b" for s in speedups])
    labels = [f"{digits(speedup)}x, {duration(row.ours.median)}" for row, speedup in compared]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    titles = [f"{row.title} ({row.graph})" for row, _ in compared]
    axes.set_yticks(places, titles, fontsize=9, parse_math=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.3 * max([1, *speedups])), xlabel="Speed-up over the fastest baseline")
    axes.set_title(f"fastdiff on {rows[0].machine.hardware}", fontsize=10)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
