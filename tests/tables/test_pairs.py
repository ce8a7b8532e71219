from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fastdiff
from fastdiff.tables import TableReader
from tests.tables.samples import (
    ONE_NETWORK,
    QUICK,
    SILENT,
    communities,
    customers,
    ids,
    read_tables,
    shuffled,
)


def pairs_of(ends):
    return set(map(tuple, ends.T.tolist()))


def test_an_edge_target_from_the_features_of_edges_and_of_their_ends():
    def tables(seed):
        nodes, edges = customers(80, seed)
        usage = nodes.set_index("id")["usage"]
        edges["calls"] = np.random.default_rng(seed).normal(size=len(edges))
        ends = usage[edges["source"]].to_numpy() - usage[edges["dest"]].to_numpy()
        return nodes[["id", "usage"]], edges.assign(bill=15 * edges["calls"] + ends)

    run = fastdiff.fit(*tables(0), target="bill", directed=True, out="run", epochs=50, **QUICK)
    nodes, edges = tables(1)
    edges.loc[0, "dest"] = "ghost"
    frame = run.predict(nodes, edges.drop(columns="bill"))
    assert frame["error"][0] == "dest 'ghost' is not a node of the graph"
    # Either source alone would explain about half of the variance.
    assert (frame["bill_pred"] - edges["bill"]).var() < 0.2 * edges["bill"].var()


def test_bare_edges_learn_from_the_labels_of_other_edges():
    generous, edges = communities(60, 0.3, 0.3)
    of_node = dict(zip(ids(range(60)), generous, strict=True))
    edges["rating"] = edges["source"].map(of_node) + edges["dest"].map(of_node) + 0.5
    run = fastdiff.fit(edges=edges, target="rating", out="run", epochs=8, **QUICK)
    assert run.metrics["test"]["r2"]["mean"] > 0.7
    before = run.predict(edges=edges)["rating_pred"]
    edges.loc[0, "rating"] = 9
    changed = run.predict(edges=edges)["rating_pred"] != before
    assert changed.any() and not changed[0]


def test_an_edge_listed_both_ways_is_in_one_part():
    edges = communities(30, 0.3, 0.3)[1].assign(y=lambda frame: np.arange(len(frame)) % 2)
    both = pd.concat([edges, edges.rename(columns={"source": "dest", "dest": "source"})])
    parts = read_tables(None, both, target="y")[0].rows["split"].to_numpy()
    assert (parts[: len(edges)] == parts[len(edges) :]).all()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("split", ["split_column", "group_column", "time_column"])
def test_no_split_parts_the_rows_of_one_edge(split, directed):
    edges = communities(30, 0.3, 0.3)[1].assign(y=lambda frame: frame.index / 7)
    both = pd.concat([edges, edges.rename(columns={"source": "dest", "dest": "source"})])
    drawn = np.random.default_rng(0).integers(9, size=len(both))
    both["c"] = np.array(["train", "valid", "test"])[drawn % 3] if "split" in split else drawn
    dataset, summary = read_tables(None, both, target="y", directed=directed, **{split: "c"})
    first, second = dataset.rows["split"].to_numpy().reshape(2, -1)
    assert ((first == second) | ((first == "") != (second == ""))).all()
    assert f"{(first != second).sum()} repeats of rows in another part left out" in summary
    if split == "split_column":
        assert (dataset.rows["split"] == "test").tolist() == (both["c"] == "test").tolist()


def test_a_part_of_nothing_but_repeats_is_refused():
    edges = communities(30, 0.3, 0.3)[1].assign(y=lambda frame: frame.index / 7)
    months = pd.concat([edges.assign(month=month) for month in range(6)])
    with pytest.raises(ValueError, match=r"labels have 1; .* an edge or molecule at the first"):
        read_tables(None, months, target="y", time_column="month")
    with pytest.raises(ValueError, match="every train row repeats the edge or molecule"):
        read_tables(None, months, target="y", group_column="month")


def three_graphs():
    nodes = pd.DataFrame({"id": range(30), "g": [f"G{node // 10}" for node in range(30)]})
    edges = pd.DataFrame(
        {"source": range(0, 30, 2), "dest": range(1, 30, 2), "y": np.arange(15) / 4}
    )
    return nodes, edges


def test_edges_are_split_by_the_graphs_of_their_nodes():
    parts = read_tables(*three_graphs(), target="y", graph="g", split="group")[0].rows["split"]
    assert parts.nunique() == 3 and (parts.groupby(parts.index // 5).nunique() == 1).all()


def test_a_graph_is_named_in_any_letter_case():
    nodes, edges = three_graphs()
    tables = [edges.assign(g=[f"{g}{row // 5}" for row in range(15)]) for g in "Gg"]
    first, second = (read_tables(nodes, table, target="y", graph="g")[0] for table in tables)
    assert first.fingerprint == second.fingerprint


def test_no_edge_is_scored_if_most_nodes_are_invalid():
    nodes, edges = customers(40)
    run = fastdiff.fit(nodes, edges.assign(y=edges.index / 7), target="y", epochs=1, **ONE_NETWORK)
    with pytest.raises(ValueError, match="usage 'high' is not a number"):
        run.predict(nodes.assign(usage="high"), edges)


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"time_column": "day"}])
def test_a_link_is_never_in_the_graph_that_predicts_it(options):
    edges = communities(40, 0.3, 0.05)[1].assign(day=lambda frame: np.arange(len(frame)) % 20)
    dataset, summary = read_tables(None, edges, task="link", **options)
    for view in (view for views in dataset.views.values() for view in views):
        assert not pairs_of(view.index) & pairs_of(view.data.edge_index)
        links, others = view.index.chunk(2, 1)
        assert links.flatten().sort().values.equal(others.flatten().sort().values)
    for name, views in dataset.views.items():
        scored, total = sum(view.y.sum() for view in views), (dataset.rows["split"] == name).sum()
        assert f"{scored:.0f} of {total} {name}" in summary


def test_validation_and_test_share_no_pair():
    edges = communities(25, 0.3, 0.3)[1]
    for seed in range(10):
        reader = TableReader(None, edges, None, {"task": "link"})
        views = reader.read(seed, SILENT).views
        valid, test = (pairs_of(views[name][0].index.chunk(2, 1)[1]) for name in ("valid", "test"))
        assert valid and test and not valid & test


def test_a_busy_node_is_a_likelier_end():
    random = np.random.default_rng(0)
    items = (100 * random.random(1500) ** 3).astype(int)  # item 0 has a fifth of the links
    edges = pd.DataFrame({"source": ids(random.integers(600, size=1500)), "dest": items})
    run = fastdiff.fit(edges=edges, task="link", out="run", epochs=5, **QUICK)
    users = edges["source"].unique()[:100]
    busy, rare = (
        run.predict(edges=edges, pairs=pd.DataFrame({"source": users, "dest": item}))["link_prob_1"]
        for item in (0, items.max())
    )
    assert (busy > rare).all()


def test_links_are_predicted_on_a_new_graph():
    edges = communities(120, 0.6, 0.005, count=6)[1]
    run = fastdiff.fit(edges=edges, task="link", out="run", epochs=6, **QUICK)
    assert run.metrics["test"]["roc_auc"]["mean"] > 0.85
    community, edges = communities(90, 0.6, 0.005, seed=1, count=6)
    first, second = np.triu_indices(90, 1)
    pairs = pd.DataFrame({"from": ids(first), "to": ids(second)})
    chances = run.predict(edges=edges, pairs=pairs)["link_prob_1"]
    assert roc_auc_score(community[first] == community[second], chances) > 0.95
    again = run.predict(edges=shuffled(edges), pairs=shuffled(pairs))["link_prob_1"]
    np.testing.assert_allclose(again.sort_index(), chances, atol=2e-6)
    assert run.predict(edges=edges)["link_prob_1"].count() == len(edges)


def test_pairs_with_any_header_or_none():
    edges = communities(30, 0.3, 0.3)[1]
    run = fastdiff.fit(edges=edges, task="link", out="run", epochs=1, **ONE_NETWORK)
    for first, errors in (("", 0), ("a,b\n", 0), ("u98,u99\n", 1)):
        Path("pairs.csv").write_text(f"{first}u1,u2\nu3,u4\n")
        frame = run.predict(edges=edges, pairs="pairs.csv")
        assert frame["link_prob_1"].notna().tolist() == [False] * errors + [True, True]
    # --source and --dest are about the edges, so the message must not offer them.
    with pytest.raises(ValueError, match=r"node ids with source and dest$"):
        run.predict(edges=edges, pairs=pd.DataFrame({"x": ["u1"], "y": ["u2"], "z": ["u3"]}))


@pytest.mark.parametrize(
    ("differing", "directed", "expected"), [(3, None, False), (60, None, True), (60, False, False)]
)
def test_labels_that_differ_by_direction_make_the_edges_directed(differing, directed, expected):
    edges = communities(30, 0.3, 0.3)[1].assign(y=lambda frame: frame.index % 2)
    reverse = edges.rename(columns={"source": "dest", "dest": "source"})
    reverse["y"] ^= reverse.index < differing
    dataset = read_tables(None, pd.concat([edges, reverse]), target="y", directed=directed)[0]
    assert dataset.encoding.directed == expected


def test_the_repeats_that_the_split_left_out_are_not_evaluated():
    edges = communities(30, 0.3, 0.3)[1]
    edges, random = pd.concat([edges, edges], ignore_index=True), np.random.default_rng(0)
    edges["split"] = random.choice(["train", "train", "valid", "test"], len(edges))
    edges["y"], edges["x"] = random.normal(size=(2, len(edges)))
    run = fastdiff.fit(edges=edges, target="y", epochs=2, **ONE_NETWORK)
    tested = run.evaluate(edges=edges, part="test")["rmse"]
    assert tested == pytest.approx(run.metrics["test"]["rmse"]["mean"])


def test_later_labels_of_a_training_edge_do_not_help_the_test_part():
    edges = communities(30, 0.3, 0.3)[1].assign(y=lambda f: f.index / 7, day=lambda f: f.index)
    edges = pd.concat([edges, edges.assign(day=999)], ignore_index=True)
    run = fastdiff.fit(edges=edges, target="y", time_column="day", epochs=2, **ONE_NETWORK)
    tested = run.evaluate(edges=edges, part="test")["rmse"]
    assert tested == pytest.approx(run.metrics["test"]["rmse"]["mean"])
    with pytest.raises(ValueError, match="repeats training edges"):
        run.evaluate(edges=edges[::-1], part="test")


def test_noise_between_the_two_rows_of_an_edge_is_no_direction():
    edges = communities(30, 0.3, 0.3)[1].assign(y=lambda frame: frame.index / 7)
    reverse = edges.rename(columns={"source": "dest", "dest": "source"}).round(2)
    assert not read_tables(None, pd.concat([edges, reverse]), target="y")[0].encoding.directed
