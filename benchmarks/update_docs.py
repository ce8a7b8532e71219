"""Rewrites the measured tables, the plot and the README's speed-ups from benchmarks/results/.

Each stands between `<!-- measured: NAME -->` and `<!-- end -->`.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

from fastdiff.bench import report, results
from fastdiff.bench.cases import CASES
from fastdiff.bench.plot import plot_speedups
from fastdiff.bench.timing import OURS

FILES = ("main", "forms", "second", "ops", "pyg", "widths", "graphs", "scaling")
PAGES = ("README.md", "docs/performance.md", "docs/pyg.md", "docs/cuda.md")
PAGES += ("benchmarks/results/README.md",)
COMPARISON = ("fastdiff", "Fastest baseline", "Speed-up")
FULL = ("Case", "Graph", *COMPARISON, "Edges/s", "Peak MiB", "Floor", "Over floor")
# The cases behind the README's figures.
LAYERS = ("dmp", "dmp-g3", "series", "series-order-4", "inverse")
MOLECULES = ("bace-epoch", "sider-epoch", "ham-epoch")
ACCELERATED = ("pyg-gcn", "pyg-sage", "pyg-gin", "pyg-gat")


def table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def columns(rows, names):
    return table(names, report.cells(rows, names))


def machines(rows):
    """One line per machine. Each invocation measures its own rates, so they come as ranges."""
    grouped = {}
    for machine in (row.machine for row in rows):
        key = machine.hardware, machine.backend, str(machine.threads), machine.torch, machine.date
        grouped.setdefault(key, []).append(machine)

    def span(rates):
        return " to ".join(dict.fromkeys(f"{rate / 1e9:.0f}" for rate in (min(rates), max(rates))))

    header = "Hardware", "Kernels", "Threads", "torch", "Date", "Copy, GB/s", "Peak, GFLOP/s"
    lines = [
        [
            *key,
            span([machine.bytes_per_second for machine in group]),
            span([machine.operations_per_second for machine in group]),
        ]
        for key, group in grouped.items()
    ]
    return table(header, lines)


def pivot(rows, heading, cell):
    """One line per case, and one column per `heading(row)`."""
    headings = list(dict.fromkeys(map(heading, rows)))
    lines = {}
    for row in rows:
        lines.setdefault(row.title, {})[heading(row)] = cell(row)
    body = [[title, *(line.get(name, "") for name in headings)] for title, line in lines.items()]
    return table(["Case", *headings], body)


def sizes(rows):
    threads = max(row.machine.threads for row in rows)
    return pivot(
        sorted((row for row in rows if row.machine.threads == threads), key=lambda row: row.edges),
        lambda row: f"{row.nodes:,} nodes, {row.edges:,} edges",
        lambda row: (
            f"{report.duration(row.ours.median)}, {report.mebibytes(row.ours.peak_bytes)} MiB"
        ),
    )


def threads(rows):
    serial = {(row.case, row.graph): row for row in rows if row.machine.threads == 1}

    def cell(row):
        gain = serial[row.case, row.graph].ours.median / row.ours.median
        return report.duration(row.ours.median) + f" ({gain:.2f}x)" * (row.machine.threads > 1)

    compared = [row for row in rows if (row.case, row.graph) in serial]
    compared.sort(key=lambda row: row.machine.threads)
    return pivot(compared, lambda row: f"Threads: {row.machine.threads}", cell)


def against_pyg(rows):
    def baseline(row, name):
        if name not in row.timings:
            return ""
        seconds = row.timings[name].median
        return f"{report.duration(seconds)} ({seconds / row.ours.median:.1f}x)"

    def line(row):
        ours = report.duration(row.ours.median)
        return [row.title, ours, baseline(row, "pyg"), baseline(row, "pyg-csr")]

    return table(["Case", "fastdiff", "PyG", "PyG on CSR"], map(line, rows))


def processor(row):
    return row.machine.hardware, row.machine.backend, row.machine.threads


def at_best_rates(row, every):
    """The row, with the floor of the best rates that its machine showed in any invocation."""
    same = [other.machine for other in every if processor(other) == processor(row)]
    rates = "bytes_per_second", "operations_per_second"
    best = {rate: max(getattr(machine, rate) for machine in same) for rate in rates}
    return replace(row, machine=replace(row.machine, **best))


def tables(measured):
    every = [row for rows in measured.values() for row in rows]
    measured = {
        name: [at_best_rates(row, every) for row in rows] for name, rows in measured.items()
    }
    main, ops, scaling = measured["main"], measured["ops"], measured["scaling"]
    second = [row for row in measured["second"] if CASES[row.case].group == "main"]
    return {
        "machines": machines(every),
        "main": columns(main, ("Case", "Graph", *COMPARISON, "Peak MiB")),
        "forms": columns(measured["forms"], ("Case", *COMPARISON, "Peak MiB")),
        "second": columns(second, ("Case", *COMPARISON, "Peak MiB", "Over floor")),
        "ops": columns(main + ops, FULL),
        "widths": columns(measured["widths"], ("Case", *COMPARISON, "Over floor")),
        "graphs": columns(measured["graphs"], ("Case", "Graph", *COMPARISON, "Edges/s")),
        "pyg": against_pyg(measured["pyg"]),
        "sizes": sizes(scaling),
        "threads": threads(scaling),
        "baselines": columns(main + ops, ("Case", "Spread", "Fastest baseline", "Other baselines")),
    }


def fill(page, filled):
    """A table has lines of its own between its markers, and a figure shares their line."""

    def replaced(match):
        start, name, line_break = match.groups()
        gap = "\n\n" if line_break else ""
        return f"{start}{gap}{filled[name]}{gap}<!-- end -->"

    pattern = r"(<!-- measured: (\w+) -->)(\n?).*?<!-- end -->"
    page.write_text(re.sub(pattern, replaced, page.read_text("utf-8"), flags=re.DOTALL), "utf-8")


def from_least_to_most(speedups):
    return " to ".join(dict.fromkeys(f"{value:.1f}" for value in (min(speedups), max(speedups))))


def cpu_headlines(measured):
    def over(name, cases, speedup):
        return from_least_to_most([speedup(row) for row in measured[name] if row.case in cases])

    return {
        "cpu_layers": over("main", LAYERS, lambda row: row.speedup),
        "cpu_molecules": over("main", MOLECULES, lambda row: row.speedup),
        "cpu_pyg": over(
            "pyg", ACCELERATED, lambda row: row.timings["pyg"].median / row.ours.median
        ),
    }


def read_cpu_results(folder):
    def read(name):
        known = (row for row in results.load(folder / f"{name}.json") if row.case in CASES)
        return sorted(known, key=lambda row: list(CASES).index(row.case))

    return {name: read(name) for name in FILES}


def gpu_rows(run):
    """Each timed case, with all its times by name, and the name of the fastest baseline.

    Our plain call stands against that baseline, which may be one that was captured in a CUDA graph.
    """
    replays = {row["title"]: row["seconds"] for row in run.get("captured", [])}
    for row in run["speed"]:
        replay = replays.get(row["title"], {})
        seconds = row["seconds"] | {f"{name}, captured": time for name, time in replay.items()}
        baselines = (name for name in seconds if not name.startswith(OURS))
        yield row, seconds, min(baselines, key=seconds.get, default="")


def gpu_headlines(runs):
    run = max((run for run in runs if run.get("speed")), key=lambda run: run["date"])

    def over(cases):
        titles = {CASES[name].title for name in cases}
        timed = (found for row, *found in gpu_rows(run) if row["title"] in titles)
        return from_least_to_most([seconds[best] / seconds[OURS] for seconds, best in timed])

    return {"gpu_name": run["gpu"], "gpu_layers": over(LAYERS), "gpu_molecules": over(MOLECULES)}


def gpu_speed(run):
    lines = []
    for row, seconds, best in gpu_rows(run):
        replay = seconds.get(f"{OURS}, captured")
        peaks = [peak for peak in row.get("peak_bytes", {}).values() if peak is not None]
        lines.append(
            {
                "Case": row["title"],
                "Graph": row["graph"],
                "fastdiff": report.duration(seconds[OURS]),
                "Fastest baseline": best and f"{report.duration(seconds[best])} {best}",
                "Speed-up": best and f"{seconds[best] / seconds[OURS]:.2f}x",
                "fastdiff, captured": report.duration(replay) if replay else "",
                "Peak MiB, fastdiff / baseline": " / ".join(map(report.mebibytes, peaks)),
            }
        )
    header = [name for name in lines[0] if any(line[name] for line in lines)]
    return table(header, [[line[name] for name in header] for line in lines])


def gains(rows, heading):
    """The time of each row's first setting, and the speed-up of the others over it."""
    first, *others = dict.fromkeys(name for row in rows for name in row["seconds"])

    def line(title, seconds):
        ratios = (f"{seconds[first] / seconds[n]:.2f}x" if n in seconds else "" for n in others)
        return [title, report.duration(seconds[first]), *ratios]

    header = ["Case", *map(heading.format, [first, *others])]
    return table(header, [line(row["title"], row["seconds"]) for row in rows])


def gpu_profile(rows):
    def longest(row):
        kernels = list(row["kernels"].items())[:4]
        return ", ".join(f"{name} {time / row['seconds'][OURS]:.0%}" for name, time in kernels)

    header = "Case", "The longest kernels, as shares of the call"
    return table(header, [[row["title"], f"`{longest(row)}`"] for row in rows])


def gpu_tables(run):
    """For one results.json of `make gpu-check`."""
    if not run["gpu"]:
        raise ValueError("these results are a rehearsal's, and say nothing about a GPU")
    parts = [
        f"### {run['gpu']}, commit {run['code']}",
        f"The run used torch {run['torch']}. {run['method']}",
    ]
    if failed := [name for name, verdict in run.get("steps", {}).items() if verdict != "passed"]:
        parts.append(f"These steps did not pass: {', '.join(failed)}.")
    if run.get("speed"):
        parts.append(gpu_speed(run))
    if run.get("profile"):
        parts.append(gpu_profile(run["profile"]))
    if run.get("threads"):
        parts.append(gains(run["threads"], "CPU threads: {}"))
    return "\n\n".join(parts)


def update_pages(root):
    folder = root / "benchmarks" / "results"
    measured = read_cpu_results(folder)
    runs = [json.loads(path.read_text()) for path in sorted(folder.glob("gpu/*.json"))]
    filled = tables(measured) | cpu_headlines(measured) | gpu_headlines(runs)
    filled["gpu"] = "\n\n".join(map(gpu_tables, runs))
    for page in PAGES:
        fill(root / page, filled)


def update_plot(root):
    main = read_cpu_results(root / "benchmarks" / "results")["main"]
    plot_speedups(main, root / "docs" / "performance.png")


if __name__ == "__main__":
    root = Path(__file__).resolve().parents[1]
    update_pages(root)
    update_plot(root)
