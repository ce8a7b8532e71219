import errno
import json
import os

import pytest
import torch
from safetensors.torch import load_file

from fastdiff import Graph
from fastdiff._native import backend_name
from fastdiff.models import MODELS
from fastdiff.training import Experiment, RunFolder, load_preset, summarize

FILES = ["history.json", "metrics.json", "run.json", "weights.safetensors"]


@pytest.fixture
def save(communities):
    def train_and_save(folder, seeds=(0,), model="mlp", **changes):
        settings = load_preset("cora", model, {"epochs": 8} | changes)
        experiment = Experiment(settings, communities, "cpu")
        with folder:
            results = [experiment.train(seed) for seed in seeds]
            folder.save(experiment.description(), summarize(results), results)
        return folder.path

    return train_and_save


def read(path):
    return json.loads(path.read_text())


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", MODELS)
def test_the_folder_alone_rebuilds_the_scored_model(name, save, communities, tmp_path):
    changes = {"batch_norm": True} if "batch_norm" in load_preset("cora", name).arguments else {}
    save(RunFolder(tmp_path), seeds=(4, 5), model=name, **changes)
    run, metrics, history = (read(tmp_path / f"{n}.json") for n in ("run", "metrics", "history"))
    assert run["format"] == metrics["format"] == history["format"] == 2
    assert run["backend"] == backend_name(torch.device("cpu"))

    model = MODELS[run["model"]].build(**run["model_arguments"]).eval()
    weights = load_file(tmp_path / "weights.safetensors")
    model.load_state_dict({key: weights[f"5/{key}"] for key in model.state_dict()})
    data, nodes = communities.valid.data, communities.valid.index
    graph = Graph(data.edge_index, data.num_nodes, flow=run["flow"])
    sources = {"training_nodes": communities.train.index} if MODELS[name].transductive else {}
    logits = model(data.x, graph, **sources)[nodes]
    best = history["seeds"]["5"][metrics["best_epochs"][1] - 1]
    loss = torch.nn.functional.cross_entropy(logits, data.y[nodes])
    assert loss.item() == pytest.approx(best["valid_loss"])
    assert metrics["valid"]["accuracy"]["runs"][1] == best["valid_score"]


def test_a_run_is_replaced_only_on_request_and_other_files_stay(save, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    save(RunFolder(tmp_path), seeds=(0, 1))
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        save(RunFolder(tmp_path))
    assert snapshot(tmp_path) == before
    save(RunFolder(tmp_path, overwrite=True), seeds=(7,))
    assert read(tmp_path / "metrics.json")["seeds"] == [7]
    assert sorted(os.listdir(tmp_path)) == sorted([*FILES, "notes.txt"])
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_users_file_with_the_name_of_a_runs_is_not_removed(save, tmp_path):
    (tmp_path / "split.csv").write_text("mine")
    save(RunFolder(tmp_path, overwrite=True))
    assert (tmp_path / "split.csv").read_text() == "mine"


def test_a_folder_in_a_files_place_is_refused_before_training(tmp_path):
    (tmp_path / "metrics.json").mkdir()
    with pytest.raises(IsADirectoryError, match="another --out"):
        RunFolder(tmp_path, overwrite=True).__enter__()


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
def test_a_folder_in_use_is_refused_at_the_start(options, save, tmp_path):
    with RunFolder(tmp_path), pytest.raises(FileExistsError, match="another process is writing"):
        RunFolder(tmp_path, **options).__enter__()
    assert sorted(os.listdir(save(RunFolder(tmp_path, **options)))) == FILES


def test_a_replaced_run_keeps_its_modes_and_links(save, tmp_path):
    run = save(RunFolder(tmp_path / "run"))
    (run / "run.json").chmod(0o600)
    (run / "metrics.json").symlink_to((run / "metrics.json").rename(tmp_path / "scores.json"))
    save(RunFolder(run, overwrite=True), seeds=(7,))
    assert (run / "run.json").stat().st_mode & 0o777 == 0o600
    assert read(tmp_path / "scores.json")["seeds"] == [7]


def test_a_full_disk_leaves_the_earlier_run_whole(save, tmp_path, monkeypatch):
    before = snapshot(save(RunFolder(tmp_path)))
    room = [None, None]

    def fsync(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        save(RunFolder(tmp_path, overwrite=True), seeds=(1,))
    assert snapshot(tmp_path) == before


def test_default_folders_are_numbered_and_a_failed_run_leaves_none(save, tmp_path):
    stem = tmp_path / "runs" / "cora-mlp"
    assert save(RunFolder.numbered(stem)).name == "cora-mlp"
    with pytest.raises(KeyboardInterrupt), RunFolder.numbered(stem):
        raise KeyboardInterrupt
    assert save(RunFolder.numbered(stem)).name == "cora-mlp-2"
