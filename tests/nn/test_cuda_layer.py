"""The layers of csrc/cuda/layer, where they differ from those that Python composes."""

from unittest.mock import Mock

import pytest
import torch

from fastdiff import _native
from fastdiff.nn import ADiTConv
from fastdiff.ops import _layer, advective_solve
from fastdiff.ops import _programs as programs
from fastdiff.ops._layer import adit_layer, cuda
from tests import dense, graphs
from tests.accuracy import randn
from tests.emulator.backend import on_backends
from tests.graphs import CASES
from tests.nn.test_adit_conv import check
from tests.nn.test_whole_layer import on_solvers, results

pytestmark = on_backends("emulator", "cuda")

SMALL = CASES["directed"]


@pytest.fixture(autouse=True)
def only_whole_layers(backend, monkeypatch):
    if not _native.suits_whole_layers(torch.empty(0, device=backend)):
        pytest.skip("this GPU composes its layers")
    for composed in ("SeriesLayer", "InverseLayer", "BlockLayer", "series_terms"):
        monkeypatch.setattr(_layer, composed, None)
    monkeypatch.setattr(_layer, "advective_solve", None)


@on_solvers
def test_sums_over_chunks_that_end_early(backend, options):
    check(ADiTConv(20, 2, **options), graphs.directed(403, 1200), backend, torch.float32)


@pytest.mark.parametrize("options", [{"order": 2}, {"solver": "inverse"}], ids=str)
@pytest.mark.parametrize("channels", [36, 64, 68, cuda._MAX_CHANNELS])
def test_every_padded_width(backend, options, channels):
    case = graphs.undirected(2 * channels + 3, 300)
    check(ADiTConv(channels, **options), case, backend, torch.float32)


@pytest.mark.parametrize("options", [{"heads": 25}, {"order": 13, "beta": 0.1}], ids=str)
def test_more_jobs_than_one_launch_takes(backend, options):
    check(ADiTConv(16, **options), SMALL, backend, torch.float32)


def test_more_heads_than_channels(backend):
    check(ADiTConv(16, 17, "inverse"), SMALL, backend, torch.float32)


@on_solvers
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_values_beyond_the_range_of_float16(backend, options, scale):
    conv = ADiTConv(16, 2, **options)
    with torch.no_grad():
        conv.lin_query.weight /= scale
        conv.lin_key.weight /= scale
        conv.lin_out.weight /= scale
    check(conv, SMALL, backend, torch.float32, scale * randn(61, 16))


@on_solvers
def test_small_features_keep_their_digits_beside_large_ones(backend, options):
    conv, units = ADiTConv(16, 2, **options), torch.logspace(-3, 3, 16)
    with torch.no_grad():
        for linear in conv.children():
            linear.weight /= units.repeat(linear.in_features // 16)
    check(conv, SMALL, backend, torch.float32, units * randn(61, 16))


@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("order", [2, 5])
def test_inference_reuses_its_terms_to_the_same_result(backend, heads, order):
    conv, x = ADiTConv(16, heads, order=order).to(backend), torch.randn(61, 16, device=backend)
    expected = conv(x, SMALL.graph(backend))
    with torch.no_grad():
        assert torch.equal(conv(x, SMALL.graph(backend)), expected)


@on_solvers
@pytest.mark.parametrize("stride", [16, 19])
def test_unaligned_rows_that_are_their_own_upstream(backend, options, stride):
    conv, graph = ADiTConv(16, 2, **options).to(backend), SMALL.graph(backend)
    x = torch.randn(1 + 61 * stride, device=backend, requires_grad=True)[1:].view(61, -1)[:, :16]
    expected = results(conv, x.clone(), graph, x.detach().clone())
    torch.testing.assert_close(results(conv, x, graph, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("terms", [1, 3])
def test_weights_of_any_strides(backend, terms):
    shapes = [(61, 16), (2, 17, 16), (2, 17, 16), (2, terms, 16, 16), (16,)]
    leaves = [(torch.randn(*shape, 2, device=backend) / 4).requires_grad_() for shape in shapes]
    spaced, found = [leaf[..., 0] for leaf in leaves], []
    for inputs in (spaced, [t.contiguous() for t in spaced]):
        out = adit_layer(*inputs, SMALL.graph(backend), 0.5, 1.0, "row")
        found.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_is_not_finite_comes_out_as_nan(backend, solver, value):
    x = torch.randn(61, 16).index_fill(0, torch.tensor(0), value).to(backend)
    assert ADiTConv(16, 2, solver).to(backend)(x, SMALL.graph(backend)).isnan().all()


@pytest.fixture
def too_few_sweeps(monkeypatch):
    monkeypatch.setattr(cuda, "sparse_inverse", lambda *_: programs.horner((1 / 2, 1 / 8)))


def test_an_inexact_inverse_gives_way(backend, monkeypatch, too_few_sweeps):
    monkeypatch.setattr(_layer, "advective_solve", general := Mock(wraps=advective_solve))
    check(ADiTConv(16, 3, "inverse"), SMALL, backend, torch.float32)
    assert general.called


@pytest.mark.parametrize("head", [0, 2])
def test_each_head_is_judged_by_its_true_residual(backend, monkeypatch, too_few_sweeps, head):
    conv, x = ADiTConv(16, 3, "inverse"), torch.randn(61, 16)
    monkeypatch.setattr(cuda, "check_norms", judge := Mock())
    with torch.no_grad():
        conv.lin_out.weight.copy_(3 * torch.eye(48).split(16)[head])
        conv.lin_out.bias.zero_()
        q, k = (lin(x).view(61, 3, 16) for lin in (conv.lin_query, conv.lin_key))
        z = conv.to(backend)(x.to(backend), SMALL.graph(backend)).cpu()
    step = dense.attention(SMALL, q, k)[head] + 0.5 * dense.adjacency(SMALL, SMALL.ones(x), "row")
    mixture = torch.arange(16.0).square().cos()
    expected = [float((t @ mixture).norm()) for t in (x - 2 * z + step @ z, z, x)]
    assert judge.call_args_list[head].args[1:4] == pytest.approx(expected, rel=1e-4)
