import pytest
import torch
from torch_geometric.data import Data

from fastdiff.datasets import Dataset
from fastdiff.training import Experiment, Trainer, load_preset


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [("hidnet", 300, 1), ("hidnet", 30_000, 2), ("hidnet", 90_000, 4), ("graphtrans", 300, 4)],
)
def test_threads_follow_the_size_and_are_put_back(set_threads, model, nodes, expected):
    set_threads(4)
    data = Data(torch.randn(nodes, 32), torch.randint(nodes, (2, 3 * nodes)))
    data.y = torch.randint(3, (nodes,))
    dataset, seen = Dataset.transductive(data, *torch.arange(nodes).chunk(3)), []
    experiment = Experiment(load_preset("cora", model, {"epochs": 1}), dataset, "cpu")

    def build_model():
        model = experiment.build_model()
        model.register_forward_pre_hook(lambda *_: seen.append(torch.get_num_threads()))
        return model

    Trainer(build_model, experiment.task, experiment.settings.schedule, 0).advance()
    assert (seen, torch.get_num_threads()) == ([expected] * 2, 4)
