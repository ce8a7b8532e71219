import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch_geometric.data import Data
from torch_geometric.nn import GCN as PygGCN

from fastdiff.datasets import Dataset, Split
from fastdiff.distributed import ALONE
from fastdiff.models import MODELS
from fastdiff.training import Experiment, Schedule, Task, load_preset, summarize, train, train_seed
from fastdiff.training._checkpoint import Checkpoint

CPU = torch.device("cpu")


class Scripted:
    """A task whose validation results are given. Evaluation reports the model's weight."""

    group = ALONE

    def __init__(self, scores, losses=None, higher_is_better=True):
        self.script = zip(losses or range(len(scores)), scores, strict=True)
        self.higher_is_better = higher_is_better
        self.weights = []

    def batches(self, batch_size, batch_nodes):
        return [1.0, 2.0]

    def loss(self, model, batch):
        assert model.training
        return model(torch.tensor([batch])).sum()

    def validate(self, model):
        assert not model.training
        self.weights.append(model.weight.item())
        return torch.tensor(next(self.script)).unbind()

    def score(self, predictions):
        return float(predictions)

    def evaluate(self, model):
        assert not model.training
        return {"test": {"weight": model.weight.item()}}


def train_scripted(task, seed=0, **schedule):
    return train(lambda: torch.nn.Linear(1, 1), task, Schedule(**schedule), seed)


@pytest.mark.parametrize(("higher_is_better", "best"), [(True, 2), (False, 3)])
def test_the_first_best_epoch_is_scored_and_kept(higher_is_better, best):
    task = Scripted([2, 5, 1, 5, 1], higher_is_better=higher_is_better)
    result = train_scripted(task, epochs=5)
    assert result.best_epoch == best
    assert len(set(task.weights)) == 5
    assert result.scores["test"]["weight"] == task.weights[best - 1]
    assert result.weights["weight"].item() == task.weights[best - 1]


@pytest.mark.parametrize(
    ("scores", "losses", "patience", "epochs_run"),
    [
        ([5, 1, 1, 1, 1, 1], [1, 2, 2, 2, 2, 2], 2, 3),
        ([5, 1, 5, 1, 1, 1], [1, 2, 2, 2, 2, 2], 2, 5),
        ([5, 1, 1, 1, 1, 1], [1, 0, 2, 2, 2, 2], 2, 4),
        ([5, 1, 1, 1, 1, 1], [1, 2, 2, 2, 2, 2], 0, 6),
    ],
)
def test_patience_watches_both_score_and_loss(scores, losses, patience, epochs_run):
    result = train_scripted(Scripted(scores, losses), epochs=6, patience=patience)
    assert len(result.history) == epochs_run


def test_the_running_mean_is_validated_and_kept_but_never_trained():
    scores = [1, 2, 3, 4, 9, 5]
    plain, averaged = Scripted(scores), Scripted(scores)
    train_scripted(plain, epochs=6)
    result = train_scripted(averaged, epochs=6, averaging=0.75)
    expected = [sum(plain.weights[:count]) / count for count in (1, 2, 3, 4)]
    for weight in plain.weights[4:]:
        expected.append(0.75 * expected[-1] + 0.25 * weight)
    assert averaged.weights == pytest.approx(expected, abs=1e-6)
    assert result.scores["test"]["weight"] == averaged.weights[4]


def test_the_mean_survives_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)
    schedule, path = Schedule(epochs=6, averaging=0.5), tmp_path / "checkpoint"

    def run(scores, checkpoint=None):
        task = Scripted(scores)
        return train(lambda: torch.nn.Linear(1, 1), task, schedule, 0, checkpoint=checkpoint)

    with pytest.raises(StopIteration):
        run([1, 2, 3], Checkpoint(path, {}))
    checkpoint = Checkpoint(path, {})
    checkpoint.load()
    assert run([4, 5, 6], checkpoint).scores == run([1, 2, 3, 4, 5, 6]).scores


@pytest.mark.parametrize("averaging", [-0.1, 1.0])
def test_averaging_is_a_share(averaging):
    with pytest.raises(ValueError, match="averaging must be"):
        load_preset("cora", changes={"averaging": averaging})


def test_divergence_names_its_epoch():
    with pytest.raises(FloatingPointError, match="diverged in epoch 2"):
        train_scripted(Scripted([1, 1], [1, math.nan]), epochs=2)


def test_summary_is_the_mean_and_sample_deviation():
    results = [train_scripted(Scripted([1]), seed, epochs=1) for seed in range(3)]
    runs = torch.tensor([result.scores["test"]["weight"] for result in results])
    assert summarize(results)["test"]["weight"] == {
        "mean": pytest.approx(runs.mean().item()),
        "std": pytest.approx(runs.std().item()),
        "runs": runs.tolist(),
    }
    assert summarize(results[:1])["test"]["weight"]["std"] == 0


def test_the_loss_curve_equals_a_plain_pyg_loop(communities):
    data, nodes = communities.train.data, communities.train.index
    changes = {"epochs": 10, "dropout": 0, "input_dropout": 0, "hidden_channels": 8, "lr": 0.01}
    settings = load_preset("cora", "gcn", changes | {"weight_decay": 0.01, "encoder_decay": 0.1})
    model = PygGCN(5, 8, 2, 3)
    torch.manual_seed(3)
    model.load_state_dict(settings.build_model(5, 3).state_dict())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=0.01)

    for epoch in train_seed(settings, communities, seed=3).history:
        loss = cross_entropy(model(data.x, data.edge_index)[nodes], data.y[nodes])
        assert epoch.train_loss == pytest.approx(loss.item(), rel=1e-5)
        optimizer.zero_grad()
        (loss + 0.1 / 2 * model.convs[0].lin.weight.square().sum()).backward()
        optimizer.step()


@pytest.mark.parametrize("model", ["adit-series", "adit-inverse", "hidnet", "gcn"])
def test_graph_models_beat_the_mlp_where_the_graph_helps(model, communities):
    def accuracy(name):
        result = train_seed(load_preset("cora", name, {"epochs": 40}), communities)
        return result.scores["test"]["accuracy"]

    assert accuracy(model) > accuracy("mlp") + 0.1


def test_a_seed_repeats_and_test_labels_steer_nothing(communities):
    settings = load_preset("cora", "hidnet", {"epochs": 15})
    first, other_seed = train_seed(settings, communities), train_seed(settings, communities, seed=1)
    test = communities.tests["test"]
    test.data.y[test.index] = test.data.y[test.index].roll(1)
    second = train_seed(settings, communities)
    assert first.history == second.history != other_seed.history
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)
    assert first.scores["test"] != second.scores["test"]


def test_each_test_graph_is_scored_on_its_own_nodes_then_averaged():
    def split(*errors):
        x = torch.tensor([100.0, *errors])[:, None]
        data = Data(x=x, edge_index=torch.tensor([[0], [1]]), y=torch.zeros_like(x))
        return Split(data, torch.arange(1, len(x)))

    dataset = Dataset(split(1), split(2), {"test_a": split(3, 3, 3), "test_b": split(7)})
    scores = Task(replace(dataset, task="node-regression"), CPU).evaluate(lambda x, graph: x)
    rmse = {name: metrics["rmse"] for name, metrics in scores.items()}
    assert rmse == {"train": 1, "valid": 2, "test_a": 3, "test_b": 7, "test": 5}


def test_outputs_that_are_not_finite_get_no_score():
    def split(*x):
        data = Data(x=torch.tensor(x), edge_index=torch.tensor([[0], [1]]), y=torch.tensor([0, 1]))
        return Split(data, torch.arange(2))

    sound, overflowed = split([1.0, 0.0], [0.0, 1.0]), split([1.0, 0.0], [0.0, math.nan])
    task = Task(Dataset(sound, sound, {"test_far": overflowed}, "node-binary"), CPU)
    with pytest.raises(FloatingPointError, match="test_far split has outputs that are not finite"):
        task.evaluate(lambda x, graph: x)


def test_the_binary_loss_treats_each_logit_as_a_classifier(communities):
    data, nodes = communities.train.data, communities.train.index
    data.y %= 2
    task = Task(replace(communities, task="node-binary"), CPU)
    (batch,) = task.batches()
    target = torch.stack([1 - data.y, data.y], dim=1).float()
    expected = binary_cross_entropy_with_logits(data.x[nodes, :2], target[nodes])
    torch.testing.assert_close(task.loss(lambda x, graph: x[:, :2], batch), expected)


def test_the_flow_of_a_data_set_reaches_the_model(communities):
    data = communities.train.data
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    settings = load_preset("cora", "gcn", {"epochs": 1})
    outgoing = replace(communities, flow="target_to_source")
    assert train_seed(settings, communities).history != train_seed(settings, outgoing).history


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_in_bf16(model, communities):
    plain, half = (
        train_seed(load_preset("cora", model, {"epochs": 3, "precision": precision}), communities)
        for precision in ("float32", "bf16")
    )
    assert half.history != plain.history
    assert half.history[0].train_loss == pytest.approx(plain.history[0].train_loss, rel=0.01)
    assert half.history[-1].valid_loss < half.history[0].valid_loss
    assert all(weight.dtype != torch.bfloat16 for weight in half.weights.values())


@pytest.mark.parametrize("sparse", [False, True])
def test_bf16_reaches_the_layer(sparse, communities):
    communities.train.data.x[:, :] *= torch.rand(120, 5) < (0.05 if sparse else 1)
    settings = load_preset("cora", "adit-series", {"precision": "bf16"})
    experiment, types = Experiment(settings, communities, CPU), []
    model = experiment.build_model()
    model.convs[0].register_forward_hook(lambda conv, inputs, out: types.append(out.dtype))
    train(lambda: model, experiment.task, replace(settings.schedule, epochs=1), 0)
    assert types[:2] == [torch.bfloat16] * 2 and set(types[2:]) == {torch.float32}  # final scores


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="precision must be 'float32' or 'bf16', got 'fp8'"):
        load_preset("cora", changes={"precision": "fp8"})
