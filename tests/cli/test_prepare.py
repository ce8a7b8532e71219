import json
from pathlib import Path

import pytest
import torch

from fastdiff import Graph
from fastdiff.cli import main
from fastdiff.datasets._prepared import load_prepared
from tests.tiny_data import save_own_graph, write_tiny_data

NODES = torch.arange(60)


@pytest.fixture(autouse=True)
def data(no_data, tmp_path, monkeypatch):
    write_tiny_data(tmp_path / "data", monkeypatch)


def train(source, *more):
    return main(["train", source, "--epochs", "2", "--device", "cpu", *more])


def test_a_prepared_file_trains_as_its_data_set_does(capsys):
    prepare = ["prepare", "squirrel-filtered", "--set", "split=1", "--out", "new/s.safetensors"]
    assert main(prepare) == 0
    assert train("squirrel-filtered", "--set", "split=1", "--out", "a") == 0
    assert train("new/s.safetensors", "--out", "b") == 0
    for name in ("weights.safetensors", "history.json"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()
    assert train("new/s.safetensors", "--set", "split=2") == main(prepare) == 1
    errors = capsys.readouterr().err
    assert "split was fixed when" in errors
    assert "pass --overwrite" in errors


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (NODES[:, None] % 3, "classification"),
        (NODES.double(), "regression"),
        (torch.stack([NODES % 2 == 0, NODES % 3 == 0], 1), "multilabel"),
    ],
)
def test_a_users_own_graph_trains(y, task):
    save_own_graph(y=y)
    assert train("own.safetensors", "--batch-nodes", "30", "--out", "run") == 0
    run = json.loads(Path("run/run.json").read_text())
    assert (run["task"], run["schedule"]["batch_nodes"]) == (f"node-{task}", 30)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None, "test": None}, "lacks y, test"),
        ({"x": torch.ones(59, 4)}, "x must be real numbers of shape [60, features]"),
        ({"edge_attr": torch.ones(3, 2)}, "edge_attr must be of shape [200, features]"),
        ({"y": NODES - 1}, "the class -1"),
        ({"y": NODES * 10**9}, "the class 1000000000"),
        ({"y": torch.stack([NODES % 2, NODES % 2 * 2 - 1], 1)}, "y holds -1"),
        ({"y": 1 / NODES}, "y holds inf"),
        ({"x": (NODES / NODES)[:, None]}, "x holds NaN"),
        ({"edge_attr": torch.full((200, 1), torch.inf)}, "edge_attr holds NaN or infinity"),
        ({"valid": NODES + 1}, "holds 60, but the graph has 60"),
        ({"valid": NODES.float()}, "valid must be a list of nodes, or 60 booleans"),
        ({"valid": NODES[:0]}, "the valid split has no labels"),
        ({"test": NODES}, "node 0 is in test and in another split"),
    ],
)
def test_wrong_tensors_are_named(changes, message, capsys):
    save_own_graph(**changes)
    assert train("own.safetensors") == 1
    assert message in capsys.readouterr().err


def test_many_graphs_and_missing_files_are_refused(capsys):
    assert main(["prepare", "bace", "--out", "b"]) == train("absent.safetensors") == 1
    errors = capsys.readouterr().err
    assert "bace is not one graph" in errors
    assert "No such file" in errors


def test_a_mask_of_integers_is_no_list_of_nodes(capsys):
    save_own_graph(train=(NODES < 20).to(torch.uint8))
    assert train("own.safetensors") == 1
    assert "train lists a node twice; if it is a mask" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["weights.safetensors", "checkpoint.safetensors"])
def test_a_run_does_not_replace_its_graph(name, capsys):
    save_own_graph()
    Path("own.safetensors").rename(name)
    assert main(["train", name, "--out", ".", "--overwrite"]) == 1
    assert f"would replace the input {name}" in capsys.readouterr().err


def test_partition_names_an_empty_split(capsys):
    save_own_graph(valid=NODES[:0])
    assert main(["partition", "own.safetensors", "--parts=2", "--out=shards"]) == 1
    assert "the valid split has no labels" in capsys.readouterr().err


def test_gaps_in_batch_are_no_graphs_to_deal_out():
    splits = dict(zip(("train", "valid", "test"), NODES.split(20), strict=True))
    graph = Graph(NODES.repeat(2, 1), batch=NODES % 4 * 2)
    graph.save("gaps", x=torch.randn(60, 4), y=NODES % 3, **splits)
    assert torch.equal(load_prepared(Path("gaps")).train.data.batch, NODES % 4)


def test_a_split_of_one_class_is_refused(capsys):
    save_own_graph(y=NODES % 3 * (NODES < 40))
    assert train("own.safetensors") == 1
    assert "test holds one class only" in capsys.readouterr().err
