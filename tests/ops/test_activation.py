import copy

import pytest
import torch
from torch.func import functional_call
from torch.nn import functional

from fastdiff.nn._activation import Activation
from tests.accuracy import assert_matches, randn


@pytest.mark.parametrize("shape", [(5, 1), (300, 7), (70, 65)])
def test_without_batch_norm(backend, dtype, shape):
    layer = Activation(shape[1])
    assert_matches(
        layer, lambda x, r: (x + r).relu(), [randn(*shape), randn(*shape)], backend, dtype
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("rows", "width", "mean"), [(5, 1, 0), (300, 7, 1000), (70, 65, 0)])
def test_with_batch_norm(backend, dtype, training, rows, width, mean):
    layer = Activation(width, batch_norm=True).to(backend, dtype).train(training)

    def ours(x, residual, weight, bias):
        return functional_call(layer, {"norm.weight": weight, "norm.bias": bias}, (x, residual))

    def formula(x, residual, weight, bias):
        running = x.new_zeros(width), x.new_ones(width)
        return functional.batch_norm(x + residual, *running, weight, bias, training).relu()

    inputs = [randn(rows, width) + mean, randn(rows, width), randn(width), randn(width)]
    assert_matches(ours, formula, inputs, backend, dtype)


def test_running_statistics_follow_torch(backend):
    layer = Activation(6, batch_norm=True).to(backend)
    plain = copy.deepcopy(layer.norm)
    for _ in range(3):
        x = 2 * torch.randn(40, 6, device=backend) + 1
        layer(x), plain(x)
    torch.testing.assert_close(layer.norm.state_dict(), plain.state_dict())


@pytest.mark.parametrize("create_graph", [False, True])
def test_dropout(backend, create_graph):
    layer = Activation(50, dropout=0.25)
    x = torch.ones(400, 50, device=backend, requires_grad=True)
    out = layer(x)
    kept = (out != 0).float()
    torch.testing.assert_close(out, kept / 0.75)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x, create_graph=create_graph)[0], out)
    assert abs(kept.mean() - 0.75) < 0.01
    for axis in (0, 1):  # neighbours fall independently
        assert abs((kept * kept.roll(1, axis)).mean() - 0.75**2) < 0.02
    assert not torch.equal(layer(x), out)
    assert torch.equal(layer.eval()(x), x)


def test_nan_passes(backend):
    assert Activation(1)(torch.full((2, 1), torch.nan, device=backend)).isnan().all()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {"track_running_stats": False},
        {"running_mean": None, "running_var": None},
        {"weight": None, "bias": None},
    ],
    ids=["frozen-statistics", "no-statistics", "no-weights"],
)
def test_a_reconfigured_batch_norm_acts_as_torchs(training, changes):
    layer, x = Activation(5, batch_norm=True).train(training), torch.randn(9, 5) + 1
    for name, value in changes.items():
        setattr(layer.norm, name, value)
    plain = copy.deepcopy(layer.norm)
    torch.testing.assert_close(layer(x), plain(x).relu())
    torch.testing.assert_close(layer.norm.state_dict(), plain.state_dict())
