"""A row of x whose query or key is zero, though its terms are not."""

import pytest
import torch

from fastdiff import _native
from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.emulator.backend import on_backends

pytestmark = on_backends(*_native.cpu_backends()[:-1])

on_sizes = pytest.mark.parametrize("sizes", [[400], [300, 200]], ids=str)


def layer_and_input(sizes, **options):
    case = graphs.batched(*(graphs.undirected(size, 2 * size) for size in sizes))
    return ADiTConv(32, 2, **options), torch.randn(case.num_nodes, 32), case


def assert_exact(conv, x, case, backend):
    weights = {name: weight.double() for name, weight in conv.named_parameters()}
    exact = dense.adit_conv(case, case.ones(x).double(), x.double(), conv, weights)
    torch.testing.assert_close(conv(x, case.graph(backend)), exact.float())


@torch.no_grad()
def cancel(linear, x):
    """In the second head only."""
    linear.bias[32:] = -linear.weight[32:, 3]
    x[-1] = torch.eye(32)[3]


@on_sizes
@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("linear", ["lin_query", "lin_key"])
def test_the_series_is_exact_and_says_that_it_is_slower(backend, sizes, order, linear):
    conv, x, case = layer_and_input(sizes, order=order)
    cancel(getattr(conv, linear), x)
    with pytest.warns(RuntimeWarning, match="unfused.*cancels to zero"):
        assert_exact(conv, x, case, backend)


@on_sizes
@pytest.mark.parametrize("linear", ["lin_query", "lin_key"])
def test_the_inverse_is_exact(backend, sizes, linear):
    conv, x, case = layer_and_input(sizes, solver="inverse")
    cancel(getattr(conv, linear), x)
    assert_exact(conv, x, case, backend)


@on_sizes
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0, 1e-7])
def test_a_row_that_is_merely_short_stays_fused(backend, sizes, scale):
    conv, x, case = layer_and_input(sizes)
    torch.nn.init.zeros_(conv.lin_query.bias)
    x[0] *= scale
    assert_exact(conv, x, case, backend)
