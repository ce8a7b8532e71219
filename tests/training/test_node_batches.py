import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import subgraph

from fastdiff import fit
from fastdiff.training import Experiment, _checkpoint, load_preset, predict, train_seed
from fastdiff.training._batches import Examples
from fastdiff.training._graphs import Graphs
from tests import graphs
from tests.tables.samples import ONE_NETWORK, QUICK, assay, customers
from tests.training.folders import outcome

CPU = torch.device("cpu")


@pytest.mark.parametrize("size", [3, 25])
@graphs.on_graphs("undirected", "outgoing", "hub", "edgeless", "unsorted-large-batch")
def test_batches_are_relabelled_subgraphs_that_cover_each_target_once(case, size):
    """A node's feature is its number in the whole graph, and an edge's likewise."""
    nodes, edges = torch.arange(case.num_nodes), torch.arange(case.num_edges)
    data = Data(nodes[:, None], case.edge_index, edges[:, None], batch=case.batch)
    data.edge_weight, index = case.weights(), torch.randperm(case.num_nodes)[:30]
    batches = list(Examples(Graphs(data, case.flow, CPU, index), index).batches(0, size))
    assert sorted(torch.cat([batch.rows for batch in batches]).tolist()) == list(range(30))
    for batch in batches:
        old, kept, found = batch.x[:, 0], batch.edge_attr[:, 0], batch.graph.tensors
        assert 2 <= len(old) == batch.graph.num_nodes <= size
        assert torch.equal(old[batch.index], index[batch.rows])
        assert torch.equal(batch.trained_on, torch.isin(old, index))
        _, expected = subgraph(old, case.edge_index, edges, num_nodes=case.num_nodes)
        assert torch.equal(kept.sort().values, expected)
        assert torch.equal(old[found.edge_index], case.edge_index[:, kept])
        assert torch.equal(found.edge_weight, data.edge_weight[kept])
        assert batch.graph._flow == case.flow
        assert case.batch is None or torch.equal(found.batch, case.batch[old])


def test_batches_keep_communities_and_change_between_epochs():
    case = graphs.shuffled(graphs.batched(*(graphs.undirected(50, 300, s) for s in range(20))))
    nodes = torch.arange(1000)
    examples = Examples(Graphs(Data(nodes[:, None], case.edge_index), case.flow, CPU), nodes)
    first, second = (list(examples.batches(0, 200)) for _ in range(2))
    assert sum(batch.graph.num_edges for batch in first) > 0.9 * case.num_edges  # at random, 0.2
    assert not torch.equal(first[0].x, second[0].x)


@pytest.mark.parametrize("model", ["adit-series", "hidnet"])
def test_a_model_learns_in_batches_and_is_scored_on_the_whole_graph(model, communities):
    def prepared(nodes):
        changes = {"epochs": 40, "lr": 0.02, "batch_nodes": nodes}
        return Experiment(load_preset("ogbn-products", model, changes), communities, CPU)

    result, trained = prepared(60).train(0), prepared(60).build_model()
    trained.load_state_dict(result.weights)
    test, whole = communities.tests["test"], prepared(0).train(0).scores["test"]["accuracy"]
    hits = predict(trained, test.data)[test.index].argmax(1) == test.y
    assert result.scores["test"]["accuracy"] == int(hits.sum()) / len(hits) > whole - 0.1


def test_steps_on_the_validation_loss_stay_within_batches_too(communities, monkeypatch):
    run = Experiment(load_preset("cora", "adc", {"epochs": 1, "batch_nodes": 60}), communities, CPU)
    loss, sizes = run.task.loss, []

    def counted(model, batch):
        sizes.append(batch[0].graph.num_nodes)
        return loss(model, batch)

    monkeypatch.setattr(run.task, "loss", counted)
    run.train(0)
    assert max(sizes) <= 60


def test_a_batch_as_large_as_the_graph_is_the_graph(communities):
    whole, batched = (
        train_seed(load_preset("cora", "hidnet", {"epochs": 3, "batch_nodes": nodes}), communities)
        for nodes in (0, 120)
    )
    assert whole.history == batched.history


def test_tables_train_in_batches_and_resume_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(_checkpoint.Checkpoint, "due", True)
    put = _checkpoint.Checkpoint.put

    def run(name, **more):
        fit(*customers(90), target="churn", epochs=4, out=tmp_path / name, **ONE_NETWORK, **more)
        return outcome(tmp_path / name)

    def interrupt(checkpoint, seed, snapshot):
        put(checkpoint, seed, snapshot)
        if len(snapshot.history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_checkpoint.Checkpoint, "put", interrupt)
        run("stopped", batch_nodes=30)
    assert run("stopped", batch_nodes=30, resume=True) == run("a", batch_nodes=30) != run("b")


def test_other_targets_are_refused_with_the_reason(tmp_path):
    options = QUICK | {"batch_nodes": 30, "out": tmp_path / "run"}
    with pytest.raises(ValueError, match="two ends of a pair"):
        fit(*customers(60), task="link", **options)
    with pytest.raises(ValueError, match=r"use settings=.'batch_size"):
        fit(molecules=assay()[::4], target="logS", **options)
