import pytest
import torch

from fastdiff.models import HiDNet
from fastdiff.models.baselines import GCN
from fastdiff.ops._dropout import dropout


@pytest.mark.parametrize("create_graph", [False, True])
def test_kept_entries_and_their_gradients_are_scaled(backend, dtype, create_graph):
    x, grad = torch.randn(2, 50, 400, dtype=dtype, device=backend).transpose(1, 2)
    out = dropout(x.requires_grad_(), 0.25)
    kept = out != 0
    torch.testing.assert_close(out, x * kept / 0.75)
    [found] = torch.autograd.grad(out, x, grad, create_graph=create_graph)
    torch.testing.assert_close(found, grad * kept / 0.75)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_entries_fall_independently(backend, rate):
    ones = torch.ones(100, 1500, device=backend)
    first, second = ((dropout(ones, rate) != 0).float() for _ in range(2))
    assert abs(first.mean() - (1 - rate)) < 0.005
    for other in (first.roll(1, 0), first.roll(1, 1), second):
        assert abs(torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1]) < 0.015


def test_the_seed_sets_the_mask(backend):
    x = torch.randn(30, 9, device=backend)
    torch.manual_seed(1)
    first = dropout(x, 0.5)
    torch.manual_seed(1)
    assert torch.equal(dropout(x, 0.5), first)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_no_entries(backend, shape):
    assert dropout(torch.ones(shape, device=backend), 0.5).shape == shape


def test_a_model_drops_its_features_in_the_kernel():
    model, edges = HiDNet(6, 4, 2, input_dropout=0.5, dropout=0.0), torch.tensor([[0], [1]])
    with torch.profiler.profile() as profile:
        model(torch.randn(5, 6), edges)
    names = {event.name for event in profile.events()}
    assert "fastdiff::dropout" in names
    assert "aten::bernoulli_" not in names


@pytest.mark.parametrize("x", [torch.ones(5, 6, dtype=torch.long), torch.ones(5)])
def test_features_are_checked_before_the_kernel(x):
    model = GCN(6, 4, 2, input_dropout=0.5)
    with pytest.raises((TypeError, ValueError), match="x must"):
        model(x, torch.tensor([[0], [1]]))
