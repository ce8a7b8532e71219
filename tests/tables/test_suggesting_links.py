"""The links that a run suggests, and their probabilities."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fastdiff
from fastdiff.tables import _top_links
from tests.tables.samples import QUICK, ids


def test_the_top_links_are_those_of_scoring_all_pairs(link_run, friends, monkeypatch):
    monkeypatch.setattr(_top_links, "_PAIRS_AT_ONCE", 50)
    top = link_run.predict(edges=friends, top=4, of=["u7", "u90"])
    assert top["rank"].tolist() == [1, 2, 3, 4] * 2
    for node in ("u7", "u90"):
        linked = set(friends[friends.isin([node]).any(axis=1)].stack())
        pairs = pd.DataFrame({"source": node, "dest": sorted(set(friends.stack()) - linked)})
        best = link_run.predict(edges=friends, pairs=pairs).nlargest(4, "link_prob_1")
        own = top[top["source"] == node]
        assert own["dest"].tolist() == best["dest"].tolist()
        np.testing.assert_allclose(own["link_prob_1"], best["link_prob_1"], atol=1e-5)


def test_users_are_offered_items_and_items_users():
    random = np.random.default_rng(0)
    edges = pd.DataFrame(
        {"user": random.integers(60, size=400), "item": random.integers(30, size=400)}
    )
    edges["item"] += 20
    run = fastdiff.fit(edges=edges, task="link", epochs=1, model="gcn", **QUICK)
    top = run.predict(edges=edges, top=100, of=25)
    assert set(top["user"]) == {25}
    assert set(top["item"]) == set(edges["item"]) - set(edges["item"][edges["user"] == 25])
    assert set(run.predict(edges=edges, top=3, of="item:25")["item"]) == {25}
    assert len(run.predict(edges=edges, top=2)) == 2 * edges["user"].nunique()
    assert run.embed(edges=edges).query("id == 25")["kind"].tolist() == ["item", "user"]
    assert run.explain(edges=edges, pairs=edges[:1])["name"].str.match("user:|item:").all()


def test_link_probabilities_follow_the_share_of_links(friends):
    hidden = friends.sample(frac=0.15, random_state=0)
    edges = friends.drop(hidden.index)
    run = fastdiff.fit(edges=edges, task="link", epochs=6, model="adit-series", **QUICK)
    first, second = np.triu_indices(120, 1)
    pairs = pd.DataFrame({"source": ids(first), "dest": ids(second)})
    index = pd.MultiIndex.from_frame(pairs)
    pairs["link"] = index.isin(pd.MultiIndex.from_frame(hidden)).astype(int)
    pairs = pairs[~index.isin(pd.MultiIndex.from_frame(edges))]
    share = pairs["link"].mean()
    chances = run.predict(edges=edges, pairs=pairs, link_share=share)["link_prob_1"]
    assert share / 2 < chances.mean() < 2 * share
    auc = metrics.roc_auc_score(pairs["link"], chances)
    assert run.evaluate(edges=edges, pairs=pairs)["roc_auc"] == pytest.approx(auc, abs=1e-3)
    assert run.evaluate(edges=edges, pairs=hidden)["roc_auc"] == pytest.approx(auc, abs=0.05)
    assert set(run.explain(edges=edges, pairs=hidden[:1])["kind"]) == {"neighbour"}
