"""Rewrites the tables of docs/results.md and their pictures from the cells.jsonl beside this file.

    python docs/results/update.py [runs/results/cells.jsonl ...]

The stores named are merged in first, and cells that no table shows are dropped. A table stands
between the lines `<!-- measured: NAME -->` and `<!-- end -->`. A number after NAME is `--points`.
"""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fastdiff.experiments import Store
from fastdiff.experiments.reproduce import REPRODUCTIONS, Selection
from fastdiff.experiments.reproduce._plot import plot
from fastdiff.experiments.reproduce._report import markdown
from fastdiff.experiments.reproduce._scores import levelled, score_of

FOLDER = Path(__file__).parent
PAGE = FOLDER.with_suffix(".md")
CELLS = FOLDER / "cells.jsonl"


def merge(sources):
    with TemporaryDirectory(dir=FOLDER) as scratch:
        everything = Path(scratch, "everything")
        everything.write_bytes(b"\n".join(Path(path).read_bytes() for path in [CELLS, *sources]))
        merged, kept = Store(everything), Store(Path(scratch, "kept"))
        shown = {
            (record.cell, record.epochs, record.seed): record
            for each in REPRODUCTIONS.values()
            for panel in each.panels(Selection(protocols=list(each.protocols)))
            for entry in levelled(panel, merged).entries
            for cell in entry.cells
            for record in merged.longest(cell, entry.epochs).records
        }
        for key in sorted(shown):
            kept.add(shown[key])
        kept.path.replace(CELLS)


def measured_points(panel, store):
    return len({entry.column for entry in panel.entries if score_of(entry, store).values})


def section(store, name, points=None):
    reproduction = REPRODUCTIONS[name]
    selection = Selection(points=points and int(points))
    panels = [levelled(panel, store) for panel in reproduction.panels(selection)]
    text = markdown(reproduction, panels, store)
    drawn = [panel for panel in panels if panel.axis and measured_points(panel, store) > 1]
    if not drawn:
        return text
    plot(reproduction, drawn, store, FOLDER / f"{name}.png")
    picture = f"![{reproduction.title}]({FOLDER.name}/{name}.png)"
    summary = "<summary>Protocol, scores and lengths</summary>"
    return f"{picture}\n\n<details>{summary}\n\n{text}\n</details>\n"


if __name__ == "__main__":
    merge(sys.argv[1:])
    store = Store(CELLS)
    page = re.sub(
        r"(<!-- measured: ([^>]+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{section(store, *match[2].split())}{match[3]}",
        PAGE.read_text("utf-8"),
        flags=re.S,
    )
    PAGE.write_text(page, "utf-8")
