import numpy as np
import pandas as pd
import pytest

import fastdiff
from tests.tables.samples import ONE_NETWORK, QUICK, communities, ids

SIZE = 300
PARTS = np.resize(["train", "train", "valid", "test"], SIZE)
TEST = PARTS == "test"


def tables(within, between, seed=0):
    community, edges = communities(SIZE, within, between, seed)
    return pd.DataFrame({"id": ids(range(SIZE)), "club": community, "split": PARTS}), edges


def fit(nodes, edges, out):
    return fastdiff.fit(nodes, edges, target="club", out=out, epochs=12, **QUICK)


def label_propagation(nodes, edges):
    """50 steps of Zhou et al.'s F = 0.9 S F + Y."""
    a = np.zeros((SIZE, SIZE))
    a[tuple(edges.map(lambda name: int(name[1:])).to_numpy().T)] = 1
    scale = 1 / np.sqrt(np.maximum((a + a.T).sum(1), 1))
    known = np.eye(2)[nodes["club"]] * (PARTS == "train")[:, None]
    spread = known * 1.0
    for _ in range(50):
        spread = 0.9 * (scale[:, None] * (a + a.T) * scale) @ spread + known
    spread[~spread.any(1)] = known.sum(0)  # out of reach: the largest class
    return (spread.argmax(1) == nodes["club"])[TEST].mean()


@pytest.fixture(scope="module")
def heterophilous(tmp_path_factory):
    """Edges run between the clubs, which misleads label propagation."""
    nodes, edges = tables(0.005, 0.06)
    return nodes, edges, fit(nodes, edges, tmp_path_factory.mktemp("heterophilous"))


def test_at_least_as_good_as_label_propagation(heterophilous):
    nodes, edges = tables(0.05, 0.015)
    metrics, expected = fit(nodes, edges, "run").metrics, label_propagation(nodes, edges)
    assert metrics["baselines"]["label-propagation"]["test"]["accuracy"]["mean"] == expected
    assert metrics["test"]["accuracy"]["mean"] >= expected > 0.7
    assert (
        heterophilous[2].metrics["test"]["accuracy"]["mean"]
        > 0.9
        > label_propagation(*heterophilous[:2])
    )


def test_no_test_label_reaches_the_run(heterophilous):
    nodes, edges, run = heterophilous
    flipped = fit(nodes.assign(club=np.where(TEST, 1 - nodes["club"], nodes["club"])), edges, "run")
    for name in ("weights.safetensors", "encoding.json", "history.json"):
        assert (flipped.path / name).read_bytes() == (run.path / name).read_bytes()
    accuracies = [one.metrics["test"]["accuracy"]["mean"] for one in (run, flipped)]
    assert sum(accuracies) == pytest.approx(1)


def test_known_labels_of_a_new_graph_are_used_but_never_for_themselves(heterophilous):
    run, (nodes, edges) = heterophilous[2], tables(0.005, 0.06, seed=1)
    partly = nodes.assign(club=nodes["club"].mask(TEST))
    before = run.predict(partly, edges)
    assert (before["club_pred"] == nodes["club"])[TEST].mean() > 0.9
    partly.loc[0, "club"] = 1 - partly.loc[0, "club"]
    changed = run.predict(partly, edges)["club_prob_1"] != before["club_prob_1"]
    assert changed.any() and not changed[0]


def test_training_labels_serve_their_own_graph_alone(heterophilous):
    nodes, edges, run = heterophilous
    frame = run.predict(nodes[["id"]], edges)
    assert "150 known labels from training" in frame.attrs["report"]
    accuracy = (frame["club_pred"] == nodes["club"])[TEST].mean()
    assert accuracy == run.metrics["test"]["accuracy"]["mean"]
    with pytest.raises(ValueError, match="no row of the nodes table has a club"):
        run.predict(nodes[["id"]], tables(0.005, 0.06, seed=1)[1])


def test_labels_in_an_unknown_spelling_get_a_warning(heterophilous):
    nodes, edges, run = heterophilous
    club = nodes["club"].astype(str).mask(nodes.index < 3, "one").mask(nodes.index == 3, "NA")
    assert (
        "3 labels of club (one) left out"
        in run.predict(nodes.assign(club=club), edges).attrs["report"]
    )


@pytest.mark.parametrize("of_edges", [False, True])
def test_the_test_part_is_evaluated_without_its_own_labels(of_edges):
    """Cliques share a label and are held out whole, so only a test label tells another."""
    rows = np.arange(SIZE)
    label = np.random.default_rng(0).integers(2, size=SIZE // 5).repeat(5)
    nodes = pd.DataFrame({"id": rows, "club": label, "split": PARTS[rows // 5]})
    edges = pd.DataFrame([(a, b) for a in rows for b in range(a // 5 * 5, a)])
    tables = nodes, edges.set_axis(["source", "dest"], axis=1)
    if of_edges:
        tables = None, tables[1].join(nodes[["club", "split"]], on="source")
    run = fastdiff.fit(*tables, target="club", epochs=12, **ONE_NETWORK)
    assert run.evaluate(*tables)["roc_auc"] > 0.95
    tested = run.evaluate(*tables, part="test")["roc_auc"]
    assert tested == pytest.approx(run.metrics["test"]["roc_auc"]["mean"]) and tested < 0.6
