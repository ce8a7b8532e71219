"""What tells one run, or one search, from another."""

from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

import fastdiff
from fastdiff.datasets import Dataset

QUICK = {"model": "mlp", "epochs": 2, "quiet": True}

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.fixture
def dataset():
    torch.manual_seed(0)
    data = Data(torch.randn(90, 8), torch.randint(90, (2, 400)), y=torch.arange(90) % 2)
    return Dataset.transductive(data, *torch.arange(90).split(30))


def test_a_search_by_another_metric_does_not_reuse_the_scores(dataset):
    pytest.importorskip("optuna")

    def best(data, study, **options):
        return fastdiff.tune(data, trials=1, study=study, **QUICK, **options).best.score

    for data, other in ((dataset, "roc_auc"), ("synthetic-block", "loss")):
        first = best(data, "shared.log")
        assert (
            best(data, "shared.log", metric=other) == best(data, "own.log", metric=other) != first
        )


@pytest.mark.parametrize(
    "change", [{"task": "node-binary"}, {"flow": "target_to_source"}, {"metric": "roc_auc"}]
)
def test_a_run_does_not_resume_on_a_data_set_with_another_task(dataset, change):
    fastdiff.fit(dataset, out="run", **QUICK)
    with pytest.raises(FileExistsError, match="a finished run with other data"):
        fastdiff.fit(replace(dataset, **change), out="run", resume=True, **QUICK)
