import pytest

from fastdiff.cli._flags import _assignment
from fastdiff.datasets import DATASETS
from fastdiff.models import MODELS
from fastdiff.training import find_preset, load_preset, read_preset, train_seed

NODE_PRESETS = {
    find_preset(name): name for name, entry in DATASETS.items() if entry.level == "node"
}
PAIRS = [  # each table once, and on Actor also the models that have none
    (dataset, model)
    for path, dataset in NODE_PRESETS.items()
    for model in MODELS
    if model in read_preset(path) or dataset == "actor"
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dataset", "model"), PAIRS)
@pytest.mark.slow(keep=20)
def test_every_preset_trains_without_a_warning(dataset, model, communities):
    result = train_seed(load_preset(dataset, model, {"epochs": 2}), communities)
    assert result.history[0].valid_loss != result.history[1].valid_loss


@pytest.mark.parametrize("model", MODELS)
def test_the_first_matrix_of_every_model_reads_the_features(model):
    weights = load_preset("cora", model).build_model(11, 3).parameters()
    assert next(weight for weight in weights if weight.dim() == 2).size(1) == 11


def test_assignments_reach_the_model_the_schedule_and_the_data():
    texts = ["alpha=1", "hidden-channels = 7", "bias=True", "flux=g4", "lr=1e-3", "split=3"]
    settings = load_preset("actor", "hidnet", dict(map(_assignment, texts)))
    expected = {"alpha": 1.0, "hidden_channels": 7, "bias": True, "flux": "g4"}
    assert settings.arguments.items() >= expected.items()
    assert settings.schedule.lr == 0.001
    assert settings.options == {"split": 3}
