"""Training and predicting on kinds of node, edge features, whole graphs and several files."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import fastdiff
from fastdiff.cli import main
from tests.tables.samples import QUICK, customers, read_tables

NODES, EDGES = customers(60)


def fit(*tables, epochs=1, **options):
    return fastdiff.fit(*tables, out="run", epochs=epochs, **QUICK | options)


def test_repeated_flags_reach_training_and_prediction():
    parts = [NODES[["id", "usage"]], NODES[["id", "churn"]], EDGES[:50], EDGES[50:]]
    for name, part in zip("abcd", parts, strict=True):
        part.to_csv(f"{name}.csv", index=False)
    files = ["--nodes=a.csv", "--nodes=b.csv", "--edges=c.csv", "--edges=d.csv"]
    options = ["--target=churn", "--model=gcn", "--epochs=1", "--no-baselines", "--out=r"]
    assert main(["train", *files, *options]) == 0
    assert main(["predict", "r", *files, "--out=b.csv"]) == 1
    assert main(["predict", "r", *files, "--out=p.csv"]) == 0
    expected = fastdiff.load("r").predict(NODES, EDGES, quiet=True)
    np.testing.assert_allclose(pd.read_csv("p.csv")["churn_prob_yes"], expected["churn_prob_yes"])


def test_a_run_predicts_for_any_form_of_its_graph(churn_run):
    graph = nx.Graph()
    graph.add_nodes_from(NODES.set_index("id").to_dict("index").items())
    graph.add_edges_from(EDGES.to_numpy())
    nx.write_graphml(graph, "g.graphml")
    expected = churn_run.predict(NODES, EDGES, quiet=True)["churn_prob_yes"]
    for tables in ([graph], [None, "g.graphml"], [NODES, nx.to_scipy_sparse_array(graph)]):
        assert churn_run.predict(*tables, quiet=True)["churn_prob_yes"].equals(expected)


def test_a_directed_file_is_directed_unless_overruled():
    graph = nx.from_pandas_edgelist(EDGES, "source", "dest", create_using=nx.DiGraph)
    assert read_tables(NODES, graph, target="churn")[0].encoding.directed
    assert not read_tables(NODES, graph, target="churn", directed=False)[0].encoding.directed


def shoppers(seed):
    """A user is rich if the items bought are dear. Users and items are both numbered from 0."""
    random = np.random.default_rng(seed)
    items = pd.DataFrame({"item_id": range(150), "price": random.normal(9, 2, 150)})
    edges = pd.DataFrame(
        {"user_id": np.arange(450) // 3, "item_id": random.integers(150, size=450)}
    )
    rich = items["price"].to_numpy()[edges["item_id"]].reshape(-1, 3).mean(1) > 9
    users = pd.DataFrame({"user_id": range(150), "age": random.normal(size=150), "rich": rich * 1})
    return users, items, edges


@pytest.mark.slow
def test_each_kind_has_its_own_features():
    users, items, edges = shoppers(0)
    run = fit([users, items], edges, target="rich", epochs=40)
    users, items, edges = shoppers(1)
    frame = run.predict([items, users.drop(columns="rich")], edges, quiet=True)
    assert frame["node_kind"].tolist() == ["item"] * 150 + ["user"] * 150
    assert (frame["rich_pred"][150:] == users["rich"].to_numpy()).mean() > 0.8


def test_hetero_data():
    def sample(seed):
        (users, items, edges), data = shoppers(seed), HeteroData()
        data["user"].x, data["item"].x = (
            torch.randn(150, 2),
            torch.tensor(items[["price"]].to_numpy()),
        )
        data["user"].y = torch.tensor(users["rich"].to_numpy())
        data["user", "buys", "item"].edge_index = torch.tensor(edges.to_numpy().T)
        data["user", "knows", "user"].edge_index = torch.tensor([[0, 1], [1, 2]])
        return data

    frame = fit(sample(0), model="adit-series", epochs=40).predict(new := sample(1), quiet=True)
    assert (frame["y_pred"][frame["node_kind"] == "user"] == new["user"].y.numpy()).mean() > 0.8


def test_hetero_data_with_a_target_of_edges():
    (_, items, edges), data = shoppers(0), HeteroData()
    data["user"].num_nodes, data["item"].x = 150, torch.tensor(items[["price"]].to_numpy())
    data["user", "rates", "item"].edge_index = ends = torch.tensor(edges.to_numpy().T)
    data["user", "rates", "item"].edge_label = data["item"].x[ends[1], 0]
    run = fit(data, target="edge_label", model="adit-series", epochs=30)
    frame = run.predict(data, quiet=True)
    assert frame["edge_label_pred"].corr(frame["edge_label"]) > 0.9


def test_pairs_of_two_kinds():
    _, items, edges = shoppers(0)
    pairs = pd.DataFrame({"item_id": [7, 7, 999], "user_id": [7, 8, 7]})
    frame = fit(items, edges, task="link").predict(items, edges, pairs=pairs, quiet=True)
    assert frame["link_prob_1"].notna().tolist() == [True, True, False]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.slow(keep=1)
def test_a_relation_is_an_edge_feature_of_a_node_target(directed):
    def sample(seed):
        random = np.random.default_rng(seed)
        y = random.integers(2, size=200)
        edges = pd.DataFrame({"source": random.integers(200, 220, 200), "dest": range(200)})
        nodes = pd.DataFrame({"id": range(220), "noise": random.normal(size=220)})
        # A relation that never erred would be left out as a copy of the target.
        relation = np.array([*"ab"])[y ^ (np.arange(200) < 4)]
        return nodes.join(pd.Series(y, name="y")), edges.assign(relation=relation)

    train = read_tables(*sample(0), target="y", directed=directed)[0].train
    assert train.data.edge_attr.shape == (200 * (2 - directed), 2)
    run, (nodes, edges) = fit(*sample(0), target="y", directed=directed, epochs=12), sample(1)
    frame = run.predict(nodes, edges[::-1], quiet=True)[:200]
    assert (frame["y_pred"] == frame["y"]).mean() > 0.9
    assert run.predict(nodes, edges[:0], quiet=True)["y_pred"].count() == 220


def small_graphs(count, seed=0):
    """Paths of 3 to 6 nodes. A graph's label is whether the mean of x is positive."""
    generator = torch.Generator().manual_seed(seed)
    for size in (3 + number % 4 for number in range(count)):
        x, path = torch.randn(size, 1, generator=generator), torch.arange(size - 1)
        yield Data(x, torch.stack([path, path + 1]), y=(x.mean() > 0).long())


def test_a_target_per_graph():
    run = fit([*small_graphs(200)], epochs=15, settings={"num_layers": 1, "lr": 0.01})
    new = [*small_graphs(40, seed=1)]
    frame = run.predict(new, quiet=True)
    assert (frame["y_pred"] == [int(graph.y) for graph in new]).mean() > 0.8
    assert run.predict(new[3], quiet=True)["y_pred"].tolist() == [frame["y_pred"][3]]


def test_networkx_graphs_are_apart_when_their_column_is_named():
    graphs = [nx.Graph(nx.path_graph(3 + n % 2), long=n % 2) for n in range(10)]
    frame = fit(graphs, graph="graph", target="long").predict(graphs[:2], quiet=True)
    assert frame["graph"].tolist() == [0] * 3 + [1] * 4
    assert frame["long_prob_1"].nunique() == 2


def test_a_table_of_graphs_gives_their_labels():
    edges = pd.DataFrame([(g, n, n + 1) for g in range(20) for n in range(2 + g % 3)])
    edges.columns, labels = ["g", "from", "to"], pd.DataFrame({"g": range(20), "y": [0, 1] * 10})
    nodes = pd.DataFrame([(g, n, n * g / 7) for g in range(20) for n in range(3 + g % 3)])
    nodes.columns = ["g", "id", "x"]
    for tables in ([nodes, labels], [labels]):
        dataset, summary = read_tables(tables, edges, graph="g", target="y")
        assert "y, of graphs: classification into 0 (10), 1 (10)" in summary
        assert repr(dataset).endswith("graph-columns, train=14, valid=3, test=3)")
    run = fit([nodes, labels], edges, graph="g", target="y", baselines=True)
    frame = run.predict(nodes, edges, quiet=True)
    assert len(frame) == len(nodes) and (frame.groupby("g")["y_prob_1"].nunique() == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "usage,email"}, "names email, which cannot be a feature .nothing to learn"),
        ({"features": "usage,churn"}, "names churn, which cannot be a feature .it has another"),
        ({"target": "id,churn"}, "--target id has another role"),
        ({"target": None, "task": "link", "features": "since"}, "names since, which cannot"),
    ],
)
def test_a_named_column_is_used_or_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read_tables(NODES, EDGES.assign(since=EDGES.index % 9), **{"target": "churn"} | options)


def test_most_edges_may_not_dangle():
    Path("n.csv").write_text(NODES[:25].to_csv(index=False))
    with pytest.raises(ValueError, match=r"edges have an end that n.csv lacks"):
        read_tables("n.csv", EDGES, target="churn")
