import gzip
import json
import runpy
from pathlib import Path

import pytest

from fastdiff.cli import main
from fastdiff.datasets import DATASETS, _files
from fastdiff.models import MODELS
from fastdiff.papers import REPRODUCTIONS
from fastdiff.training import _reporter
from tests import ROOT

DEMO = ROOT / "examples" / "demo.py"


@pytest.fixture(autouse=True)
def offline_in_scratch_folder(tmp_path, monkeypatch):
    def download(url, destination, *_, **__):
        pytest.skip(f"{destination} is absent, and tests download nothing")

    monkeypatch.setattr(_files, "download", download)
    monkeypatch.chdir(tmp_path)


def train(arguments, *more):
    return main(["train", *arguments.split(), *map(str, more)])


def read_metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_train_prints_and_saves_each_test_graph(capsys):
    assert train("synthetic-density --epochs 3 --runs 2 --seed 5") == 0
    metrics = read_metrics("runs/synthetic-density-adit-series")
    assert metrics["seeds"] == [5, 6]
    assert not metrics["stand_in_features"]
    per_graph = [metrics[f"test_{graph}"]["rmse"]["mean"] for graph in range(2, 12)]
    assert metrics["test"]["rmse"]["mean"] == pytest.approx(sum(per_graph) / 10)
    assert f"{per_graph[-1]:.4f} ± " in capsys.readouterr().out


def test_a_second_run_needs_overwrite(capsys):
    command = "synthetic-block --model mlp --epochs 1 --out run"
    assert train(command) == 0
    assert train(command, "--seed", 1) == 1
    assert "run already holds" in capsys.readouterr().err
    assert train(command, "--seed", 2, "--overwrite") == 0
    assert read_metrics("run")["seeds"] == [2]


def test_the_run_is_saved_even_if_its_scores_cannot_be_printed(monkeypatch):
    def print_table(score):
        raise OSError("stdout is closed")

    monkeypatch.setattr(_reporter, "format_score", print_table)
    assert train("synthetic-block --model mlp --epochs 1 --out run") == 1
    assert read_metrics("run")["seeds"] == [0]


def test_stand_in_features_are_marked(capsys):
    raw = Path("data/ogbn_arxiv/raw")
    raw.mkdir(parents=True)
    tables = {
        "edge": "1,0\n2,0\n9,3\n",
        "node-label": "0\n1\n" * 5,
        "node_year": "".join(f"{year}\n" * 2 for year in (2010, 2016, 2018, 2019, 2020)),
    }
    for name, text in tables.items():
        (raw / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert train("arxiv --data-dir data") == 1
    assert "node features are missing" in capsys.readouterr().err
    assert train("arxiv --data-dir data --epochs 2 --random-features 8 --out run") == 0
    assert "Stand-in features" in capsys.readouterr().out
    assert read_metrics("run")["stand_in_features"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corra", "'corra' is not a known data set; choose from synthetic-homophily"),
        ("cora --model gin", "'gin' is not a known model; choose from adit-series"),
        ("cora --runs 0", "--runs"),
        ("cora --frobnicate", "--frobnicate"),
        ("cora --device gpu", "--device gpu is not available; choose from cpu"),
        ("cora --overwrite", "--overwrite needs --out"),
        ("cora --random-features 8", "'random_features' is not a known hidnet setting on cora"),
        ("cora --set lr", "expects key=value, got 'lr'"),
        ("cora --set heads=2", "'heads' is not a known hidnet setting"),
        ("cora --set steps=2.5", "steps must be a whole number, got '2.5'"),
        ("cora --set bias=maybe", "bias must be true or false"),
        ("cora --set alpha=nan", "alpha must be a finite number"),
        ("cora --set lr=-1", "lr must be greater than 0"),
        ("cora --set hidden_channels=0", "hidden_channels must be positive"),
        ("cora --out notes.txt", "cannot write to the folder notes.txt: it is a file"),
        ("synthetic-block --model gcn --set num_layers=0", "num_layers must be at least 1"),
        ("synthetic-block --model mlp --set dropout=2", "dropout"),
        ("synthetic-block --model mlp --set lr=1e30", "training diverged"),
        (
            "synthetic-block --model adit-inverse --set protocol=paper --set norm=row "
            "--set beta=0.2 --set theta=0.2",
            "singular",
        ),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_run(arguments, message, capsys):
    Path("notes.txt").touch()
    assert train(arguments) != 0
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("error: ")
    assert message in last_line
    assert not list(Path().glob("runs/*"))


def test_hidnet_learns_cora(data_dir):
    assert train("cora --model hidnet --epochs 150 --out run --data-dir", data_dir) == 0
    assert read_metrics("run")["test"]["accuracy"]["mean"] > 0.8


def test_list_names_everything(capsys):
    assert main(["list"]) == 0
    assert set(capsys.readouterr().out.split()) >= {*DATASETS, *MODELS, *REPRODUCTIONS}


def test_the_demo_prints_a_row_per_test_graph(capsys):
    runpy.run_path(str(DEMO))["main"](epochs=2)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["graph", "adit-series", "adit-inverse", "gcn"] in lines
    assert len([line for line in lines if "edges)" in line]) == 10
