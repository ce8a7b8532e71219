"""Queries and keys W x + b that are far smaller than W x and b, and so lose digits."""

import pytest
import torch

from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import randn
from tests.nn.compare import check

pytestmark = pytest.mark.filterwarnings("ignore:ADiT-Inverse runs in float64")

on_sizes = pytest.mark.parametrize("sizes", [[300], [200, 100]], ids=str)
on_solvers = pytest.mark.parametrize(
    "options", [{"order": 1}, {"order": 3}, {"solver": "inverse"}], ids=str
)


def layer_and_input(sizes, **options):
    case = graphs.batched(*(graphs.undirected(size, 2 * size) for size in sizes))
    return ADiTConv(32, 2, **options), randn(case.num_nodes, 32).float(), case


def assert_exact(conv, x, case, backend):
    weights = {name: weight.double() for name, weight in conv.named_parameters()}
    exact = dense.adit_conv(case, case.ones(x).double(), x.double(), conv, weights)
    found = conv.to(backend)(x.to(backend), case.graph(backend))
    torch.testing.assert_close(found.cpu(), exact.float())


@on_sizes
@on_solvers
@pytest.mark.parametrize("mean", [3, 1000])
def test_biases_that_centre_a_large_mean(backend, sizes, options, mean):
    conv, x, case = layer_and_input(sizes, **options)
    with torch.no_grad():
        for linear in (conv.lin_query, conv.lin_key):
            linear.bias.copy_(-mean * linear.weight.sum(1))
    check(conv, case, backend, torch.float32, x + mean)


@on_solvers
def test_graphs_with_unlike_means_keep_their_own_digits(backend, options):
    conv, x, case = layer_and_input([900, 70], **options)
    x[:900] += 1000
    weights = {name: weight.double() for name, weight in conv.named_parameters()}
    exact = dense.adit_conv(case, case.ones(x).double(), x.double(), conv, weights)
    found = conv.to(backend)(x.to(backend), case.graph(backend))
    torch.testing.assert_close(found[900:].cpu(), exact[900:].float())


@on_solvers
@pytest.mark.parametrize("length", [1e-2, 3e-5])
def test_a_row_whose_query_and_key_nearly_cancel(backend, options, length):
    conv, x, case = layer_and_input([300], **options)
    with torch.no_grad():
        for linear in (conv.lin_query, conv.lin_key):
            linear.bias.copy_(length * torch.randn(64) - linear.weight @ x[0])
    check(conv, case, backend, torch.float32, x)


@on_sizes
@on_solvers
@pytest.mark.parametrize("name", ["lin_query", "lin_key"])
def test_a_row_that_cancels_to_zero(backend, sizes, options, name):
    conv, x, case = layer_and_input(sizes, **options)
    with torch.no_grad():  # in the second head only
        getattr(conv, name).bias[32:] = -getattr(conv, name).weight[32:, 3]
    x[-1] = torch.eye(32)[3]
    assert_exact(conv, x, case, backend)


@on_sizes
@pytest.mark.parametrize("scale", [0, 1e-7])
def test_a_row_that_is_merely_short(backend, sizes, scale):
    conv, x, case = layer_and_input(sizes)
    torch.nn.init.zeros_(conv.lin_query.bias)
    x[0] *= scale
    assert_exact(conv, x, case, backend)
