"""benchmarks/update_docs.py"""

import shutil
from dataclasses import replace

from benchmarks.update_docs import PAGES, update
from fastdiff.bench import results
from fastdiff.bench.results import Machine, Row, Timing
from tests.docs.pages import ROOT


def test_the_docs_are_filled_from_the_results(tmp_path):
    machine = Machine("Abacus", "portable", 2, "0", "0", "2000-01-01", 1e9, 1e10)
    timings = {
        "fastdiff": Timing(0.5, 0.4, 0.6, 3, 0, 2**20),
        "pyg": Timing(9, 9, 9, 1, 0),
        "torch": Timing(2, 2, 2, 3, 0, 2**22),
    }
    row = Row("dmp", "DMP", "toy", 10, 10**6, machine, timings, {}, bytes=2.5e8, operations=1e9)
    for name in ("main", "forms", "ops", "pyg", "widths", "graphs", "scaling"):
        results.merge_into(tmp_path / f"benchmarks/results/{name}.json", [row])
    faster = replace(machine, backend="avx512", bytes_per_second=2e9)  # under the same name
    results.merge_into(tmp_path / "benchmarks/results/second.json", [replace(row, machine=faster)])
    serial = {"machine": replace(machine, threads=1), "timings": {"fastdiff": timings["torch"]}}
    results.merge_into(tmp_path / "benchmarks/results/scaling.json", [replace(row, **serial)])
    retired = replace(row, case="molecules-series")
    results.merge_into(tmp_path / "benchmarks/results/main.json", [retired])
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)

    update(tmp_path)

    line = "| DMP | toy | 500 ms | 2.00 s torch | 4.00x |"
    summary, guide, details = ((tmp_path / page).read_text() for page in PAGES)
    assert f"{line} 1 / 4 |\n" in summary
    assert f"{line} 2.00 M | 1 / 4 | 250 ms (bytes) | 2.0x |" in details
    assert "| DMP | 500 ms | 2.00 s torch | 4.00x | 1 / 4 | 4.0x |" in details
    assert "| DMP | 500 ms | 9.00 s (18.0x) |  |" in guide
    assert "| DMP | 2.00 s | 500 ms (4.00x) |" in details
    assert (tmp_path / "docs/performance.png").exists()
