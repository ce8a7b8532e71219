"""The CPU's kernels for a whole layer, where they differ from the layers that Python composes."""

from unittest.mock import Mock

import pytest
import torch

from fastdiff import _native
from fastdiff.nn import ADiTConv
from fastdiff.ops import _programs as programs
from fastdiff.ops import advective_solve
from fastdiff.ops._layer import adit_layer, whole
from tests import dense, graphs
from tests.accuracy import randn
from tests.emulator.backend import on_backends
from tests.graphs import CASES
from tests.nn.test_adit_conv import check

pytestmark = on_backends(*_native.cpu_backends()[:-1])

# Four chunks of several tiles at 17 channels, the last of each cut short.
LONG = graphs.directed(1103, 3000)
on_solvers = pytest.mark.parametrize(
    "options", [{"order": 1}, {"order": 4}, {"solver": "inverse"}], ids=str
)
on_layers = pytest.mark.parametrize("case", [LONG, CASES["small-batch"]], ids=["one", "blocks"])


def results(conv, x, graph, upstream):
    out = conv(x, graph)
    return [out, *torch.autograd.grad(out, [x, *conv.parameters()], upstream)]


@on_solvers
def test_sums_over_chunks_and_tiles(backend, dtype, options):
    check(ADiTConv(17, 2, **options), LONG, backend, dtype)


@on_solvers
def test_the_widest_rows(backend, dtype, options):
    check(ADiTConv(whole._MAX_CHANNELS, **options), graphs.undirected(300, 600), backend, dtype)


def test_more_heads_than_channels(backend):
    check(ADiTConv(16, 19, "inverse"), CASES["directed"], backend, torch.float64)


@on_solvers
@pytest.mark.parametrize("rank", [1, 9])
def test_projections_of_low_rank(backend, options, rank):
    conv = ADiTConv(16, 2, **options)
    with torch.no_grad():
        conv.lin_query.weight[:, rank:] = 0
        conv.lin_key.weight.copy_(torch.randn(32, rank) @ torch.randn(rank, 16) / 8)
    check(conv, CASES["directed"], backend, torch.float64)


@on_layers
@on_solvers
def test_the_number_of_threads_changes_no_bit(backend, monkeypatch, case, options):
    conv, graph = ADiTConv(64, 3, **options), case.graph()
    x, upstream = torch.randn(2, case.num_nodes, 64, requires_grad=True)
    found = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        found.append(results(conv, x, graph, upstream))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("heads", [1, 2, 3])
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_inference_reuses_its_terms_to_the_same_result(backend, heads, order):
    conv, graph, x = (
        ADiTConv(16, heads, order=order),
        CASES["directed"].graph(),
        torch.randn(61, 16),
    )
    expected = conv(x, graph)
    with torch.no_grad():
        assert torch.equal(conv(x, graph), expected)


@on_layers
@on_solvers
def test_rows_with_gaps_that_are_their_own_upstream(backend, case, options):
    conv, graph = ADiTConv(16, 2, **options), case.graph()
    x = torch.randn(case.num_nodes, 19, requires_grad=True)[:, 2:18]
    expected = results(conv, x.contiguous(), graph, x.detach().clone())
    torch.testing.assert_close(results(conv, x, graph, x), expected, rtol=0, atol=0)


@on_layers
@pytest.mark.parametrize("terms", [1, 3])
def test_weights_of_any_strides(backend, case, terms):
    shapes = [(case.num_nodes, 16), (2, 17, 16), (2, 17, 16), (2, terms, 16, 16), (16,)]
    spaced = [(randn(*shape, 2) / 4).requires_grad_()[..., 0] for shape in shapes]
    found = []
    for inputs in (spaced, [t.contiguous() for t in spaced]):
        out = adit_layer(*inputs, case.graph(), 0.5, 1.0, "row")
        found.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_nan_comes_out_as_nan(backend, solver):
    x = torch.randn(61, 16).index_fill(0, torch.tensor(0), torch.nan)
    assert ADiTConv(16, 2, solver)(x, CASES["directed"].graph()).isnan().all()


@pytest.fixture
def too_few_sweeps(monkeypatch):
    monkeypatch.setattr(whole, "sparse_inverse", lambda *_: programs.horner((1 / 2, 1 / 8)))


def test_an_inexact_inverse_gives_way(backend, monkeypatch, too_few_sweeps):
    general = Mock(wraps=advective_solve)
    monkeypatch.setattr("fastdiff.ops._layer.advective_solve", general)
    check(ADiTConv(16, 3, "inverse"), CASES["directed"], backend, torch.float32)
    assert general.called


@pytest.mark.parametrize("head", [0, 2])
def test_each_head_is_judged_by_its_true_residual(backend, monkeypatch, too_few_sweeps, head):
    conv, case, x = ADiTConv(16, 3, "inverse").double(), CASES["directed"], randn(61, 16)
    monkeypatch.setattr(whole, "check_norms", judge := Mock())
    with torch.no_grad():
        conv.lin_out.weight.copy_(3 * torch.eye(48).split(16)[head])
        conv.lin_out.bias.zero_()
        z = conv(x, case.graph())
        q, k = (lin(x).view(61, 3, 16) for lin in (conv.lin_query, conv.lin_key))
    step = dense.attention(case, q, k)[head] + 0.5 * dense.adjacency(case, case.ones(x), "row")
    mixture = torch.arange(16.0).double().square().cos()
    expected = [float((t @ mixture).norm()) for t in (x - 2 * z + step @ z, z, x)]
    assert judge.call_args_list[head].args[1:4] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("spread", [0.06, 0.02])
def test_sharp_attention_goes_to_float64(backend, no_dense_solver, spread):
    conv, case = ADiTConv(16, 2, "inverse", beta=0.3), graphs.undirected(200, 400)
    with torch.no_grad():
        for linear, sign in ((conv.lin_query, 1), (conv.lin_key, -1)):
            linear.weight[16:] = spread * torch.eye(16)
            linear.bias[16:] = sign
    x = torch.randn(200, 16)
    with pytest.warns(RuntimeWarning, match="float64.*too sharp"):
        single = conv(x, case.graph())
    weights = dict(conv.double().named_parameters())
    exact = dense.adit_conv(case, case.ones(x).double(), x.double(), conv, weights)
    torch.testing.assert_close(single, exact.float())
    torch.testing.assert_close(conv(x.double(), case.graph()), exact, rtol=1e-8, atol=1e-8)
