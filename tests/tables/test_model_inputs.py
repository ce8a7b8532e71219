"""From tables to what a model sees, without training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.tables.samples import customers, read_tables, shuffled

NODES = "id,x,y\n007,1,a\n7,2,b\nNA,3,a\n8,4,b\n9,5,a\n10,6,b\n"


def from_text(nodes, edges, **options):
    Path("n.csv").write_text(nodes)
    Path("e.csv").write_text(edges, "utf-8")
    return read_tables("n.csv", "e.csv", **{"target": "y"} | options)


def edges_of(dataset):
    data = dataset.views["test"][0].data
    weights = [1] * data.num_edges if data.edge_weight is None else data.edge_weight.tolist()
    scale = dataset.encoding.typical_weight
    ends = map(tuple, data.edge_index.T.tolist())
    return {pair: round(weight * scale, 4) for pair, weight in zip(ends, weights, strict=True)}


def inputs(dataset, part):
    return [(view.data.to_dict(), view.index, view.extras, view.y) for view in dataset.views[part]]


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "edges",
    [
        "source,target\n007,7\nNA,8.0\n",
        "007,7\nNA,8\n",
        "from,to\n007,7e+00\nNA,8\n",
        "src,dst\n007,\uff17\nNA,8\n",
        "To ;FROM\n7;007\n8;NA\n",
        "n,user_2,user_1\n7,7,007\n8,8,NA\n",
        "fan,idol,since\n007,7,2020\nNA,8,2021\n",
    ],
)
def test_ids_are_text_and_the_ends_are_found(edges):
    # The nodes are numbered 7, 8, 9, 10, NA, 007.
    assert set(edges_of(from_text(NODES, edges, directed=True)[0])) == {(5, 0), (4, 1)}


@pytest.mark.parametrize(("third", "first_lines"), [("weight", 0), ("2.5", 1), ("NA", 1)])
def test_names_that_look_like_ids_are_a_header_beside_a_word_above_numbers(third, first_lines):
    rows = "".join(f"node{i},node{i + 1},{i / 2}\n" for i in range(10, 40))
    Path("e.csv").write_text(f"node1,node2,{third}\n{rows}")
    assert f"{30 + first_lines} undirected edges" in read_tables(None, "e.csv", task="link")[1]


def test_the_ids_are_the_column_that_the_edges_match():
    nodes, edges = customers(40)
    nodes = nodes.rename(columns={"id": "new_id"}).assign(id=np.arange(40) ** 2)
    summary = read_tables(nodes, edges, target="churn")[1]
    assert "id = new_id" in summary
    assert "email, id (identifier)" in summary
    with pytest.raises(ValueError, match=r"no id of .* is in column 'id'"):
        read_tables(nodes, edges, target="churn", id="id")


def test_repeats_dangling_edges_and_duplicate_ids():
    edges = "source,dest,weight\n7,8,1\n8,7,1\n7,9,2\n7,9,3\n10,10,4\n7,ghost,1\n"
    dataset, summary = from_text(NODES + "7,4,b\n", edges)
    assert edges_of(dataset) == {(0, 1): 1, (1, 0): 1, (0, 2): 5, (2, 0): 5, (3, 3): 4}
    assert "1 dangling edge dropped, such as line 7 ('ghost' is no node)" in summary
    assert "1 duplicate id (7)" in summary
    x = dataset.views["test"][0].data.x[:, 0]
    assert x[0] == pytest.approx(x[4])  # the mean of 2 and 4 is NA's 3


def test_each_kind_of_column():
    nodes, edges = customers(60)
    number = np.arange(60)
    nodes = nodes.assign(
        row=number,
        store_id=number % 3,
        zip=np.where(number % 2, "01234", "98765"),
        review=[f"the service was fine on day {day}" for day in number // 3],
        joined=[f"2024-01-{day % 9 + 1:02}" for day in number],
        country="NO",
        tier=np.where(number % 2, "Gold", "silver"),
        rooms=number % 4,
        secret=number % 7,
        happy=np.resize(["yes", "no", "maybe"], 60),
        vip=np.resize(["Yes", "no"], 60),
        account=40_000_000 + number**3,
    )
    nodes.loc[1, "tier"] = " gold"
    _, summary = read_tables(nodes, edges, target="churn", ignore="SECRET", categorical="rooms")
    for line in (
        "2 numeric: usage, vip",
        "6 categorical: happy (3), plan (3), rooms (4), store_id (3), tier (2), zip (2)",
        "email, row (identifier)",
        "account (long numbers",
        "1 multi-hot: review",
        "joined (dates)",
        "country (nothing to learn",
        "secret (as asked)",
    ):
        assert line in summary


def test_copies_and_predictions_of_the_target_are_no_features():
    nodes, edges = customers(60)
    names = ["Churn", "churn.1", "churn_pred", "churn_prob_yes", "churn_std"]
    nodes = nodes.assign(**dict.fromkeys(names, np.arange(60) % 2), status=nodes["churn"])
    summary = read_tables(nodes, edges, target="churn")[1]
    assert f"{', '.join(names)}, status (a copy or a prediction of the target)" in summary
    nodes["churn "] = nodes["churn"]
    assert len(read_tables(nodes, edges, target="churn")[0].encoding.targets) == 1


def test_a_column_that_was_left_out_can_be_added_to_the_others():
    nodes, edges = customers(60)
    nodes["revenue"] = 40_000_000 + np.arange(60) ** 3
    summary = read_tables(nodes, edges, target="churn", features="*,revenue")[1]
    assert "2 numeric: revenue, usage" in summary
    assert "email (identifier)" in summary


@pytest.mark.parametrize(("missing", "classes"), [("", ["1", "2", "none"]), ("none", ["1", "2"])])
def test_none_is_a_class_or_no_label_as_asked(missing, classes):
    nodes, edges = customers(60)
    nodes["churn"] = ["none", "1", "2"] * 20
    dataset = read_tables(nodes, edges, target="churn", missing=missing)[0]
    assert dataset.encoding.targets[0].classes == classes


def test_most_edges_are_dropped_only_on_request():
    edges = "source,dest\n7,8\n7,p\n7,q\n"
    with pytest.raises(ValueError, match=r"2 of 3 edges have an end .* pass --skip-invalid"):
        from_text(NODES, edges)
    assert "2 dangling edges dropped" in from_text(NODES, edges, skip_invalid=True)[1]


def test_edges_without_times_get_a_warning():
    assert "the edges have no times" in from_text(NODES, "source,dest\n7,8\n", time_column="x")[1]


def test_features_are_imputed_scaled_and_encoded_from_the_nodes_that_training_sees():
    nodes, edges = customers(60)
    nodes["day"] = np.arange(60)
    nodes.loc[[0, 45], "usage"] = np.nan
    changed = nodes.copy()
    changed.loc[50:, ["usage", "plan"]] = 1e6, "enterprise"
    (first, plain), (second, summary) = (
        read_tables(frame, edges, target="churn", time_column="day") for frame in (nodes, changed)
    )
    assert first.encoding == second.encoding
    x, known = second.views["test"][0].data.x.numpy(), nodes["usage"][1:42]
    expected = (nodes["usage"].fillna(known.median()) - known.mean()) / known.std(ddof=0)
    np.testing.assert_allclose(x[:50, 3], expected[:50], atol=1e-6)
    assert np.flatnonzero(x[:, 4]).tolist() == [0, 45]
    assert x[:50, :3].sum() == 50 and not x[50:, :3].any()
    assert "clipped     10 values of usage, to 20" in summary and "clipped" not in plain


def test_a_feature_that_only_unlabelled_nodes_have_is_an_input():
    nodes, edges = customers(60)
    nodes.loc[:29, ["usage", "plan"]] = nodes.loc[30:, "churn"] = None
    x = read_tables(nodes, edges, target="churn")[0].views["train"][0].data.x.numpy()
    usage = nodes["usage"][30:]
    np.testing.assert_allclose(x[30:, 4], (usage - usage.mean()) / usage.std(ddof=0), atol=1e-6)
    assert x[30:, 1:4].sum() == 30


def test_the_order_of_rows_and_columns_changes_nothing():
    nodes, edges = customers(60)
    first = read_tables(nodes, edges, target="churn")[0]
    second = read_tables(shuffled(nodes), shuffled(edges), target="churn")[0]
    assert first.fingerprint == second.fingerprint
    assert_same(inputs(first, "train"), inputs(second, "train"))


def test_unlabelled_rows_stay_in_the_graph():
    nodes, edges = customers(60)
    nodes.loc[:19, "churn"] = ["", "NA", "n/a", None] * 5
    dataset, summary = read_tables(nodes, edges, target="churn")
    assert dataset.encoding.targets[0].classes == ["no", "yes"]
    assert "20 without a label" in summary
    assert dataset.views["train"][0].data.num_nodes == 60
    scored = torch.cat([views[0].index for views in dataset.views.values()])
    assert sorted(scored.tolist()) == list(range(20, 60))


@pytest.mark.parametrize("has_features", [True, False])
def test_a_time_split_hides_later_nodes_and_later_edges(has_features):
    nodes, edges = customers(100)
    nodes["joined"] = pd.date_range("2024-01-01", periods=100).strftime("%Y-%m-%d")
    edges["date"] = np.where(np.arange(len(edges)) % 4, "2023-12-01", "2025-01-01")
    options = {"target": "churn", "time_column": "joined"}
    options["ignore"] = None if has_features else ["usage", "plan"]
    dataset, summary = read_tables(nodes, edges, **options)
    assert "70 train up to 2024-03-10, 15 valid up to 2024-03-25, 15 test" in summary
    for part, size in (("train", 70), ("valid", 85), ("test", 100)):
        present = edges[["source", "dest"]].isin(set(nodes["id"][:size])).all(axis=1)
        present &= (edges["date"] < "2025") | (part == "test")
        for view in dataset.views[part]:
            assert (view.data.num_nodes, view.data.num_edges) == (size, 2 * present.sum())
    nodes.loc[70:, ["usage", "churn"]] = 0.0, "no"
    changed = read_tables(nodes, edges[edges["date"] < "2025"], **options)[0]
    assert_same(inputs(dataset, "train"), inputs(changed, "train"))


def test_an_ignored_column_takes_no_role():
    nodes, edges = customers(100)
    nodes["day"], edges["time"] = np.arange(100), 600
    options = {"target": "churn", "time_column": "day"}
    with pytest.raises(ValueError, match="no edge is early enough"):
        read_tables(nodes, edges, **options)
    plain = read_tables(nodes, edges.drop(columns="time"), **options)[0]
    assert read_tables(nodes, edges, ignore="time", **options)[0].fingerprint == plain.fingerprint
    nodes["split"] = ["train", "test"] * 50
    assert "at random" in read_tables(nodes, edges, target="churn", ignore="split")[1]


def test_a_target_named_time_is_no_time():
    nodes, edges = customers(100)
    nodes["day"], edges["time"] = np.arange(100), edges.index / 7
    summary = read_tables(nodes, edges, target="time", time_column="day")[1]
    assert "time, of edges: regression" in summary


@pytest.mark.parametrize("options", [{"time_column": "day"}, {"split_column": "part"}])
@pytest.mark.parametrize("word", ["NA", "n/a", "unknown"])
def test_no_value_is_a_blank_time_or_split(options, word):
    nodes, edges = customers(60)
    nodes["day"] = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
    nodes["part"] = ["train", "test"] * 30
    nodes.loc[3, list(options.values())] = word
    summary = read_tables(nodes, edges, target="churn", missing="unknown", **options)[1]
    assert "1 not scored" in summary


def test_columns_named_by_numbers():
    nodes, edges = customers(60)
    nodes = nodes[["id", "churn", "usage"]].set_axis(range(3), axis=1)
    summary = read_tables(nodes, edges.set_axis([0, 1], axis=1), id=0, target=1, time_column=2)[1]
    assert "source = 0, dest = 1" in summary
    assert "by time (2)" in summary


def test_a_group_is_never_divided():
    nodes, edges = customers(100)
    nodes["branch"] = np.arange(100) % 11
    spelled = nodes.assign(branch=np.resize(["site", "SITE"], 100) + nodes["branch"].astype(str))
    dataset, summary = read_tables(spelled, edges, target="churn", group_column="branch")
    parts = dataset.rows["split"]
    assert (parts.groupby(nodes["branch"]).nunique() == 1).all()
    assert parts.value_counts()["train"] in range(60, 80) and parts.nunique() == 3
    assert "1 numeric: usage" in summary


def test_many_graphs_reuse_ids_and_are_held_out_whole():
    graphs = [[frame.assign(city=n) for frame in customers(20, n)] for n in range(7)]
    nodes, edges = (pd.concat(frames) for frames in zip(*graphs, strict=True))
    dataset, summary = read_tables(nodes, edges, target="churn", graph="city")
    assert f"7 graphs, 140 nodes, {len(edges)} undirected edges" in summary
    sizes = [views[0].data.batch.bincount().tolist() for views in dataset.views.values()]
    assert sizes == [[20] * 5, [20], [20]]
    with pytest.raises(ValueError, match="no column 'city'"):
        read_tables(nodes, edges.drop(columns="city"), target="churn", graph="city")


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (["0", "1.0", "1"], None, ["0", "1"]),
        (["Yes", "Yes", "yes", "NO"], None, ["NO", "Yes"]),
        (["yes", "no", "1", "0", "TRUE"], None, ["0", "1"]),
        (["0.5", "1", "2"], None, None),
        (["1", "2", "3"], "regression", None),
        ([str(n) for n in range(40)], None, None),
        ([str(n) for n in range(-9, 9)], None, None),
        ([str(n) for n in range(18)], {"churn": "regression"}, None),
        ([str(n) for n in range(18)], "classification", [str(n) for n in range(18)]),
    ],
)
def test_the_task_follows_the_labels(labels, task, classes):
    nodes, edges = customers(60)
    nodes["churn"] = np.resize(labels, 60)
    dataset = read_tables(nodes, edges, target="churn", task=task)[0]
    assert dataset.encoding.targets[0].classes == classes


@pytest.mark.parametrize("labels", [range(18), range(101, 119), [100, 200, 300]])
def test_whole_numbers_that_may_be_either_need_a_name_or_a_task(labels):
    nodes, edges = customers(60)

    def width(name):
        table = nodes.assign(**{name: np.resize(labels, 60)})
        return read_tables(table, edges, target=name)[0].encoding.targets[0].width

    assert (width("region_code"), width("visit count")) == (len(labels), 1)
    for name in ("region", "cluster_size"):
        with pytest.raises(ValueError, match="pass --task classification or --task regression"):
            width(name)


def test_bounds_never_turn_measurements_into_classes():
    nodes, edges = customers(150)
    nodes["churn"] = nodes["usage"].astype(str).mask(nodes.index < 20, ">10")
    with pytest.raises(ValueError, match="'>10' is not a number but a bound") as caught:
        read_tables(nodes, edges, target="churn")
    assert "--task" not in str(caught.value)
    assert "regression" in read_tables(nodes, edges, target="churn", skip_invalid=True)[1]
    with pytest.raises(ValueError, match="in 150 rows, too many to be classes"):
        read_tables(nodes, edges, target="churn", task="classification")


EDGES = "source,dest\n7,8\n"


@pytest.mark.parametrize(
    ("nodes", "edges", "options", "message"),
    [
        (NODES, EDGES, {"target": "z"}, r"no column 'z' \(--target\); its columns .* are id, x, y"),
        (NODES, EDGES, {"target": None}, "say what to predict with --target"),
        (NODES, EDGES, {"features": "x,w"}, r"no column 'w' \(--features\)"),
        (NODES + "11,six,a\n", EDGES, {}, "line 8: x 'six' is not a number.*--skip-invalid"),
        ("id,y\n7,2.5\n8,>9\n9,>9\n", EDGES, {}, "line 3: y '>9' is not a number"),
        (NODES + ",7,a\n", EDGES, {}, "line 8: id is blank"),
        (NODES + "Total,21,\n", EDGES, {}, "line 8: 'Total' looks like a row of totals"),
        (NODES + "11,7,NA\n", EDGES, {}, "line 8: y 'NA' may be a class .* --missing=NA"),
        ("id,y\n7,1\n8,none\n9,2\n", EDGES, {}, "line 3: y 'none' may be a class"),
        ("id,y,split\n7,a,tset\n8,b,train\n", EDGES, {}, "line 2: split 'tset' is not train"),
        ("age,y\n7,a\n7,b\n8,a\n", EDGES, {}, "no column of n.csv holds the ids"),
        ("y,age,rank\na,30,8\nb,30,7\n", EDGES, {}, "no column of n.csv holds the ids"),
        ("age,y\n7,a\n30,b\n", EDGES + "0,1\n", {}, "no column of n.csv holds the ids"),
        (NODES, "source,dest,ts\n7,8,2024-01-31\n", {"time_column": "x"}, "--edge-time-column ts"),
        (
            NODES,
            "source,dest,label\n7,8,1\n7,9,0\n",
            {"target": None, "task": "link"},
            "line 3: label says that this is no link",
        ),
        (NODES.replace(",b", ",a"), EDGES, {}, "y is a in every training row"),
        ("id,x,y\n7,1,a\n8,2,b\n", EDGES, {}, "2 labelled rows cannot be split"),
        (NODES, "source,dest,weight\n7,8,-1\n8,9,1\n", {}, "line 2: weight '-1' is not a weight"),
        (NODES, "p,q,r\n7,8,9\n", {}, "pass --source and --dest"),
        (NODES, EDGES, {"source": "src"}, "no column 'src'"),
        (NODES, "source,dest\na1,a2\n", {}, "no column of n.csv holds the ids"),
        (NODES, EDGES, {"split": "time"}, "--split time needs --time-column"),
        (NODES, EDGES, {"split_column": "x"}, "line 2: x '1' is not train, valid, test"),
        (NODES, EDGES, {"split": "random", "group_column": "x"}, "choose one"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_a_mistake_names_its_cause(nodes, edges, options, message):
    with pytest.raises(ValueError, match=message):
        from_text(nodes, edges, **options)


def test_invalid_rows_can_be_skipped():
    dataset, summary = from_text(NODES + "11,six,a\n,7,b\n", EDGES + "8,\n", skip_invalid=True)
    assert dataset.rows["split"].tolist()[6:] == ["", ""]
    assert "e.csv has 1 invalid row: line 3: dest is blank" in summary


@pytest.mark.parametrize("cell", ["six", "inf"])
@pytest.mark.parametrize("task", [{"target": "y"}, {"task": "link"}])
def test_a_skipped_node_is_said_to_stay_in_the_graph(task, cell):
    pairs = [(i, (i + step) % 30) for i in range(30) for step in (1, 2)]
    edges = pd.DataFrame(pairs, columns=["source", "target"])
    rows = "".join(f"{i},{i % 7},{'ab'[i % 2]}\n" for i in range(1, 30))
    found = []
    for first in (f"0,{cell},\n,7,b\n", "0,,\n"):
        Path("n.csv").write_text(f"id,x,y\n{first}{rows}")
        found.append(read_tables("n.csv", edges, skip_invalid=True, **task))
    (invalid, summary), (blank, _) = found
    assert "30 nodes, 60 undirected edges, 0 isolated, 1 invalid node row kept" in summary
    assert_same(*(dataset.views["test"][0].data.x for dataset in (invalid, blank)))


def test_infinity_can_be_named_as_missing():
    nodes, edges = customers(40)
    infinite, blank = (
        nodes.assign(usage=nodes["usage"].mask(nodes.index < 3, v)) for v in (np.inf, np.nan)
    )
    found = read_tables(infinite, edges, target="churn", missing=["inf"])[0]
    assert found.fingerprint == read_tables(blank, edges, target="churn")[0].fingerprint
