"""Embeddings, and the effects that explain a prediction."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fastdiff
from fastdiff.tables import _explanation
from tests.tables.samples import QUICK, customers


@pytest.mark.slow(keep=2)
@pytest.mark.parametrize("model", ["adit-series", "hidnet", "gcn", "sgc", "gat"])
def test_embeddings_carry_what_the_graph_adds(model):
    nodes, edges = customers()
    run = fastdiff.fit(nodes, edges, target="churn", model=model, epochs=25, **QUICK)
    frame = run.embed(nodes[::-1], edges)
    assert frame["id"].tolist() == nodes["id"].tolist()[::-1]
    z, y = frame.filter(like="embedding_").sort_index(), nodes["churn"]
    assert z.shape[1] > 2 or model == "sgc"
    assert LogisticRegression(C=100, max_iter=2000).fit(z, y).score(z, y) > 0.85


def test_molecules_and_the_nodes_of_links_are_embedded(assay_run, link_run, friends):
    frame = assay_run.embed(molecules=pd.DataFrame({"smiles": ["CCO", "oops", "OCC", "CCN"]}))
    z = frame.filter(like="embedding_").to_numpy()
    assert np.allclose(z[0], z[2]) and np.isnan(z[1]).all() and not np.allclose(z[0], z[3])
    frame = link_run.embed(edges=friends)
    assert set(frame["id"]) == set(friends.stack()) and frame.notna().all(axis=None)


def test_an_effect_is_what_predict_changes_by(churn_run):
    nodes, edges = customers(80, seed=1)
    why = churn_run.explain(nodes, edges, of="u5", top=2)
    (column,), (whole,) = why["explains"].unique(), why["prediction"].unique()
    assert whole == churn_run.predict(nodes, edges)[column][5] > 0.5
    (_, usage), (_, neighbour) = why.drop_duplicates("kind").iterrows()
    assert (usage["name"], usage["value"]) == ("usage", str(nodes["usage"][5]))
    typical = nodes.assign(usage=customers()[0]["usage"].median())
    without = churn_run.predict(typical, edges)[column][5]
    assert usage["effect"] == pytest.approx(whole - without, abs=1e-5)
    kept = edges[~edges.isin(["u5", neighbour["name"]]).all(axis=1)]
    without = churn_run.predict(nodes, kept)[column][5]
    assert neighbour["effect"] == pytest.approx(whole - without, abs=1e-5)
    every = churn_run.explain(nodes, edges)
    assert set(every["kind"]) == {"feature"} and "name some with `of=`" in every.attrs["report"]


def test_halving_finds_the_strongest_of_many_in_few_tries():
    weights, tries = np.random.default_rng(0).normal(size=3000) / 100, []
    weights[[7, 1500, 2999]] = 5, -4, 3

    def effects(group):
        tries.append(group)
        return weights[group].sum(keepdims=True)

    assert set(_explanation._strongest(3000, effects, 3)) > {7, 1500, 2999} and len(tries) < 150


def test_the_atom_behind_a_class_is_named_as_the_user_wrote_it(assay_run):
    molecules = pd.DataFrame({"structure": ["[Na+].c1ccccc1CCCC[O-]", "oops", "C"]})
    why = assay_run.explain(molecules=molecules)
    first = why[why["explains"] == "active_prob_1"].iloc[0]
    assert (first["name"], first["value"]) == ("O11", "c1ccc(CCCC[OH:1])cc1")
    without = assay_run.predict(molecules=pd.DataFrame({"smiles": ["CCCCc1ccccc1"]}))
    expected = first["prediction"] - without["active_prob_1"][0]
    assert first["effect"] == pytest.approx(expected, abs=1e-5)
