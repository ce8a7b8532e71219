"""The figures in the README and the manual are those of the stored results."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import against_trees
from benchmarks.update_docs import PAGES, update_pages, update_plot
from fastdiff.bench import results
from fastdiff.bench.cases import CASES
from fastdiff.bench.results import Machine, Row, Timing
from tests import ROOT

RESULTS = Path("benchmarks/results")


@pytest.fixture
def copy(tmp_path):
    """A checkout with only the results and the pages that show them."""
    shutil.copytree(ROOT / RESULTS, tmp_path / RESULTS)
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def read(root, page):
    return (root / page).read_text("utf-8")


def test_the_pages_are_up_to_date(copy):
    update_pages(copy)
    stale = [page for page in PAGES if read(copy, page) != read(ROOT, page)]
    assert not stale, "run benchmarks/update_docs.py"


def test_the_readme_follows_the_newest_gpu_result(copy):
    def row(case, **seconds):
        return {"title": CASES[case].title, "graph": "toy", "seconds": {"fastdiff": 1} | seconds}

    run = {"gpu": "Abacus", "date": "2100-01-01T00:00+00:00", "code": "", "torch": "", "method": ""}
    run["speed"] = [row("dmp", torch=9), row("inverse", torch=8, pyg=7), row("spmm-40", torch=99)]
    run["speed"].append(row("bace-epoch", torch=4))
    run["captured"] = [row("dmp", torch=6)]
    (copy / RESULTS / "gpu" / "a.json").write_text(json.dumps(run))
    update_pages(copy)
    shown = dict(re.findall(r"<!-- measured: gpu_(\w+) -->(.*?)<!--", read(copy, "README.md")))
    assert shown == {"name": "Abacus", "layers": "6.0 to 7.0", "molecules": "4.0"}


def test_the_tables_are_filled_from_the_results(copy):
    machine = Machine("Abacus", "portable", 2, "0", "0", "2000-01-01", 1e9, 1e10)
    timings = {
        "fastdiff": Timing(0.5, 0.4, 0.6, 3, 0, 2**20),
        "pyg": Timing(9, 9, 9, 1, 0),
        "torch": Timing(2, 2, 2, 3, 0, 2**22),
    }
    row = Row("dmp", "DMP", "toy", 10, 10**6, machine, timings, {}, bytes=2.5e8, operations=1e9)
    for name in ("main", "forms", "ops", "pyg", "widths", "graphs", "scaling"):
        results.merge_into(copy / RESULTS / f"{name}.json", [row])
    faster = replace(machine, backend="avx512", bytes_per_second=2e9)  # under the same name
    results.merge_into(copy / RESULTS / "second.json", [replace(row, machine=faster)])
    serial = {"machine": replace(machine, threads=1), "timings": {"fastdiff": timings["torch"]}}
    results.merge_into(copy / RESULTS / "scaling.json", [replace(row, **serial)])
    retired = replace(row, case="molecules-series")
    results.merge_into(copy / RESULTS / "main.json", [retired])

    update_pages(copy)
    update_plot(copy)

    line = "| DMP | toy | 500 ms | 2.00 s torch | 4.00x |"
    summary, guide = read(copy, "docs/performance.md"), read(copy, "docs/pyg.md")
    details = read(copy, RESULTS / "README.md")
    assert f"{line} 1 / 4 |\n" in summary
    assert f"{line} 2.00 M | 1 / 4 | 250 ms (bytes) | 2.0x |" in details
    assert "| DMP | 500 ms | 2.00 s torch | 4.00x | 1 / 4 | 4.0x |" in details
    assert "| DMP | 500 ms | 9.00 s (18.0x) |  |" in guide
    assert "| DMP | 2.00 s | 500 ms (4.00x) |" in details
    assert (copy / "docs/performance.png").exists()


def readme_says(sentence):
    return sentence in " ".join(read(ROOT, "README.md").split())


def test_the_comparison_with_trees_is_the_measured_one():
    rows = json.loads(against_trees.RESULTS.read_text())
    assert set(rows) == set(against_trees.CASES)
    assert against_trees.markdown(rows) in against_trees.PAGE.read_text("utf-8")
    wins = sum((row["blend"] < row["trees"]) == (row["metric"] == "rmse") for row in rows.values())
    assert readme_says(f"untuned LightGBM on {wins} of {len(rows)} tables")


def test_the_readmes_accuracies_are_those_of_the_results_page():
    section = re.search(r"measured: best -->(.*?)<!-- end", read(ROOT, "docs/results.md"), re.S)[1]
    rows = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in section.splitlines()]

    def scores(label):
        """By data set. A table's header has a blank first cell."""
        headers, own = ([row[1:] for row in rows if row[:1] == [first]] for first in ("", label))
        cells = (
            pair for both in zip(headers, own, strict=False) for pair in zip(*both, strict=True)
        )
        return {name: cell.partition(" ")[0] for name, cell in cells}

    ours, published = scores("best"), scores("best, published")
    assert readme_says(f"{ours['cora']}% on Cora and {ours['citeseer']}% on Citeseer")
    assert readme_says(f"best published {published['cora']}% and {published['citeseer']}%")
    gaps = [float(published[n]) - float(ours[n]) for n in ("pubmed", "chameleon", "squirrel")]
    assert readme_says(f"Pubmed, Chameleon and Squirrel it is {min(gaps):.1f} to {max(gaps):.1f}")
