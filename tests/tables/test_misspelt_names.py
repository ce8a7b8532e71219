import pytest
import torch
from torch_geometric.data import Data

import fastdiff
from tests.tables.samples import customers


def test_a_task_must_be_for_a_target():
    with pytest.raises(ValueError, match=r"'chrun' is not a known target .* choose from churn"):
        fastdiff.fit(*customers(), target="churn", task={"chrun": "regression"})
    data = Data(torch.ones(9, 2), torch.tensor([[0], [1]]), y=torch.arange(9))
    with pytest.raises(ValueError, match=r"'label' is not a known target .* choose from y"):
        fastdiff.fit(data, task={"label": "regression"})


def test_a_part_must_be_one_of_the_split(churn_run):
    with pytest.raises(ValueError, match="choose from train, valid, test"):
        churn_run.evaluate(*customers(), part="testing")


def test_a_data_set_lists_its_settings():
    with pytest.raises(TypeError, match="actor has no setting 'splt'; it has split"):
        fastdiff.datasets.load("actor", splt=1)
