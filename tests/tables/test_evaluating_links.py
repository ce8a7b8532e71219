"""A fair ROC-AUC is a half in a random graph, and about PageRank's in one with communities."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fastdiff
from tests.tables.samples import ONE_NETWORK, communities, ids


def random_pairs(seed):
    ends = np.random.default_rng(seed).integers(400, size=(2000, 2))
    return pd.DataFrame(ends[ends[:, 0] != ends[:, 1]], columns=["source", "dest"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"model": "gcn", "epochs": 2, "baselines": False, "quiet": True}
    out = tmp_path_factory.mktemp("links")
    return fastdiff.fit(edges=random_pairs(0), task="link", out=out, **options)


def test_drawn_non_links_are_scored_as_the_links_are(run):
    scores = run.evaluate(edges=random_pairs(0), quiet=True)
    assert scores["roc_auc"] == pytest.approx(0.5, abs=0.04)


def test_given_non_links_are_scored_as_the_links_are(run):
    pairs = pd.concat([random_pairs(0).assign(link=1), random_pairs(1).assign(link=0)])
    scores = run.evaluate(edges=random_pairs(0), pairs=pairs, quiet=True)
    assert scores["roc_auc"] == pytest.approx(0.5, abs=0.04)


def sparse_communities(two_sides):
    """Each of 600 nodes picks three others, nine times in ten from its own of ten communities."""
    random, source = np.random.default_rng(0), np.arange(600).repeat(3)
    community = np.where(random.random(1800) < 0.9, source % 10, random.integers(10, size=1800))
    dest = 10 * random.integers(30 if two_sides else 60, size=1800) + community + 600 * two_sides
    return random.permutation(np.unique(np.sort(np.c_[source, dest][source != dest]), axis=0))


def personalized_pagerank(links):
    adjacency = np.zeros((links.max() + 1,) * 2)
    adjacency[*links.T] = adjacency[*links.T[::-1]] = 1
    scale = adjacency.sum(1).clip(min=1) ** -0.5
    return np.linalg.inv(np.eye(len(scale)) - 0.9 * scale[:, None] * adjacency * scale)


@pytest.mark.parametrize("two_sides", [False, True])
def test_the_missing_links_of_a_sparse_graph_are_found_as_by_pagerank(two_sides):
    hidden, shown = np.split(sparse_communities(two_sides), [150])
    ends = np.random.default_rng(1).permuted(shown, axis=0)
    others = ends[(ends[:, 0] != ends[:, 1]) & ~(ends[:, None] == shown).all(2).any(1)]
    hidden = hidden[np.isin(hidden, shown).all(1)]
    asked = np.vstack([hidden, others])
    is_link = np.arange(len(asked)) < len(hidden)
    edges, pairs = (pd.DataFrame(each, columns=["source", "dest"]) for each in (shown, asked))

    run = fastdiff.fit(edges=edges, task="link", epochs=2, **ONE_NETWORK)
    chances = run.predict(edges=edges, pairs=pairs)["link_prob_1"]
    rival = roc_auc_score(is_link, personalized_pagerank(shown)[*asked.T])
    assert roc_auc_score(is_link, chances) > rival - 0.03 > 0.7
    assert chances[is_link].mean() + chances[~is_link].mean() == pytest.approx(1, abs=0.1)
    assert run.evaluate(edges=edges, part="test")["roc_auc"] > 0.75
    top = run.predict(edges=edges, top=3, of=edges["source"][:50].tolist())
    assert (top["source"] % 10 == top["dest"] % 10).mean() > 0.6  # a tenth by chance


def test_another_component_moves_no_new_link():
    edges, others = (communities(60, 0.2, 0.02, seed)[1] for seed in (0, 1))
    pairs = pd.DataFrame({"source": "u0", "dest": edges["dest"].unique()})
    pairs = pairs[~pairs["dest"].isin(edges["dest"][edges["source"] == "u0"])]
    run = fastdiff.fit(edges=edges, task="link", epochs=4, **ONE_NETWORK)
    alone, beside = (
        run.predict(edges=table, pairs=pairs)["link_prob_1"]
        for table in (edges, pd.concat([edges, "a" + others]))
    )
    assert beside.to_numpy() == pytest.approx(alone.to_numpy(), abs=1e-4)


@pytest.mark.parametrize("as_pairs", [False, True])
def test_the_test_links_do_not_show_each_other(as_pairs):
    edges = pd.DataFrame(sparse_communities(False), columns=["source", "dest"])
    edges["split"] = np.resize(["train", "test", "train", "test", "valid"], len(edges))
    old, new = edges[edges["split"] != "test"], edges[edges["split"] == "test"]
    nodes = pd.DataFrame({"id": range(600)})
    run = fastdiff.fit(edges=edges, task="link", epochs=4, **ONE_NETWORK)
    found, given = run.predict(nodes, old, pairs=new)["link_pred"].mean(), new if as_pairs else None
    assert run.evaluate(edges=edges, pairs=given, part="test")["recall"] == pytest.approx(found)
    assert run.evaluate(edges=edges, pairs=new)["recall"] != pytest.approx(found, abs=0.01)
    with pytest.raises(ValueError, match="training rows, but none of them is here"):
        run.evaluate(edges=new, part="test")


def test_a_node_without_edges_is_linked_by_its_features():
    community, edges = communities(400, 0.06, 0.002, seed=2, count=4)
    nodes = pd.DataFrame({"id": ids(range(400)), "club": np.array([*"abcd"])[community]})
    edges = edges[edges["dest"].isin(nodes["id"][:360])]
    run = fastdiff.fit(nodes[:360], edges, task="link", epochs=30, **ONE_NETWORK)
    top = run.predict(nodes, edges, top=5, of=[*nodes["id"][360:]])
    club = nodes.set_index("id").club
    assert (club[top["source"]].array == club[top["dest"]].array).mean() > 0.9
