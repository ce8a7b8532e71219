"""The path that ADiT's layer takes in every shipped preset."""

import re
from contextlib import suppress
from functools import lru_cache

import pytest

import fastdiff
from fastdiff import datasets
from fastdiff.cli import main
from fastdiff.datasets import DATASETS
from fastdiff.ops.adit import watch_paths
from fastdiff.training import PRESETS, Experiment, find_preset, load_preset, read_preset
from tests.tables.samples import QUICK, assay, customers

MODELS = ("adit-series", "adit-inverse")


def shipped():
    for dataset in DATASETS:
        for preset in PRESETS:
            with suppress(ValueError):
                tables = read_preset(find_preset(dataset, preset))
                yield from ((dataset, preset, name) for name in tables if name.startswith("adit"))


@lru_cache(maxsize=1)
def loaded(name, folder, **options):
    return datasets.load(name, folder, **options)


@pytest.mark.parametrize(("dataset", "preset", "model"), list(shipped()))
@pytest.mark.slow(keep=3)
def test_a_preset_takes_one_call(dataset, preset, model, data_dir):
    changes = {"random_features": 128} if "arxiv" in dataset else {}
    settings = load_preset(dataset, model, changes, preset)
    if dataset == "ogbn-products":  # too large for a test, and its preset serves any one graph
        data = loaded("cora", data_dir)
    else:
        data = loaded(dataset, data_dir, **settings.options)
    experiment = Experiment(settings, data, "cpu")
    batch = next(iter(experiment.task.batches(settings.schedule.batch_size)))
    with watch_paths() as paths:
        experiment.task.loss(experiment.build_model(), batch).backward()
    assert bool(paths) == bool(settings.arguments["num_layers"])
    assert all(path.endswith("attention, in one call") for path in paths), paths


def tables(kind):
    nodes, edges = customers(120)
    if kind == "molecule":
        pytest.importorskip("rdkit")
        return {"molecules": assay(), "target": "logS"}
    if kind == "pairs":
        return {"nodes": nodes, "edges": edges, "task": "link"}
    own = nodes[["id", "churn"]] if kind == "known-labels" else nodes
    return {"nodes": own, "edges": edges, "target": "churn"}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["node", "known-labels", "pairs", "molecule"])
def test_a_table_preset_takes_one_call_and_says_so(kind, model, tmp_path, capsys):
    fastdiff.fit(**tables(kind) | QUICK | {"quiet": False}, model=model, epochs=1, out=tmp_path)
    paths = re.findall(r"^layer +(.*)", capsys.readouterr().out, re.MULTILINE)
    assert paths and all(path.endswith("attention, in one call") for path in paths), paths


def test_train_prints_the_path_on_a_data_set(tmp_path, capsys):
    assert main(f"train synthetic-block --epochs 1 --device cpu --out {tmp_path}".split()) == 0
    assert "Layer: standard series with low-rank attention, in one call" in capsys.readouterr().out
