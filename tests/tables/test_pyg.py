"""PyG graphs in place of the tables."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.transforms import ToSparseTensor, ToUndirected

import fastdiff
from tests.tables.samples import ONE_NETWORK, QUICK, communities, read_tables


def graph(seed=0, size=100, **attributes):
    edges = communities(size, 0.05, 0.05, seed)[1].map(lambda name: int(name[1:]))
    x = torch.randn(size, 3)
    usual = {"x": x, "edge_index": torch.tensor(edges.to_numpy()).T, "y": 5000 + 100 * x[:, 1]}
    return Data(**usual | attributes, num_nodes=size)


def read_data(data, **options):
    return read_tables(data, None, **options)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"edge_index": torch.tensor([[0], [9]])}, "holds the index 9, but num_nodes is 6"),
        ({"edge_index": torch.ones(5, 2).long()}, r"must have shape \[2, E\], got \[5, 2\]"),
        ({"edge_index": torch.eye(2).long(), "edge_attr": torch.ones(3, 1)}, "each of 2 edges"),
        ({"edge_index": [[0], [1]]}, "edge_index must be a tensor or a NumPy array of numbers"),
        ({"test_mask": np.array([*"abcdef"])}, "test_mask must be .* got an array of <U1"),
        ({"train_mask": torch.arange(4)}, "train_mask must be true or false for each"),
    ],
)
def test_a_faulty_graph_is_explained(fault, message):
    with pytest.raises(ValueError, match=message):
        fastdiff.fit(
            Data(torch.randn(6, 2), y=torch.arange(6) % 2, **fault), out="run", **ONE_NETWORK
        )


@pytest.mark.filterwarnings("ignore:Sparse")
def test_regression_in_the_targets_units():
    run = fastdiff.fit(graph(0), out="run", epochs=100, **ONE_NETWORK)
    assert 1 < run.metrics["test"]["rmse"]["mean"] < 30
    new = graph(1)
    predicted = run.predict(Data(x=new.x, edge_index=new.edge_index))["y_pred"]
    assert np.sqrt(np.mean((predicted - new.y.numpy()) ** 2)) < 30
    assert run.predict(ToSparseTensor()(new))["y_pred"].equals(predicted)
    with pytest.raises(ValueError, match="x has 4 columns, but had 3"):
        run.predict(Data(x=torch.ones(5, 4)))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_other_forms_of_the_same_graphs():
    data, dataset = graph(), InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate([data, data])
    for form, plain in ((ToSparseTensor()(data), data), (dataset, [data, data])):
        assert read_data(form)[0].fingerprint == read_data(plain)[0].fingerprint


@pytest.mark.parametrize(
    ("values", "task", "described"),
    [
        ([-1, 0, 1, 1], None, "into 0 (25), 1 (50); 25 without a label"),
        ([-1.0, 0, 1, 1], "classification", "into 0 (25), 1 (50); 25 without a label"),
        ([-1.0, 0, 1, 2], "classification", "2 (25); 25 without a label"),
        ([-1.0, 0, 1, 2], None, "regression, from -1 to 2\n"),
        ([-1, -1, 1, 1], None, "into -1 (50), 1 (50)\n"),
        ([-7, 0, 1, 2], "regression", "regression, from -7 to 2\n"),
    ],
)
def test_only_a_negative_class_is_no_label(values, task, described):
    assert described in read_data(graph(y=torch.tensor(values * 25)), task=task)[1]


def test_floats_that_may_be_values_or_unlabelled_need_a_task():
    with pytest.raises(ValueError, match="if -1 means no label"):
        read_data(graph(y=torch.tensor([-1.0, 0, 1, 1] * 25)))


def test_several_attributes_as_targets():
    dataset = read_data(graph(kind=np.arange(100) % 2), target=["y", "kind"])[0]
    assert [(t.name, t.width) for t in dataset.encoding.targets] == [("y", 1), ("kind", 2)]


def test_a_test_mask_alone_is_held_out():
    parts = read_data(graph(test_mask=torch.arange(100) >= 60))[0].rows["split"]
    assert (parts == "test").equals(pd.Series(np.arange(100) >= 60))


def test_known_labels_of_several_columns_are_read():
    first, second = (graph(seed, x=None, y=torch.randint(2, (100, 2))) for seed in range(2))
    second.y[:10] = -1
    report = fastdiff.fit(first, out="run", epochs=1, **ONE_NETWORK).predict(second).attrs["report"]
    assert "90 known labels from the graph's nodes" in report
    assert "warning" not in report


def test_numpy_arrays_serve_as_tensors():
    data = graph(test_mask=torch.arange(100) >= 60)
    data.edge_weight, data.edge_attr = torch.rand(data.num_edges), torch.rand(data.num_edges, 2)
    arrays = data.clone().apply(torch.Tensor.numpy)
    for plain, form in ((data, arrays), ([data, data], [arrays, arrays])):
        assert read_data(form)[0].fingerprint == read_data(plain)[0].fingerprint
    assert isinstance(arrays.x, np.ndarray)


@pytest.mark.parametrize("form", ["one way", "both ways", "repeats"])
def test_the_model_gets_the_matrix_of_a_graph(form):
    data = graph()
    more = {"one way": data.edge_index[:, :0], "both ways": data.edge_index.flip(0)}
    data.edge_index = torch.cat([data.edge_index, more.get(form, data.edge_index[:, :9])], 1)
    dataset = read_data(data)[0]
    matrices = [
        fastdiff.ops.spmm(torch.eye(100), fastdiff.Graph(each), norm="row")
        for each in (data, dataset.views["test"][0].data)
    ]
    torch.testing.assert_close(*matrices)
    assert dataset.encoding.directed == (form != "both ways")


def test_a_one_way_graph_is_made_undirected_only_on_request():
    data = graph()
    run = fastdiff.fit(ToUndirected()(data), out="found", epochs=1, **ONE_NETWORK)
    with pytest.raises(ValueError, match="lists each edge both ways, but this one does not"):
        run.predict(data)
    asked = fastdiff.fit(data, directed=False, out="asked", epochs=1, **ONE_NETWORK)
    assert asked.predict(data).equals(run.predict(ToUndirected()(data)))


def test_edge_attributes_are_inputs_except_for_links():
    def sample():
        ends, value = torch.stack([torch.randperm(300), torch.arange(300)]), torch.randn(300)
        return Data(torch.randn(300, 2), ends, value, (value > 0).long())

    run, new = fastdiff.fit(sample(), out="run", epochs=30, **ONE_NETWORK), sample()
    assert (run.predict(new)["y_pred"] == new.y.numpy()).mean() > 0.9
    with pytest.raises(ValueError, match="trained on edge_attr0, which the graph lacks"):
        run.predict(Data(new.x, new.edge_index))
    assert "left out    edge_attr" in read_data(new, task="link")[1]


def test_each_targets_type_settles_its_task():
    data = graph(region=torch.arange(100) % 18, y=(torch.arange(100) % 19).float())
    targets = read_data(data, target=["y", "region"])[0].encoding.targets
    assert [target.width for target in targets] == [1, 18]


def test_an_own_module_gets_the_graph_as_given():
    seen = []

    class Spy(torch.nn.Linear):
        def forward(self, x, edge_index):
            seen.append((x, sorted(edge_index.T.tolist())))
            return super().forward(x / 1e4)

    x = torch.cat([1e4 * torch.randn(100, 11), torch.ones(100, 1)], 1)
    data = graph(x=x)
    data.edge_attr = torch.randn(data.num_edges, 2)
    fastdiff.fit(data, model=Spy(12, 1), out="run", epochs=1, **QUICK)
    trained = len(seen)
    fastdiff.load("run", model=Spy(12, 1)).predict(data, quiet=True)
    assert 0 < trained < len(seen)
    for features, edges in seen:
        assert torch.equal(features, x) and edges == sorted(data.edge_index.T.tolist())
    data.x[0, 0] = torch.nan
    with pytest.raises(ValueError, match="x holds NaN"):
        fastdiff.fit(data, model=Spy(12, 1), **QUICK)


def test_a_graph_is_encoded_as_its_tables_are():
    data = ToUndirected()(graph())
    data.x[::7, 0], data.x[:, 2] = torch.nan, data.x[:, 2].mul(3).exp()
    nodes = pd.DataFrame(data.x.numpy()).add_prefix("x").assign(id=range(100), y=data.y.numpy())
    edges = pd.DataFrame(data.edge_index.T.numpy(), columns=["source", "dest"])
    expected = read_tables(nodes, edges, target="y", features="x*")[0]
    assert read_data(data)[0].fingerprint == expected.fingerprint


def test_a_list_of_heterogeneous_graphs_with_a_label_each():
    def sample():
        data, ends = HeteroData(), torch.arange(3).repeat(2, 1)
        data["site"].x, data["Bond"].num_nodes = torch.randn(3, 1), 3
        data["site", "has", "Bond"].edge_index, data.y = ends, data["site"].x.mean()[None]
        return data

    run = fastdiff.fit([sample() for _ in range(100)], out="run", epochs=20, **ONE_NETWORK)
    new = [sample() for _ in range(30)]
    frame = run.predict(new, quiet=True)
    assert frame["graph"].tolist() == [*range(30)]
    assert np.corrcoef(frame["y_pred"], [float(data.y) for data in new])[0, 1] > 0.9


def test_options_for_columns_are_refused():
    with pytest.raises(ValueError, match="is for tables"):
        read_data(graph(), ignore="x1")


def test_runs_of_0_1_0_predict_the_same_and_resume():
    stored = Path(__file__).with_name("format_1") / "pyg"
    tensors = load_file(stored / "graph.safetensors")
    expected, data, whole = tensors.pop("expected"), Data(**tensors), fastdiff.load(stored / "run")
    np.testing.assert_allclose(whole.predict(data, quiet=True)["y_prob_1"], expected, atol=2e-6)

    shutil.copytree(stored / "interrupted", "run")
    resume = partial(fastdiff.fit, data, out="run", resume=True, epochs=4, **QUICK)
    with pytest.raises(ZeroDivisionError):  # it is interrupted once more
        resume(settings={"hidden_channels": 2}, callbacks=[lambda epoch: 1 / 0])
    numbers = []
    run = resume(settings={"hidden_channels": 2}, callbacks=[numbers.append])
    assert [epoch.number for epoch in numbers] == [4]
    np.testing.assert_allclose(run.history["valid_loss"], whole.history["valid_loss"], atol=1e-5)


@pytest.mark.parametrize(("target", "message"), [("edge_weight", "an input"), ("rating", "a copy")])
def test_a_target_of_edges_is_not_their_weight_too(target, message):
    data = graph()
    data.edge_weight = data.rating = torch.rand(data.num_edges)
    with pytest.raises(ValueError, match=message):
        read_data(data, target=target)


@pytest.mark.parametrize("options", [{"target": "kind"}, {"task": "link"}])
def test_edges_are_split_by_masks_of_the_edges_alone(options):
    data = graph()
    places = torch.arange(data.num_edges)
    data.kind, data.test_mask = places % 2, places % 5 == 0
    parts = read_data(data, **options)[0].rows["split"]
    assert (parts == "test").tolist() == data.test_mask.tolist()
    data.test_mask = torch.arange(100) >= 60
    assert "the masks of the nodes" in read_data(data, **options)[1]


def test_labels_that_differ_by_direction_make_a_symmetric_graph_directed():
    data = ToUndirected()(graph())
    source, dest = data.edge_index
    data.wins, data.close = (source > dest).long(), (source + dest) % 2
    assert read_data(data, target="wins")[0].encoding.directed
    assert not read_data(data, target="close")[0].encoding.directed


def test_a_relation_without_masks_stays_in_the_graph_of_a_link_run():
    data, buys, knows = HeteroData(), graph(0).edge_index, graph(1).edge_index
    data["user"].num_nodes = data["item"].num_nodes = 100
    data["user", "knows", "user"].edge_index = knows
    is_tested = torch.arange(buys.size(1)) % 5 == 0
    data["user", "buys", "item"].update(
        {"edge_index": buys, "train_mask": ~is_tested, "test_mask": is_tested}
    )
    tested = read_data(data, task="link")[0].tests["test"]
    assert tested.data.num_edges == 2 * (knows.size(1) + (~is_tested).sum())


def test_graphs_with_equally_many_edges_have_labels_of_edges():
    edge_index, y = torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.tensor([0, 1, 1])
    graphs = [Data(torch.randn(4, 2), edge_index, y=y.roll(n)) for n in range(9)]
    assert read_data(graphs)[0].level == "edge"
