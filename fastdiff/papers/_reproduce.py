"""Regenerating one table or figure."""

from contextlib import nullcontext
from pathlib import Path

from fastdiff._locks import locked_folder
from fastdiff._options import require_known
from fastdiff._printable import printable
from fastdiff.papers._adit import ADIT
from fastdiff.papers._best import BEST
from fastdiff.papers._cells import Store
from fastdiff.papers._drawings import Drawings
from fastdiff.papers._hidnet import HIDNET
from fastdiff.papers._layout import Reproduction, Selection, cells_of
from fastdiff.papers._report import write_reports
from fastdiff.papers._run import Campaign
from fastdiff.papers._workspace import Workspace

REPRODUCTIONS: dict[str, Reproduction] = BEST | ADIT | HIDNET


def reproduce(
    name: str,
    selection: Selection,
    workspace: Workspace,
    out: Path,
    *,
    runs: int | None,
    epochs: int | None,
    estimate: bool,
    retry: bool,
    train: bool,
) -> None:
    """Trains the cells that `out` lacks, and writes the reports there."""
    require_known("table or figure", name, REPRODUCTIONS)
    reproduction = REPRODUCTIONS[name]
    panels = reproduction.panels(selection)
    cells = cells_of(panels)

    def say(text: str) -> None:
        print("\n".join(map(printable, text.split("\n"))), flush=True)

    say(f"{reproduction.title} ({reproduction.source})")
    if left_out := [m for m in selection.models if all(m != cell.model for cell in cells)]:
        say(f"Left out, as this study does not apply: {', '.join(left_out)}")
    with nullcontext() if estimate else locked_folder(out):
        store = Store(out / "cells.jsonl")
        campaign = Campaign(store, workspace, runs or reproduction.runs, epochs, retry, say)
        if estimate:
            campaign.plan(cells)
            return
        drawings = Drawings(reproduction.draw, store, out / name) if reproduction.draw else None
        try:
            if train:
                campaign.complete(cells, drawings)
        finally:  # after an interruption too, with the cells there are
            text = write_reports(reproduction, panels, store, out / name)
            drawn = drawings.publish(cells) if drawings else []
    say(f"\n{text}\nSaved to {out / name}.md, .csv and .png")
    if drawn:
        say(f"Drawings: {', '.join(map(str, drawn))}")
