"""Node, edge and graph tasks: their batches, losses and models."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss
from torch_geometric.nn import global_add_pool, global_max_pool, global_mean_pool

from fastdiff import Graph
from fastdiff.models import MODELS
from fastdiff.models._assembly import assemble
from fastdiff.papers._ham_drawing import draw_groups
from fastdiff.training import (
    Experiment,
    RunFolder,
    Schedule,
    Task,
    _batches,
    load_preset,
    predict,
    summarize,
    train,
)
from tests.tiny_data import write_tiny_data
from tests.training.samples import LEVELS, TASKS, interleaved, make_dataset, small_graphs

CPU = torch.device("cpu")
NAMED = ["bace", "sider", "ham", "dppin-node", "dppin-edge", "dppin-link"]


def build(name, task, **settings):
    return assemble(name, hidden_channels=8, **task.dimensions, **settings)


@pytest.mark.parametrize("name", TASKS)
def test_every_task_is_learned(name):
    task = Task(make_dataset(name), CPU)
    schedule = Schedule(epochs=8, lr=0.05, batch_size=20)
    scores = train(lambda: build("adit-series", task, residual=True), task, schedule, 0).scores
    score = scores["test"][task.metric]
    assert score > 0.8 if task.higher_is_better else score < 0.35


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_the_graphs_of_a_batch_apart(name, level):
    task = Task(make_dataset(f"{level}-regression"), CPU)
    if MODELS[name].transductive and level != "node":
        with pytest.raises(ValueError, match="needs labelled nodes"):
            build(name, task)
        return
    model, graphs = build(name, task), small_graphs(3)
    task.loss(model, next(iter(task.batches(5)))).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())

    union, order = interleaved(graphs)
    alone = torch.cat([predict(model, graph, level) for graph in graphs])
    expected = alone[order] if level == "node" else alone
    torch.testing.assert_close(predict(model, union, level), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("level", LEVELS)
def test_batches_and_chunks_pair_each_output_with_its_target(level, monkeypatch):
    dataset = make_dataset(f"{level}-regression")
    task = Task(dataset, CPU)
    model = build("adit-series", task).eval()

    def by_target(batch_size):
        rows = [torch.cat([y[:, :1], x.predict(model)], 1) for x, y in task.batches(batch_size)]
        return torch.cat(rows)[torch.cat(rows)[:, 0].argsort(stable=True)], len(rows)

    (whole, one), (pieces, several) = by_target(0), by_target(7)
    assert one == 1 and several >= 8
    torch.testing.assert_close(pieces, whole)

    expected = predict(model, dataset.train.data, level)
    monkeypatch.setattr(_batches, "CHUNK_NODES", 20)
    torch.testing.assert_close(predict(model, dataset.train.data, level), expected)


def test_the_order_of_batches_follows_the_global_generator_alone():
    dataset = make_dataset("graph-regression")
    task, fresh = (Task(dataset, CPU) for _ in range(2))

    def epoch(task):
        return [y[:, 0].tolist() for _, y in task.batches(59)]

    first, state = epoch(task), torch.get_rng_state()
    second = epoch(task)
    torch.set_rng_state(state)
    assert epoch(fresh) == second != first
    assert list(map(len, first)) == [30, 30]


@pytest.mark.parametrize(
    ("objective", "loss"),
    [("multilabel", binary_cross_entropy_with_logits), ("regression", mse_loss)],
)
def test_missing_labels_have_no_loss(objective, loss):
    dataset = make_dataset(f"graph-{objective}")
    task, y = Task(dataset, CPU), dataset.train.y
    ((inputs, _),), output = task.batches(), torch.randn(y.shape, requires_grad=True)
    found = task.loss(lambda *_, **__: output, (inputs, y))
    torch.testing.assert_close(found, loss(output[~y.isnan()], y[~y.isnan()]))
    assert torch.equal(torch.autograd.grad(found, output)[0] == 0, y.isnan())
    assert task.loss(lambda *_, **__: output, (inputs, y * torch.nan)) == 0


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [("mean", global_mean_pool), ("sum", global_add_pool), ("max", global_max_pool)],
)
def test_pooling_equals_pyg(pooling, pool):
    data = interleaved(small_graphs(9))[0]
    model = assemble(
        "mlp", in_channels=3, hidden_channels=4, out_channels=2, level="graph", pooling=pooling
    )
    expected = model.decoder.mlp(pool(model.backbone(data.x), data.batch))
    assert expected.shape == (9, 2)
    torch.testing.assert_close(predict(model, data, "graph"), expected)


@pytest.mark.parametrize("pooling", ["mean", "sum", "max"])
def test_an_affine_decoder_can_give_every_graph_the_same_output(pooling):
    model = assemble(
        "mlp", in_channels=3, hidden_channels=4, out_channels=2, level="graph", pooling=pooling
    )
    with torch.no_grad():
        *others, last_bias = model.parameters()
        for weight in others:
            weight.zero_()
    found = predict(model, interleaved(small_graphs(9))[0], "graph")
    torch.testing.assert_close(found, last_bias.expand(9, 2))


@pytest.mark.parametrize("decoder", ["affine", "mlp", "symmetric"])
def test_only_the_symmetric_decoder_ignores_direction(decoder):
    model = assemble(
        "mlp", in_channels=3, hidden_channels=8, out_channels=2, level="edge", decoder=decoder
    )
    pairs = torch.tensor([[0, 1], [1, 0]])
    assert torch.allclose(*model(torch.randn(2, 3), Graph(pairs), pairs=pairs)) == (
        decoder == "symmetric"
    )


@pytest.mark.parametrize("name", ["adit-series", "mlp"])
@pytest.mark.parametrize("edge_features", [True, False])
def test_edge_features_count_unless_ablated(name, edge_features):
    dataset = make_dataset("graph-regression")
    model = build(name, Task(dataset, CPU), edge_features=edge_features)
    data = dataset.valid.data
    before = predict(model, data, "graph")
    data.edge_attr = ~data.edge_attr
    assert torch.equal(predict(model, data, "graph"), before) != edge_features


def test_scores_that_a_split_cannot_have_are_found_before_training():
    dataset = make_dataset("graph-classification")
    dataset.tests["test"].y.zero_()
    task = Task(dataset, CPU)
    assert list(task.evaluate(build("mlp", task))["test"]) == ["accuracy", "macro_f1"]
    with pytest.raises(ValueError, match="two classes, but the test split has only one"):
        Task(replace(dataset, metric="roc_auc"), CPU)
    dataset = make_dataset("graph-regression")
    dataset.valid.y.fill_(torch.nan)
    with pytest.raises(ValueError, match="the valid split has no labels"):
        Task(dataset, CPU)


def test_a_pair_across_two_graphs_cannot_be_batched():
    dataset = make_dataset("edge-binary")
    pairs = torch.stack([dataset.train.index[0], dataset.train.index[1].flip(0)])
    task = Task(replace(dataset, train=replace(dataset.train, index=pairs)), CPU)
    with pytest.raises(ValueError, match="a pair joins two graphs"):
        list(task.batches(5))


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    pytest.importorskip("rdkit")
    write_tiny_data(tmp_path, monkeypatch)
    return tmp_path


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.slow(keep=3)
def test_every_model_trains_with_the_presets(name, tiny):
    dataset = load_preset(name).load_dataset(tiny)
    unfit = [model for model, entry in MODELS.items() if entry.transductive]
    cells = [(model, "default") for model in MODELS if model not in unfit]
    for model, preset in [*cells, ("adit-series", "paper"), ("adit-inverse", "paper")]:
        settings = load_preset(name, model, {"hidden_channels": 8}, preset)
        experiment = Experiment(settings, dataset, CPU)
        task = experiment.task
        assert task.loss(experiment.build_model(), next(iter(task.batches()))).isfinite(), model


@pytest.mark.parametrize(("name", "level"), [("sider", "graph"), ("ham", "edge")])
def test_a_run_folder_alone_rebuilds_the_model(name, level, tiny):
    settings = load_preset(name, changes={"epochs": 2})
    experiment = Experiment(settings, settings.load_dataset(tiny), CPU)
    result = experiment.train(0)
    with RunFolder(tiny / "run") as folder:
        folder.save(experiment.description(), summarize([result]), [result])

    run = json.loads((tiny / "run/run.json").read_text())
    model = assemble(run["model"], **run["model_arguments"])
    weights = load_file(tiny / "run/weights.safetensors")
    model.load_state_dict({key.removeprefix("0/"): value for key, value in weights.items()})
    test = experiment.dataset.tests["test"]
    correct = (predict(model, test.data, level) >= 0) == test.y
    assert float(correct.float().mean()) == pytest.approx(result.scores["test"]["accuracy"])


def test_ham_groups_are_drawn_with_their_scores(tiny):
    settings = load_preset("ham", changes={"epochs": 1})
    experiment = Experiment(settings, settings.load_dataset(tiny), CPU)
    result = experiment.train(0)
    rows = draw_groups(experiment, result, tiny / "groups.png")
    assert (tiny / "groups.png").read_bytes().startswith(b"\x89PNG")
    assert [row["smiles"] for row in rows] == experiment.dataset.tests["test"].data.smiles
    bonds = [len(row["smiles"]) - 1 for row in rows]
    pooled = sum(count * row["accuracy"] for count, row in zip(bonds, rows, strict=True))
    assert pooled / sum(bonds) == pytest.approx(result.scores["test"]["accuracy"])
