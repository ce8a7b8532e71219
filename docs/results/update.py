"""Rewrites the tables of docs/results.md and their pictures from the cells.jsonl beside this file.

    python docs/results/update.py [runs/results/cells.jsonl ...]

The stores named are merged in first. A table stands between the lines `<!-- measured: NAME -->`
and `<!-- end -->`. After NAME may come `models=`, `datasets=` and `protocols=`, as in `fastdiff
reproduce`, and `panels=`, the number of its tables to show. Curves are shown as a picture alone.
"""

import json
import re
import sys
from pathlib import Path

from fastdiff.papers import REPRODUCTIONS, Selection, Store
from fastdiff.papers._plot import plot
from fastdiff.papers._report import markdown
from fastdiff.papers._scores import at_common_length

FOLDER = Path(__file__).parent
PAGE = FOLDER.with_suffix(".md")
CELLS = FOLDER / "cells.jsonl"
TABLE = re.compile(r"(<!-- measured: ([^>]+) -->\n).*?(<!-- end -->)", re.S)


def merge(sources):
    def key(line):
        record = json.loads(line)
        return record["cell"], record["epochs"], record["seed"]

    texts = [Path(path).read_text("utf-8") for path in [CELLS, *sources]]
    lines = {key(line): line for text in texts for line in text.splitlines() if line}
    CELLS.write_text("".join(f"\n{lines[each]}" for each in sorted(lines)), "utf-8")


def section(store, marker):
    name, *words = marker.split()
    options = {key: text.split(",") for key, text in (word.split("=") for word in words)}
    shown = int(options.pop("panels")[0]) if "panels" in options else None
    reproduction = REPRODUCTIONS[name]
    panels = [at_common_length(p, store) for p in reproduction.panels(Selection(**options))[:shown]]
    if not panels[0].axis:
        return f"\n{markdown(reproduction, panels, store)}\n"
    plot(reproduction, panels, store, FOLDER / f"{name}.png")
    return f"![{reproduction.title}]({FOLDER.name}/{name}.png)\n"


if __name__ == "__main__":
    merge(sys.argv[1:])
    store = Store(CELLS)
    page = TABLE.sub(lambda m: m[1] + section(store, m[2]) + m[3], PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")
