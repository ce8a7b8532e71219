import pytest
import torch
from torch_geometric.data import Data

from fastdiff.datasets import Dataset


@pytest.fixture
def communities():
    """Three communities of 40 nodes whose features alone tell them apart poorly."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(120) % 3
    chance = torch.where(y == y[:, None], 0.2, 0.005)
    joined = (torch.rand(120, 120, generator=generator) < chance).triu(1)
    x = torch.eye(5)[y] + torch.randn(120, 5, generator=generator)
    data = Data(x=x, edge_index=(joined | joined.T).nonzero().T, y=y)
    return Dataset.transductive(data, *torch.arange(120).tensor_split([45, 75]))


@pytest.fixture(autouse=True)
def _in_every_test(no_curves):
    pass
