"""`fastdiff bench` and its JSON file."""

import json
from dataclasses import replace

import pytest

from fastdiff.bench import floors, results
from fastdiff.bench.cases import CASES
from fastdiff.cli import main

QUICK = ["bench", "--device", "cpu", "--seconds", "0", "--no-memory"]


@pytest.fixture
def fixed_rates(monkeypatch):
    monkeypatch.setattr(floors, "copy_bandwidth", lambda device: 1e9)
    monkeypatch.setattr(floors, "peak_operations", lambda device: 1e9)


def test_a_users_graph_gives_a_table_json_and_a_plot(tmp_path, capsys):
    edges, saved, plot = (tmp_path / name for name in ("e$_$.csv", "out.json", "out.png"))
    edges.write_text("source,target\na,b\nb,c\nc,d\n")
    files = ["--edges", str(edges), "--json", str(saved), "--plot", str(plot)]
    assert main([*QUICK, *files, "--case", "spmm-7,dmp", "--baseline", "torch,pyg"]) == 0

    assert "Speed-up" in capsys.readouterr().out
    rows = results.load(saved)
    assert [(row.case, row.baselines) for row in rows] == [("spmm-7", ["pyg"]), ("dmp", ["torch"])]
    assert (rows[0].graph, rows[0].nodes, rows[0].edges) == ("e$_$.csv", 4, 6)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_users_graph_is_all_that_is_timed(tmp_path, fixed_rates, capsys):
    edges, saved = tmp_path / "edges.csv", tmp_path / "out.json"
    edges.write_text("source,target\na,b\nb,c\nc,d\n")
    command = [*QUICK, "--edges", str(edges), "--baseline", "none"]
    assert main([*command, "--json", str(saved)]) == 0
    rows = results.load(saved)
    assert {row.graph for row in rows} == {"edges.csv"} and len(rows) > 5
    assert main([*command, "--case", "bace-epoch"]) == 1
    assert "bace-epoch brings its own graph" in capsys.readouterr().err


def test_later_cases_run_after_a_disagreement(tmp_path, fixed_rates, monkeypatch, capsys):
    monkeypatch.setitem(CASES, "spmm-1", replace(CASES["spmm-1"], tolerance=-1))
    saved = tmp_path / "out.json"
    options = ["--scale", "0.001", "--case", "spmm-1,spmm-2", "--baseline", "pyg"]
    assert main([*QUICK, *options, "--json", str(saved)]) == 1
    assert capsys.readouterr().err.endswith("different results in spmm-1\n")
    rows = results.load(saved)
    assert [(list(row.failures), row.baselines) for row in rows] == [(["pyg"], []), ([], ["pyg"])]


def test_invocations_merge(tmp_path, fixed_rates):
    saved = tmp_path / "out.json"
    command = [*QUICK, "--scale", "0.001", "--json", str(saved)]
    assert main([*command, "--case", "spmm-1,spmm-2", "--baseline", "none"]) == 0
    assert main([*command, "--case", "spmm-2", "--baseline", "pyg"]) == 0
    assert main([*command, "--case", "spmm-2", "--baseline", "none", "--directed"]) == 0
    assert [(row.case, row.graph, row.baselines) for row in results.load(saved)] == [
        ("spmm-1", "generated 0.001x", []),
        ("spmm-2", "generated 0.001x", ["pyg"]),
        ("spmm-2", "generated 0.001x, directed", []),
    ]


@pytest.mark.parametrize("content", ["notes", "[]", json.dumps({"format": 2, "benchmarks": []})])
def test_another_file_is_left_alone(tmp_path, capsys, content):
    saved = tmp_path / "mine.json"
    saved.write_text(content)
    assert main([*QUICK, "--scale", "0.001", "--json", str(saved)]) == 1
    assert "holds no results" in capsys.readouterr().err
    assert saved.read_text() == content


@pytest.mark.parametrize(
    "options, message",
    [
        (["--case", "spam"], "unknown case 'spam'; choose from all, main"),
        (["--baseline", "jax"], "unknown baseline 'jax'"),
        (["--dataset", "mars"], "choose from generated, grid"),
        (["--dataset", "synthetic-block", "--scale", "2"], "--scale applies only"),
        (["--dataset", "grid", "--edges", __file__], "not both"),
        (["--scale", "0"], "gives 0 nodes"),
        (["--plot", "speed.pgf"], "picture format"),
        (["--plot", "speed.txt"], "picture format"),
        (["--plot", "speed.png", "--baseline", "none"], "no baseline"),
    ],
)
def test_mistakes_are_one_line(capsys, options, message):
    assert main([*QUICK, *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
