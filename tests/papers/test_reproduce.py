import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.image import imread
from torch_geometric.data import Data

from fastdiff import datasets
from fastdiff.cli import main
from fastdiff.datasets import Dataset, Split
from fastdiff.papers import REPRODUCTIONS, Selection, _layout, _similarity
from fastdiff.papers._run import Campaign
from fastdiff.training import Experiment, _checkpoint, _trainer, load_preset
from tests.tiny_data import write_tiny_data

OUT = Path("runs/results")
BLOCK = "adit-synthetic --datasets synthetic-block --protocol release"
TRANSDUCTIVE = ("cora", "citeseer", "pubmed", "chameleon", "squirrel", "actor", "ogbn-arxiv")
SHIFTED = {"arxiv": ("2018", "2019", "2020"), "twitch": ("ES", "FR", "PTBR", "RU", "TW")}


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Small files where there are writers for them, and one small graph for the other data."""
    y = torch.arange(30) % 2
    ring = torch.stack([torch.arange(30), torch.arange(30).roll(2)])
    data = Data(x=torch.randn(30, 4) + y[:, None], edge_index=ring, y=y)
    train, valid, test = torch.arange(30).tensor_split(3)

    real = datasets.load

    def load(name, data_dir, **options):
        if name in TRANSDUCTIVE:
            return Dataset.transductive(data, train, valid, test)
        if name in SHIFTED:
            tests = {f"test_{part}": Split(data, test) for part in SHIFTED[name]}
            return Dataset(Split(data, train), Split(data, valid), tests)
        return real(name, tmp_path, **options)

    write_tiny_data(tmp_path, monkeypatch)
    monkeypatch.setattr(datasets, "load", load)
    monkeypatch.setattr(_similarity, "load_labelled_graph", lambda *_: (ring, y))


@pytest.fixture
def trained(monkeypatch):
    """Records the model and seed of every training. A pair that is in `errors` raises, once."""
    train = Experiment.train

    def spy(experiment, seed, listener=lambda event: None, checkpoint=None):
        if checkpoint is None:  # an estimate of the time
            return train(experiment, seed, listener)
        if error := spy.errors.pop((experiment.settings.model, seed), None):
            raise error
        spy.seeds.append((experiment.settings.model, seed))
        return train(experiment, seed, listener, checkpoint)

    spy.seeds, spy.errors = [], {}
    monkeypatch.setattr(Experiment, "train", spy)
    return spy


@pytest.fixture
def epochs(monkeypatch):
    """Records the epochs that run, except the first two, which the time estimate runs too.

    An epoch whose number is in `errors` raises instead, once.
    """
    run_epoch = _trainer._run_epoch

    def spy(number, *arguments):
        if error := spy.errors.pop(number, None):
            raise error
        spy.numbers += [number] * (number > 2)
        return run_epoch(number, *arguments)

    spy.numbers, spy.errors = [], {}
    monkeypatch.setattr(_trainer, "_run_epoch", spy)
    monkeypatch.setattr(_checkpoint.Checkpoint, "due", True)
    return spy


@pytest.fixture
def no_picture(monkeypatch):
    monkeypatch.setattr("fastdiff.papers._report.plot", lambda *_: None)


def reproduce(arguments):
    return main(["reproduce", *arguments.split()])


def read_csv(name="adit-synthetic"):
    return list(csv.DictReader((OUT / f"{name}.csv").read_text("utf-8").splitlines()))


def statuses():
    return {line["model"]: line["status"] for line in read_csv()}


@pytest.mark.parametrize("name", REPRODUCTIONS)
@pytest.mark.slow(keep=3)
def test_every_name_runs_end_to_end(name, tiny, capsys):
    if name == "adit-ham":
        pytest.importorskip("rdkit")
    models = ",".join(REPRODUCTIONS[name].models[: 2 if name == "adit-ablation" else 1])
    assert reproduce(f"{name} --quick --epochs 1 --points 2 --models {models}") == 0
    lines = read_csv(name)
    # A linear system may be singular where theta is no more than beta.
    failed = [line for line in lines if line["status"] != "measured"]
    assert all(name == "adit-theta" and "singular" in line["error"] for line in failed)
    assert len(failed) < len(lines)
    assert f"Protocol `{lines[0]['protocol']}`" in (OUT / f"{name}.md").read_text("utf-8")
    assert imread(OUT / f"{name}.png").std() > 0
    assert (OUT / f"{name}-adit-series.png").exists() == (name == "adit-ham")
    assert "Estimated time" in capsys.readouterr().out


@pytest.mark.slow
def test_every_cell_has_valid_settings_and_every_published_score_is_shown():
    shown = set()
    for reproduction in REPRODUCTIONS.values():
        panels = reproduction.panels(Selection(protocols=list(reproduction.protocols), points=2))
        assert _layout.cells_of(panels)
        panels = reproduction.panels(Selection(protocols=list(reproduction.protocols)))
        shown |= {entry.published for panel in panels for entry in panel.entries}

    def leaves(tree):
        return (
            [x for branch in tree.values() for x in leaves(branch)]
            if type(tree) is dict
            else [tree]
        )

    assert shown - {None} == set(leaves(_layout._published()))


def test_a_cell_is_what_train_measures(no_picture):
    assert reproduce(f"{BLOCK} --models gcn --runs 2 --epochs 3") == 0
    command = "train synthetic-block --model gcn --runs 2 --epochs 3 --out run"
    assert main(command.split()) == 0
    expected = json.loads(Path("run/metrics.json").read_text())["test_11"]["rmse"]
    line = read_csv()[-1]
    assert (line["column"], line["runs"], line["epochs"]) == ("11", "2", "3")
    assert float(line["mean"]) == pytest.approx(expected["mean"], abs=2e-6)
    assert float(line["std"]) == pytest.approx(expected["std"], abs=2e-6)


def test_an_interrupted_run_reports_and_resumes_with_the_missing_seeds(trained, no_picture):
    command = f"{BLOCK} --models mlp,gcn --runs 2 --epochs 2"
    trained.errors["mlp", 1] = KeyboardInterrupt()
    assert reproduce(command) != 0
    assert statuses() == {"mlp": "measured", "gcn": "not measured"}
    with (OUT / "cells.jsonl").open("a") as store:
        store.write('\n{"format":1,"cell":"synth')  # as a kill while writing leaves it
    assert reproduce(command) == 0
    assert reproduce(command) == 0
    assert trained.seeds == [("mlp", 0), ("mlp", 1), ("gcn", 0), ("gcn", 1)]
    assert {line["runs"] for line in read_csv()} == {"2"}


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_seed_goes_on_from_its_epoch(damaged, epochs, tiny, no_picture, capsys):
    command = "hidnet-feature-noise --datasets cora --models hidnet --points 2 --runs 1 --epochs 6"
    assert reproduce(f"{command} --out whole") == 0
    epochs.errors[5] = KeyboardInterrupt()
    assert reproduce(command) != 0
    [checkpoint] = OUT.glob("unfinished-*")
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    assert reproduce(command.replace("models hidnet", "models mlp")) == 0
    epochs.numbers.clear()
    assert reproduce(command) == 0
    assert epochs.numbers == [*range(3 if damaged else 5, 7), 3, 4, 5, 6]
    assert ("its seed started again" in capsys.readouterr().out) == damaged
    name = "hidnet-feature-noise.csv"
    assert (OUT / name).read_text() == Path("whole", name).read_text()
    assert not list(OUT.glob("unfinished-*"))


def test_a_seed_that_fails_midway_leaves_no_checkpoint(epochs, no_picture):
    epochs.errors[3] = MemoryError()
    assert reproduce(f"{BLOCK} --models mlp --runs 1 --epochs 4") == 0
    assert statuses() == {"mlp": "failed"}
    assert not list(OUT.glob("unfinished-*"))


@pytest.mark.parametrize(
    ("error", "words"),
    [(torch.linalg.LinAlgError("it is singular"), "singular"), (MemoryError(), "out of memory")],
)
def test_a_failed_cell_is_recorded_and_retried_on_request(error, words, trained, no_picture):
    command = f"{BLOCK} --models mlp,gcn --runs 2 --epochs 1"
    trained.errors["mlp", 1] = error
    for _ in range(2):
        assert reproduce(command) == 0
        assert statuses() == {"mlp": "failed", "gcn": "measured"}
    assert words in (OUT / "adit-synthetic.md").read_text("utf-8")
    assert reproduce(f"{command} --retry") == 0
    assert statuses() == {"mlp": "measured", "gcn": "measured"}


def test_a_fault_of_the_gpu_is_no_result(trained, no_picture):
    trained.errors["mlp", 0] = RuntimeError("CUDA error: an illegal memory access was encountered")
    with pytest.raises(RuntimeError, match="illegal memory access"):
        reproduce(f"{BLOCK} --models mlp,gcn --quick")
    assert set(statuses().values()) == {"not measured"}


def test_a_short_run_neither_stands_for_a_long_one_nor_replaces_it(trained, no_picture):
    for epochs, shown in [(1, "1"), (3, "3"), (2, "3")]:
        assert reproduce(f"{BLOCK} --models mlp --runs 1 --epochs {epochs}") == 0
        assert read_csv()[0]["epochs"] == shown
    assert len(trained.seeds) == 3


def test_the_points_of_a_curve_are_shown_at_one_length(tiny, no_picture):
    command = "hidnet-edge-deletion --datasets cora --models mlp --runs 1"
    assert reproduce(f"{command} --points 2 --epochs 3") == 0
    assert reproduce(f"{command} --points 3 --epochs 1") == 0
    assert [line["epochs"] for line in read_csv("hidnet-edge-deletion")] == ["1", "1", "1"]


def test_a_quick_run_leaves_a_finished_curve_as_it_is(tiny, no_picture):
    command = "hidnet-edge-deletion --datasets cora --runs 1"
    assert reproduce(f"{command} --models mlp --points 3 --epochs 3") == 0
    assert reproduce(f"{command} --models mlp,gcn --points 2 --epochs 1") == 0
    assert reproduce(f"{command} --models mlp,gcn --points 3 --no-train") == 0
    lengths = [line["epochs"] for line in read_csv("hidnet-edge-deletion")]
    assert lengths == ["3", "3", "3", "1", "0", "1"]


def test_a_quick_run_leaves_the_drawing_of_a_longer_one(tiny, no_picture):
    pytest.importorskip("rdkit")
    assert reproduce("adit-ham --models mlp --runs 1 --epochs 2") == 0
    longer = (OUT / "adit-ham-mlp.png").read_bytes()
    assert reproduce("adit-ham --models mlp --runs 1 --epochs 1") == 0
    assert (OUT / "adit-ham-mlp.png").read_bytes() == longer


def test_the_drawing_is_of_the_preset_that_the_table_shows(tiny, no_picture, monkeypatch):
    def draw(experiment, result, path):
        path.write_text(str(experiment.settings.schedule.lr))

    monkeypatch.setitem(REPRODUCTIONS, "adit-ham", replace(REPRODUCTIONS["adit-ham"], draw=draw))
    command, picture = "adit-ham --models mlp --quick --preset mine.toml", OUT / "adit-ham-mlp.png"
    for lr, more in [(0.1, ""), (0.2, ""), (0.1, "--no-train"), (0.3, "--no-train")]:
        Path("mine.toml").write_text(f"format = 1\n[mlp]\nlr = {lr}")
        assert reproduce(f"{command} {more}") == 0
        assert not picture.exists() if lr == 0.3 else picture.read_text() == str(lr)


@pytest.fixture
def figures(monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    return drawn


def test_a_legend_fits_its_picture(figures):
    assert reproduce(f"{BLOCK} --runs 1 --epochs 1") == 0
    (figure,) = figures
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert len(legend.texts) == 9  # the models, and the note on runs
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_the_picture_of_a_table_marks_a_short_cell(tiny, figures):
    assert reproduce("adit-twitch --models mlp --runs 2 --epochs 1") == 0
    assert all([text.get_text() for text in a.texts] == ["2 x 1 epochs"] for a in figures[0].axes)


def test_the_picture_of_a_curve_leaves_points_with_few_runs_hollow(tiny, figures):
    command = "hidnet-edge-deletion --datasets cora --models mlp --epochs 1"
    assert reproduce(f"{command} --points 2") == 0
    assert reproduce(f"{command} --points 3 --runs 1") == 0
    hollow = [
        [x for line in figure.axes[0].lines if line.get_mfc() == "white" for x in line.get_xdata()]
        for figure in figures
    ]
    assert hollow == [[], [0.2]]


def test_the_estimate_counts_the_cost_of_depth(tiny, monkeypatch, capsys):
    monkeypatch.setattr(Campaign, "_epoch_seconds", lambda _, cell: cell.changes["steps"])
    cells = "hidnet-depth --datasets cora --models hidnet --points 10"
    assert reproduce(f"{cells} --quick --epochs 1 --estimate") == 0
    assert f"10 more: {sum(range(2, 21, 2))} s" in capsys.readouterr().out


def test_a_model_that_a_study_leaves_out_is_named(tiny, capsys):
    assert reproduce("hidnet-alpha --datasets cora --models hidnet,gcn --estimate") == 0
    assert "does not apply: gcn\n" in capsys.readouterr().out


def test_a_preset_cannot_change_the_data(capsys):
    Path("mine.toml").write_text("format = 1\n[mlp]\nsplit = 3")
    assert reproduce("hidnet-accuracy --datasets actor --models mlp --preset mine.toml") == 1
    assert "sets split, which changes the data" in capsys.readouterr().err


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_links_leak_only_under_the_papers_name(preset):
    assert load_preset("dppin-link", preset=preset).options["leak_free"] == (preset == "default")
    selection = Selection(["mlp"], ["dppin-link"], ["release"], preset=preset)
    (panel,) = REPRODUCTIONS["adit-dppin"].panels(selection)
    for entry in panel.entries:
        (cell,), is_free = entry.cells, "leak-free" in entry.column
        assert cell.settings.options["leak_free"] == ("leak_free=True" in cell.key) == is_free


@pytest.mark.parametrize(("model", "setting"), [("gcn", "num_layers"), ("grand++", "time")])
def test_each_model_has_its_own_depth(model, setting):
    (panel,) = REPRODUCTIONS["hidnet-depth"].panels(Selection([model], ["cora"]))
    assert [e.cells[0].settings.values[setting] for e in panel.entries] == panel.columns


def test_a_split_with_more_seeds_or_epochs_weighs_no_more(tiny, no_picture):
    part = "--datasets actor --models mlp"
    assert reproduce(f"hidnet-splits {part} --epochs 1 --out alone") == 0
    for epochs in (1, 2):
        assert reproduce(f"hidnet-accuracy {part} --runs 3 --epochs {epochs}") == 0
    assert reproduce(f"hidnet-splits {part} --epochs 1") == 0
    assert (OUT / "hidnet-splits.csv").read_text() == Path("alone/hidnet-splits.csv").read_text()


def test_a_cell_is_stale_once_its_preset_changes(no_picture):
    Path("mine.toml").write_text("format = 1\n[mlp]\nlr = 0.02")
    assert reproduce(f"{BLOCK} --models mlp --quick --preset mine.toml") == 0
    Path("mine.toml").write_text("format = 1\n[mlp]\nlr = 0.03")
    assert reproduce(f"{BLOCK} --models mlp --no-train --preset mine.toml") == 0
    assert statuses() == {"mlp": "not measured"}


def test_missing_data_reads_not_measured_beside_the_published_score(tmp_path, capsys):
    assert reproduce(f"hidnet-accuracy --datasets pubmed --quick --data-dir {tmp_path}") == 0
    assert "pubmed is not measured" in capsys.readouterr().out
    report = (OUT / "hidnet-accuracy.md").read_text("utf-8")
    assert "| hidnet | not measured |" in report
    assert "| *hidnet, published* | *81.1* |" in report
    assert not (OUT / "cells.jsonl").exists()


def test_an_estimate_writes_nothing(capsys):
    assert reproduce(f"{BLOCK} --models mlp --estimate") == 0
    assert "0 of 1 cells are done. Estimated time" in capsys.readouterr().out
    assert not OUT.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table-1", "choose from best, adit-synthetic"),
        ("adit-twitch --models gnc", "'gnc' is not a known model"),
        ("adit-twitch --datasets cora", "choose from twitch"),
        ("adit-twitch --protocol paper", "choose from release"),
        ("hidnet-gamma --models gcn", "choose from hidnet"),
    ],
)
def test_a_bad_name_lists_the_choices(arguments, message, capsys):
    assert reproduce(arguments) == 1
    assert message in capsys.readouterr().err
