"""Rewrites the measured tables and the plot in the documentation from benchmarks/results/.

A table stands between the lines `<!-- measured: NAME -->` and `<!-- end -->`.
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
PAGES = ("docs/performance.md", "docs/pyg.md", "benchmarks/results/README.md")
COMPARISON = ("fastdiff", "Fastest baseline", "Speed-up")
FULL = ("Case", "Graph", *COMPARISON, "Edges/s", "Peak MiB", "Floor", "Over floor")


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
    text = re.sub(
        r"(<!-- measured: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{filled[match[2]]}\n\n{match[3]}",
        page.read_text(),
        flags=re.DOTALL,
    )
    page.write_text(text)


def update(root):
    def read(name):
        rows = results.load(root / "benchmarks" / "results" / f"{name}.json")
        known = (row for row in rows if row.case in CASES)
        return sorted(known, key=lambda row: list(CASES).index(row.case))

    measured = {name: read(name) for name in FILES}
    filled = tables(measured)
    for page in PAGES:
        fill(root / page, filled)
    plot_speedups(measured["main"], root / "docs" / "performance.png")


def gpu_speed(rows, captured):
    """Our plain call stands against the fastest baseline, which may be a captured one."""
    replays = {row["title"]: row["seconds"] for row in captured}
    lines = []
    for row in rows:
        replay = replays.get(row["title"], {})
        seconds = row["seconds"] | {f"{name}, captured": time for name, time in replay.items()}
        best = min(
            (name for name in seconds if not name.startswith(OURS)), key=seconds.get, default=""
        )
        peaks = [peak for peak in row.get("peak_bytes", {}).values() if peak is not None]
        lines.append(
            {
                "Case": row["title"],
                "Graph": row["graph"],
                "fastdiff": report.duration(seconds[OURS]),
                "Fastest baseline": best and f"{report.duration(seconds[best])} {best}",
                "Speed-up": best and f"{seconds[best] / seconds[OURS]:.2f}x",
                "fastdiff, captured": report.duration(replay[OURS]) if replay else "",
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
        parts.append(gpu_speed(run["speed"], run.get("captured", [])))
    if run.get("profile"):
        parts.append(gpu_profile(run["profile"]))
    if run.get("threads"):
        parts.append(gains(run["threads"], "CPU threads: {}"))
    return "\n\n".join(parts)


def update_gpu(folder, page):
    runs = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    fill(page, {"gpu": "\n\n".join(map(gpu_tables, runs))})


if __name__ == "__main__":
    root = Path(__file__).resolve().parents[1]
    update(root)
    update_gpu(root / "benchmarks" / "results" / "gpu", root / "docs" / "cuda.md")
