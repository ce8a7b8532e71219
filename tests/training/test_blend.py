"""The default run on tables: what it blends, what it may see, and that it repeats."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge as ReferenceRidge
from sklearn.metrics import roc_auc_score

import fastdiff
from fastdiff.tables import TableReader, Target, label_views
from fastdiff.training import Epoch, _candidates
from fastdiff.training._blend import blend_weights
from fastdiff.training._kernel_ridge import KernelRidge
from fastdiff.training._tree_features import choose_columns, tree_features
from tests.tables.samples import SILENT, communities, ids

OPTIONS = {"target": "churn", "quiet": True, "device": "cpu", "epochs": 6}


def read(*tables, **options):
    return TableReader(*tables, options).read(0, SILENT)


def neighbourly(seed=0, size=240):
    """The features are noise, so only the labels of a node's friends tell its own."""
    churn, edges = communities(size, 24 / size, 2 / size, seed)
    noise = np.random.default_rng(seed + 1).normal(size=(size, 2)).round(2)
    nodes = pd.DataFrame({"id": ids(range(size)), "a": noise[:, 0], "b": noise[:, 1]})
    return nodes.assign(churn=churn, split=["train", "train", "valid", "test"] * (size // 4)), edges


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fastdiff.fit(*neighbourly(), out=tmp_path_factory.mktemp("blend"), runs=2, **OPTIONS)


def chances(run, nodes, edges):
    return run.predict(nodes, edges, quiet=True)["churn_prob_1"]


def test_known_labels_help_and_the_score_is_that_of_the_loaded_ensemble(run):
    nodes, edges = neighbourly()
    found, tested = chances(fastdiff.load(run.path), nodes, edges), nodes["split"] == "test"
    score = roc_auc_score(nodes["churn"][tested], found[tested])
    assert run.metrics["test"]["roc_auc"]["ensemble"] == pytest.approx(score, abs=1e-3)
    assert score > 0.95 > 0.8 > run.metrics["baselines"]["mlp"]["test"]["roc_auc"]["ensemble"]
    assert sum(run.metrics["blend"].values()) == pytest.approx(1)


def test_the_target_column_of_new_tables_is_no_input(run):
    nodes, edges = neighbourly()
    found = chances(run, nodes.drop(columns="churn"), edges)
    assert chances(run, nodes.assign(churn=1 - nodes["churn"]), edges).equals(found)


def test_no_label_is_an_input_for_its_own_node_or_comes_from_outside_training():
    nodes, edges = neighbourly(size=40)

    def inputs(churn):
        dataset = read(nodes.assign(churn=churn), edges, None, target="churn")
        splits = dataset.train, dataset.valid
        return [view for split in splits for view, _ in label_views(split, dataset.encoding)]

    before, churn, trained = inputs(nodes["churn"]), nodes["churn"], nodes["split"] == "train"
    for one, other in zip(before, inputs(churn.where(trained, 1 - churn)), strict=True):
        assert torch.equal(one.data.x, other.data.x)
    dataset = read(nodes, edges, None, target="churn")
    for view, _ in label_views(dataset.train, dataset.encoding):
        data = dataset.train.data.clone()
        data.known_labels[view.index] = 1 - data.known_labels[view.index]
        own = type(view)(data, view.index)
        ((flipped, _),) = label_views(own, dataset.encoding)
        assert torch.equal(flipped.data.x, view.data.x)
    assert not torch.equal(before[0].data.x, before[-1].data.x)


@pytest.mark.parametrize("changed", ["edges", "features"])
def test_another_graph_with_the_same_ids_gets_no_remembered_label(run, changed, tmp_path):
    (nodes, edges), (other_nodes, other_edges) = neighbourly(), neighbourly(seed=5)
    tables = (nodes, other_edges) if changed == "edges" else (other_nodes, edges)
    assert "not the training graph" in run.predict(*tables, quiet=True).attrs["report"]
    shared = shutil.copytree(run.path, tmp_path / "shared")
    (shared / "labels.json").unlink()
    with pytest.warns(UserWarning, match="lacks labels.json"):
        assert chances(fastdiff.load(shared), *tables).equals(chances(run, *tables))


def test_ids_are_only_in_the_files_that_the_summary_names(tmp_path, capsys):
    fastdiff.fit(*neighbourly(), out=tmp_path, **OPTIONS | {"quiet": False, "epochs": 1})
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("keeps"))
    holders = {path.name for path in tmp_path.iterdir() if b"u137" in path.read_bytes()}
    assert holders == {"split.csv", "labels.json"}
    assert all(name in line for name in holders)


@pytest.mark.slow
def test_an_interrupted_blend_resumes_to_the_same_run(run, tmp_path):
    def interrupt(epoch):
        if epoch.model == "deep-with-labels" and epoch.number == 3:
            raise KeyboardInterrupt

    options = OPTIONS | {"out": tmp_path, "runs": 2}
    with pytest.raises(KeyboardInterrupt):
        fastdiff.fit(*neighbourly(), callbacks=[interrupt], **options)
    with pytest.raises(ValueError, match="cannot resume"):
        fastdiff.fit(*neighbourly(), resume=True, model="adit-series", **options)
    fastdiff.fit(*neighbourly(), resume=True, **options)
    for name in ("weights.safetensors", "blend.safetensors", "blend.json"):
        assert (tmp_path / name).read_bytes() == (run.path / name).read_bytes()


@pytest.mark.parametrize("choice", [{"model": "gcn"}, {"settings": {"dropout": 0.1}}])
def test_a_chosen_model_is_trained_alone_and_keeps_no_labels(choice, tmp_path):
    metrics = fastdiff.fit(*neighbourly(), out=tmp_path, **OPTIONS | choice).metrics
    assert "blend" not in metrics
    assert "trees" in metrics["baselines"]
    assert not [*tmp_path.glob("blend*"), *tmp_path.glob("labels*")]


@pytest.mark.slow
def test_the_budget_bounds_the_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(_candidates, "_SECONDS", 0)
    seen = []
    options = OPTIONS | {"epochs": None, "baselines": False}
    fastdiff.fit(*neighbourly(), out=tmp_path, callbacks=[seen.append], **options)
    assert max(epoch.number for epoch in seen) == _candidates._FEWEST_EPOCHS


def test_a_candidate_is_dropped_only_if_its_trend_cannot_catch_up():
    def history(*losses):
        return [Epoch(number, 0, loss, loss) for number, loss in enumerate(losses, 1)]

    assert not _candidates.is_hopeless(12, 0.2, history(1, 1, 1))  # too early to tell
    assert _candidates.is_hopeless(12, 0.2, history(1, 1, 0.95, 0.9))
    assert not _candidates.is_hopeless(12, 0.2, history(1, 1, 0.9, 0.7))


def test_weights_are_those_of_least_squares_with_many_rows_and_near_equal_with_few():
    y, noise = torch.randn(3, 4, 5000, 1, generator=torch.Generator().manual_seed(0))[0].split(
        [1, 3]
    )
    y, targets = y[0].double(), [Target("y")]
    outputs = {"a": y + noise[0], "b": y + 2 * noise[1], "useless": y + 30 * noise[2]}
    assert blend_weights(targets, y, outputs) == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.02)
    few = blend_weights(targets, y[:2], {"a": y[:2] + 1, "b": y[:2] + 1.2})
    assert 0.5 < few["a"] < 0.65


def test_trees_see_both_directions_and_the_telling_columns_of_many():
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(random.normal(size=(200, 300))).add_prefix("f").assign(id=range(200))
    nodes["y"] = nodes["f299"] + random.normal(size=200) / 2
    edges = pd.DataFrame({"source": range(199), "dest": range(1, 200)})
    dataset = read(nodes, edges, None, target="y", directed=True)
    data, index = dataset.train.data, dataset.train.index
    names = [column.name for column in dataset.encoding.node_features.columns]
    assert names.index("f299") in choose_columns(dataset)
    adjacency = torch.zeros(200, 200).index_put_(tuple(data.edge_index), torch.ones(1))
    expected = torch.cat([data.x[:, :1], *(a @ data.x[:, :1] for a in (adjacency.T, adjacency))], 1)
    np.testing.assert_allclose(tree_features(dataset.train, [0], True)[:, :3], expected[index])


def alcohols():
    pytest.importorskip("rdkit")
    rows = [(f"{'C' * a}({b})O", a + len(b) / 2) for a in range(1, 11) for b in ("C", "CN", "CCF")]
    return pd.DataFrame(rows, columns=["smiles", "y"])


def test_kernel_ridge_is_that_of_scikit_learn():
    dataset = read(None, None, alcohols(), target="y", split="random")
    model, train = KernelRidge.fit(dataset, 1), dataset.train
    spread, share = train.descriptors.double().std(0, correction=0), float(model.tensors["share"])

    def kernel(split):
        a, b = (own.fingerprints.clamp(max=4).double() for own in (split, train))
        tanimoto = a[:, None].minimum(b).sum(2) / a[:, None].maximum(b).sum(2)
        a, b = (
            ((own.descriptors - train.descriptors.mean(0)) / spread)
            .where(spread > 0, 0)
            .clamp(-5, 5)
            for own in (split, train)
        )
        gaussian = (-(a[:, None] - b).square().mean(2) / 4).exp()
        return (share * tanimoto + (1 - share) * gaussian).numpy()

    (target,) = dataset.encoding.targets
    y = (train.y - target.shift) / target.scale
    found = model.on(torch.device("cpu"))(dataset.tests["test"])[0]
    errors = [
        abs(
            ReferenceRidge(alpha=ridge, kernel="precomputed")
            .fit(kernel(train), y)
            .predict(kernel(dataset.tests["test"]))
            - found.numpy()
        ).max()
        for ridge in (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
    ]
    assert min(errors) < 1e-4


def test_a_blend_of_molecules_predicts_after_loading_as_it_was_scored(tmp_path):
    table = alcohols()
    options = OPTIONS | {"target": "y", "split": "random", "baselines": False}
    run = fastdiff.fit(molecules=table, out=tmp_path, **options)
    assert "kernel-ridge" in run.metrics["blend"]
    tested = pd.read_csv(tmp_path / "split.csv")["split"] == "test"
    errors = fastdiff.load(tmp_path).predict(molecules=table, quiet=True)["y_pred"] - table["y"]
    assert run.metrics["test"]["mae"]["mean"] == pytest.approx(
        errors[tested].abs().mean(), abs=1e-4
    )


def test_a_changed_blend_is_refused(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    content = json.loads((folder / "blend.json").read_text())
    content["members"].pop()
    (folder / "blend.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=r"damaged: cannot use blend\.json"):
        fastdiff.load(folder)
