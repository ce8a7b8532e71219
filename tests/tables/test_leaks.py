"""Ways in which a held-out label could reach training."""

import numpy as np
import pandas as pd
import pytest
import torch

import fastdiff
from tests.tables.samples import QUICK, communities, customers, ids, read_tables


@pytest.mark.parametrize(
    "respell",
    [
        lambda y: y.astype(float),
        lambda y: y.astype("Int64"),
        lambda y: y.astype("category"),
        lambda y: y.astype(bool),
        lambda y: y.map({0: "No", 1: "YES"}),
        lambda y: y.map({0: "N", 1: "Y"}),
        lambda y: y.map("{:.3f}".format),
        lambda y: y.mask(y.index == 9),
    ],
)
def test_a_copy_of_the_target_is_found_in_any_spelling(respell):
    nodes, edges = customers(200)
    y = (nodes["churn"] == "yes").astype(int)
    nearly = y.mask(y.index == 199, 1 - y)
    nodes = nodes.assign(churn=y.mask(y.index < 5), outcome=respell(y), nearly=nearly)
    dataset, summary = read_tables(nodes, edges, target="churn")
    assert "outcome (a copy or a prediction of the target)" in summary
    assert "nearly" in [column.name for column in dataset.encoding.node_features.columns]


@pytest.mark.parametrize(
    ("target", "copy"),
    [
        ("{}".format, "${}".format),
        ("{}".format, "{:,.2f}".format),
        ("{}%".format, "{}.0%".format),
        ("{},5".format, "{},50".format),
    ],
)
def test_a_copy_of_a_quantity_is_found_in_any_spelling(target, copy):
    nodes, edges = customers(200)
    values = pd.Series(1000 + 7 * np.arange(200))
    nodes = nodes.assign(y=values.map(target), paid=values.map(copy))
    assert "paid (a copy" in read_tables(nodes, edges, target="y")[1]


def test_a_class_named_none_is_compared_too():
    nodes, edges = customers(200)
    y, earlier = np.random.default_rng(0).choice(["none", "fraud"], (2, 200))
    dataset, summary = read_tables(nodes.assign(y=y, same=y, earlier=earlier), edges, target="y")
    assert "same (a copy" in summary
    assert "earlier" in [column.name for column in dataset.encoding.node_features.columns]


@pytest.mark.parametrize("usual", ["none", "fine"])
def test_a_copy_may_leave_the_usual_class_blank(usual):
    nodes, edges = customers(200)
    is_fraud = nodes.index % 4 == 0
    verdict = np.where(is_fraud, "fraud", "")
    nodes = nodes.assign(y=np.where(is_fraud, "fraud", usual), verdict=verdict)
    nodes["reported"] = nodes["verdict"].where(nodes.index < 100, "")
    dataset, summary = read_tables(nodes, edges, target="y")
    assert "verdict (a copy" in summary
    assert "reported" in [column.name for column in dataset.encoding.node_features.columns]


@pytest.mark.parametrize(
    ("target", "recode"),
    [
        ("plan", lambda y: y.map({"basic": 7, "plus": 1, "pro": 3})),
        ("plan", lambda y: y.str[::-1].mask(y.index < 9)),
        ("plan", lambda y: y.map({"plus": "P", "pro": "Q"})),
        ("churn", lambda y: y == "no"),
        ("usage", lambda y: 1.8 * y + 32),
        ("usage", lambda y: -np.log(y).round(2)),
        ("usage", pd.Series.rank),
    ],
)
def test_a_recoding_of_the_target_is_left_out_unless_named(target, recode):
    nodes, edges = customers(200)
    nodes["other"] = recode(nodes[target])
    assert "other (a recoding of the target" in read_tables(nodes, edges, target=target)[1]
    assert "recoding" not in read_tables(nodes, edges, target=target, features="*,other")[1]


@pytest.mark.parametrize("end", ["source", "dest"])
@pytest.mark.parametrize(
    ("target", "recode"), [("churn", str), ("churn", "no".__eq__), ("usage", lambda y: 2 * y + 1)]
)
def test_a_target_joined_to_the_edges_is_left_out_unless_named(target, recode, end):
    nodes, edges = customers(200)
    nodes["age"] = np.random.default_rng(0).random(200)
    at_ends = nodes.set_index("id").loc[edges[end]].reset_index()
    edges = edges.assign(joined=at_ends[target].map(recode), age=at_ends["age"])

    def used(**options):
        encoding = read_tables(nodes, edges, target=target, **options)[0].encoding
        return [column.name for column in encoding.edge_features.columns]

    assert used() == ["age"]
    assert used(features="*,joined") == ["age", "joined"]
    with pytest.raises(ValueError, match=r"weights in column weight .* recoding of the target"):
        read_tables(nodes, edges.assign(weight=at_ends["usage"].rank()), target="usage")


def test_a_target_joined_to_the_nodes_is_left_out():
    generator, orders = np.random.default_rng(0), ids(range(100))
    is_late = generator.choice(["yes", "no"], 100)
    nodes = pd.DataFrame({"id": orders, "size": generator.random(100), "delayed": is_late})
    edges = pd.DataFrame({"source": orders, "dest": np.roll(orders, 1), "late": is_late})
    dataset, summary = read_tables(nodes, edges, target="late")
    assert [column.name for column in dataset.encoding.node_features.columns] == ["size"]
    assert "delayed (a recoding of the target" in summary


def test_a_strong_feature_is_no_recoding():
    nodes, edges = customers(200)
    level = nodes["plan"].factorize()[0]
    for y in (nodes["usage"] > 55, level + nodes["usage"] / 1000, nodes["usage"] + level / 2):
        assert "recoding" not in read_tables(nodes.assign(y=y, level=level), edges, target="y")[1]


def test_a_recoding_of_the_target_is_no_weight():
    edges = communities(30, 0.3, 0.3)[1].assign(rating=lambda frame: frame.index % 5 + 1)
    dataset, summary = read_tables(None, edges.assign(weight=edges["rating"] / 5), target="rating")
    assert dataset.views["train"][0].data.edge_weight is None
    assert "weight (a recoding" in summary


@pytest.mark.parametrize("rare", [2, 3])
@pytest.mark.slow(keep=1)
def test_a_part_of_one_class_has_no_score(rare):
    nodes, edges = customers(60)
    run = fastdiff.fit(nodes.assign(y=nodes.index < rare), edges, target="y", epochs=1, **QUICK)
    parts = set(pd.read_csv(run.path / "split.csv")["split"][:rare])
    assert len(parts) == rare
    summary = (run.path / "run.json").read_text()
    for part in ("train", "valid", "test"):
        assert (list(run.metrics[part]) == ["loss"]) == (part not in parts)
        assert (f"the {part} rows hold one class only" in summary) == (part not in parts)


def test_a_copy_of_the_target_is_no_weight():
    edges = communities(30, 0.3, 0.3)[1].assign(rating=lambda frame: frame.index / 7)
    edges["weight"] = edges["rating"].astype("float32")
    dataset = read_tables(None, edges, target="rating")[0]
    assert dataset.views["train"][0].data.edge_weight is None
    with pytest.raises(ValueError, match="--weight weight is a copy"):
        read_tables(None, edges, target="rating", weight="weight")


def test_a_node_of_several_rows_appears_with_the_last():
    nodes, edges = customers(100)
    nodes["day"] = np.arange(100)
    later = nodes[:1].assign(day=200)
    dataset = read_tables(pd.concat([nodes, later]), edges, target="churn", time_column="day")[0]
    assert dataset.rows["split"].iloc[[0, 1, 100]].tolist() == ["test", "train", "test"]
    months = pd.concat([nodes.assign(day=month) for month in range(6)])
    with pytest.raises(ValueError, match="have 1; an id with several rows counts at the last"):
        read_tables(months, edges, target="churn", time_column="day")


def random_links(size, count):
    source, dest = np.random.default_rng(0).integers(size, size=(2, count))
    return pd.DataFrame({"source": ids(source), "dest": ids(dest), "day": range(count)})


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("options", [{}, {"directed": True}, {"time_column": "day"}])
def test_a_node_that_only_a_hidden_link_explains_gives_nothing_away(options, listed):
    edges = random_links(500, 550)
    nodes = pd.DataFrame({"id": sorted({*edges["source"], *edges["dest"], "hermit"})})
    dataset = read_tables(nodes if listed else None, edges, task="link", **options)[0]
    for view in [*dataset.views["test"], *([] if listed else dataset.views["train"])]:
        is_alone = view.data.edge_index.flatten().bincount(minlength=view.data.num_nodes) == 0
        links, others = is_alone[view.index].chunk(2, 1)
        assert links.sum() == others.sum() > 0


def test_later_links_do_not_shape_the_non_links_of_training():
    edges = random_links(40, 300).assign(dest=lambda frame: frame["dest"] + "_item")
    edges["dest"] = edges["dest"].mask(edges["day"] > 260, edges["source"].shift())
    for view in read_tables(None, edges, task="link", time_column="day")[0].views["train"]:
        assert view.index[0].max() < view.index[1].min()  # users and items, as they were then


@pytest.mark.parametrize("form", ["plain", "directed", "both ways", "with loops"])
def test_users_are_set_against_items(form):
    edges = random_links(40, 300)
    edges["dest"] = edges["dest"] + "_item"  # longer, and so numbered after the users
    if form == "both ways":
        edges = pd.concat([edges, edges.rename(columns={"source": "dest", "dest": "source"})])
    if form == "with loops":
        edges = pd.concat([edges, edges.assign(dest=edges["source"])])
    dataset = read_tables(None, edges, task="link", directed=form == "directed")[0]
    for view in (view for views in dataset.views.values() for view in views):
        assert view.index[0].max() < 40 <= view.index[1].min()
        assert view.y.mean() == 0.5


@pytest.mark.parametrize(
    ("users", "items", "count", "odd"), [(600, 600, 500, 0), (4000, 30, 400, 0), (200, 100, 900, 9)]
)
def test_sides_are_found_across_components_and_despite_odd_rows(users, items, count, odd):
    random = np.random.default_rng(0)
    source = [
        f"{'i' if k < odd else 'u'}{random.integers(items if k < odd else users)}"
        for k in range(count)
    ]
    edges = pd.DataFrame(
        {"source": source, "dest": [f"i{i}" for i in random.integers(items, size=count)]}
    )
    names = sorted({*edges["source"], *edges["dest"]}, key=lambda name: (len(name), name))
    is_user = torch.tensor([name[0] == "u" for name in names])
    [view] = read_tables(None, edges, task="link")[0].views["test"]
    links, others = is_user[view.index].chunk(2, 1)
    assert (others[0] == others[1]).sum() == (links[0] == links[1]).sum() <= odd


@pytest.mark.parametrize("options", [{}, {"drop_first": True}, {"dtype": int}])
def test_the_one_hot_columns_of_a_target_are_left_out(options):
    nodes, edges = customers(200)
    nodes = nodes.join(pd.get_dummies(nodes["plan"], prefix="is", **options)[1:])
    nodes.loc[[5, 6], "plan"] = "trial", "staff"  # which have no column, as the first row has none
    columns = read_tables(nodes, edges, target="plan")[0].encoding.node_features.columns
    assert [column.name for column in columns] == ["churn", "usage"]


def test_a_column_that_marks_one_of_three_classes_is_a_feature():
    nodes, edges = customers(200)
    nodes["has_support"] = nodes["plan"] == "pro"
    assert "recoding" not in read_tables(nodes, edges, target="plan")[1]


@pytest.mark.parametrize(
    ("target", "by_graph"),
    [("slipped", True), ("noisy", True), ("uniform,varied", True), ("varied", False)],
)
def test_graphs_with_nearly_one_label_are_held_out_whole(target, by_graph):
    rows = np.arange(200)
    uniform, varied = rows // 10 % 2, np.random.default_rng(0).integers(2, size=200)
    nodes = pd.DataFrame({"id": rows, "g": rows // 10, "uniform": uniform, "varied": varied})
    nodes = nodes.assign(slipped=uniform ^ (rows == 7), noisy=uniform + np.sin(rows) / 100)
    nodes = nodes[["id", "g", *target.split(",")]]
    edges = pd.DataFrame({"source": rows, "dest": rows // 10 * 10 + (rows + 1) % 10})
    split = read_tables(nodes, edges, target=target, graph="g")[0].rows
    assert (split.groupby("g")["split"].nunique().max() == 1) == by_graph
