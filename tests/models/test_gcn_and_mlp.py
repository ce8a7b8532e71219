"""The two baselines that PyG has too."""

import pytest
import torch
from torch_geometric import nn as pyg

from fastdiff.models.baselines import GCN, MLP


@pytest.fixture
def inputs():
    """Features and a directed graph with some self-loops and isolated nodes."""
    return torch.randn(30, 7).double(), (torch.rand(26, 26) < 0.15).nonzero().T


def assert_same_function(ours, theirs, x, *graph):
    """Equal outputs and input gradients once the models have the same parameters."""
    for mine, other in zip(ours.double().parameters(), theirs.double().parameters(), strict=True):
        other.data.copy_(mine.data.normal_())
    x.requires_grad_()
    for training in (True, False):
        actual, expected = (model.train(training)(x, *graph) for model in (ours, theirs))
        torch.testing.assert_close(actual, expected)
        gradients = [torch.autograd.grad(out.square().sum(), x) for out in (actual, expected)]
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("layers", [1, 3])
def test_mlp_equals_pyg(layers, batch_norm, inputs):
    widths = [7, *[5] * (layers - 1), 3]
    theirs = pyg.MLP(widths, norm="batch_norm" if batch_norm else None)
    assert_same_function(MLP(7, 5, 3, num_layers=layers, batch_norm=batch_norm), theirs, inputs[0])


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("layers", [1, 3])
def test_gcn_equals_pyg(layers, batch_norm, inputs):
    theirs = pyg.GCN(7, 5, layers, 3, norm="batch_norm" if batch_norm else None)
    assert_same_function(GCN(7, 5, 3, num_layers=layers, batch_norm=batch_norm), theirs, *inputs)


def test_gcn_with_a_classifier_equals_pyg(inputs):
    theirs = pyg.GCN(7, 5, 2, 3, jk="last")
    assert_same_function(GCN(7, 5, 3, classifier=True), theirs, *inputs)
