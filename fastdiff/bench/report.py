"""Rows as text, for the terminal and for the documentation."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.table import Column, Table

from fastdiff.bench.results import Machine, Row

_TABLE = ("Name", "fastdiff", "Edges/s", "Peak MiB", "Fastest baseline", "Speed-up", "Over floor")


def digits(value: float) -> str:
    """Three significant digits, never with an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def duration(seconds: float) -> str:
    return f"{digits(seconds)} s" if seconds >= 1 else f"{digits(1e3 * seconds)} ms"


def mebibytes(count: int | None) -> str:
    return "" if count is None else f"{count / 2**20:,.0f}"


def _baseline(row: Row, name: str) -> str:
    return f"{duration(row.timings[name].median)} {name}"


def _other_baselines(row: Row) -> str:
    failed = [f"{name} failed" for name in row.failures]
    return ", ".join([*(_baseline(row, name) for name in row.baselines[1:]), *failed])


def _memory(row: Row) -> str:
    peaks = [row.ours.peak_bytes, *(row.timings[name].peak_bytes for name in row.baselines[:1])]
    return " / ".join(mebibytes(peak) for peak in peaks if peak is not None)


def _floor(row: Row) -> str:
    return f"{duration(row.floor[0])} ({row.floor[1]})" if row.floor else ""


COLUMNS: dict[str, Callable[[Row], str]] = {
    "Name": lambda row: row.case,
    "Case": lambda row: row.title,
    "Graph": lambda row: row.graph,
    "fastdiff": lambda row: duration(row.ours.median),
    "Spread": lambda row: f"{(row.ours.slowest - row.ours.fastest) / row.ours.median:.0%}",
    "Edges/s": lambda row: f"{digits(row.edges / row.ours.median / 1e6)} M",
    "Fastest baseline": lambda row: _baseline(row, row.baselines[0]) if row.baselines else "",
    "Speed-up": lambda row: f"{digits(row.speedup)}x" if row.speedup else "",
    "Peak MiB": _memory,
    "Floor": _floor,
    "Over floor": lambda row: f"{row.ours.median / row.floor[0]:.1f}x" if row.floor else "",
    "Other baselines": _other_baselines,
}


def cells(rows: Sequence[Row], columns: Sequence[str]) -> list[list[str]]:
    return [[COLUMNS[column](row) for column in columns] for row in rows]


def print_table(rows: Sequence[Row], offers_compiling: bool) -> None:
    caption = "Peak MiB: fastdiff / the fastest baseline."
    if offers_compiling:
        caption += " --baseline all adds torch.compile."
    columns = [Column(name, overflow="fold") for name in _TABLE]
    table = Table(*columns, box=None, caption=caption, caption_justify="left")
    for line in cells(rows, _TABLE):
        table.add_row(*line)
    Console(width=None if Console().is_terminal else 120).print("", table)


def machine_line(machine: Machine) -> str:
    return (
        f"{machine.hardware} ({machine.backend}), {machine.threads} "
        f"thread{'s' * (machine.threads > 1)}, torch {machine.torch}: "
        f"copy {digits(machine.bytes_per_second / 1e9)} GB/s, "
        f"peak {digits(machine.operations_per_second / 1e9)} GFLOP/s"
    )


def progress_line(row: Row, with_graph: bool) -> str:
    times = ", ".join(
        f"{name} {duration(row.timings[name].median)}" for name in ("fastdiff", *row.baselines)
    )
    failures = "".join(f"\n  {name} failed: {why}" for name, why in row.failures.items())
    name = f"{row.case} ({row.graph})" if with_graph else row.case
    return f"{name}: {times}{failures}"
