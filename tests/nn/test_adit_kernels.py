"""The corners of the executors: chunks, tiles, widths, strides and the Inverse's checks."""

from unittest.mock import Mock

import pytest
import torch
from torch.func import functional_call

from fastdiff import _native
from fastdiff.nn import ADiTConv
from fastdiff.ops import _programs as programs
from fastdiff.ops.adit import watch_paths
from fastdiff.ops.adit.inverse import Check
from tests import dense, graphs
from tests.accuracy import randn
from tests.emulator.backend import CARDS, GPU_BACKENDS, on_backends, posing_as
from tests.graphs import CASES
from tests.nn.compare import check

CPU_BACKENDS = _native.cpu_backends()[:-1]
on_kernels = on_backends(*CPU_BACKENDS, *GPU_BACKENDS)

SMALL = CASES["directed"]
LONG = graphs.directed(523, 1500)  # several chunks of several tiles, the last of each cut short
on_solvers = pytest.mark.parametrize(
    "options", [{"order": 1}, {"order": 4}, {"solver": "inverse"}], ids=str
)
on_layers = pytest.mark.parametrize(
    "case", [SMALL, CASES["small-batch"], CASES["large-batch"]], ids=["one", "blocks", "mixed"]
)


def results(conv, x, graph, upstream):
    out = conv(x, graph)
    return [out, *torch.autograd.grad(out, [x, *conv.parameters()], upstream)]


@on_kernels
@on_solvers
@pytest.mark.parametrize("channels", [17, 20])
def test_sums_over_chunks_and_tiles(backend, options, channels):
    check(ADiTConv(channels, 2, **options), LONG, backend, torch.float32)


@on_kernels
@pytest.mark.parametrize("options", [{"order": 2}, {"solver": "inverse"}], ids=str)
@pytest.mark.parametrize("channels", [36, 64, 68, 128, 150])
@pytest.mark.slow(keep=3)
def test_every_padded_width(backend, options, channels):
    case = graphs.undirected(2 * channels + 3, 300)
    check(ADiTConv(channels, **options), case, backend, torch.float32)


@on_backends(*CPU_BACKENDS)
@pytest.mark.parametrize("channels", [191, 300, 390])  # one block of columns, up to three
def test_the_triangular_and_symmetric_products_of_wide_rows(backend, dtype, channels):
    check(ADiTConv(channels), graphs.directed(520, 900), backend, dtype)


@on_kernels
@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_small_graphs_of_several_tiles_among_large_ones(backend, solver):
    sizes = [130, 1, 290, 67, 3, 3, 140]
    case = graphs.batched(*(graphs.directed(n, 2 * n) for n in sizes))
    with watch_paths() as paths:
        check(ADiTConv(66, solver=solver), case, backend, torch.float32)
    assert paths == {f"standard {solver} with low-rank and dense-block attention, in one call"}


@on_kernels
@pytest.mark.parametrize(
    "options",
    [{"heads": 17}, {"order": 13, "beta": 0.1}, {"heads": 17, "solver": "inverse"}],
    ids=str,
)
def test_more_steps_than_one_launch_takes(backend, options):
    check(ADiTConv(16, **options), SMALL, backend, torch.float32)


@on_backends("emulator")
@pytest.mark.parametrize("card", CARDS)
def test_every_card_runs_the_layer_and_the_large_ones_use_tensor_cores(backend, card):
    conv, x = ADiTConv(16, 2), torch.randn(61, 16)
    on_tensor_cores = conv(x, SMALL.graph())
    with posing_as(card):
        same = torch.equal(conv(x, SMALL.graph()), on_tensor_cores)
        assert same == (card in ("A100", "H100", "B200"))
        check(ADiTConv(128, solver="inverse"), SMALL, backend, torch.float32)


@on_kernels
@on_solvers
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_values_beyond_the_range_of_float16(backend, options, scale):
    conv = ADiTConv(16, 2, **options)
    with torch.no_grad():
        for linear in conv.children():
            linear.weight /= scale
    check(conv, SMALL, backend, torch.float32, scale * randn(61, 16))


@on_kernels
@on_solvers
def test_small_features_keep_their_digits_beside_large_ones(backend, options):
    conv, units = ADiTConv(16, 2, **options), torch.logspace(-3, 3, 16)
    with torch.no_grad():
        for linear in conv.children():
            linear.weight /= units.repeat(linear.in_features // 16)
    check(conv, SMALL, backend, torch.float32, units * randn(61, 16))


@on_backends(*CPU_BACKENDS)
@on_solvers
@pytest.mark.parametrize("rank", [1, 9])
def test_projections_of_low_rank(backend, options, rank):
    conv = ADiTConv(16, 2, **options)
    with torch.no_grad():
        conv.lin_query.weight[:, rank:] = 0
        conv.lin_key.weight.copy_(torch.randn(32, rank) @ torch.randn(rank, 16) / 8)
    check(conv, SMALL, backend, torch.float64)


@on_backends(*CPU_BACKENDS)
@on_solvers
@pytest.mark.parametrize("sizes", [[1103], [30, 9] * 20, [700, 5, 90, 400]], ids=len)
def test_the_number_of_threads_changes_no_bit(backend, monkeypatch, sizes, options):
    case = graphs.batched(*(graphs.directed(n, 3 * n) for n in sizes))
    conv, graph = ADiTConv(64, 3, **options), case.graph()
    x, upstream = torch.randn(2, case.num_nodes, 64, requires_grad=True)
    found = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        found.append(results(conv, x, graph, upstream))
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


@on_kernels
@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("order", [2, 5])
def test_inference_reuses_its_terms_to_the_same_result(backend, heads, order):
    conv, x = ADiTConv(16, heads, order=order).to(backend), torch.randn(61, 16, device=backend)
    expected = conv(x, SMALL.graph(backend))
    with torch.no_grad():
        assert torch.equal(conv(x, SMALL.graph(backend)), expected)


@on_kernels
@on_layers
@on_solvers
@pytest.mark.parametrize("stride", [16, 19])
def test_unaligned_rows_that_are_their_own_upstream(backend, case, options, stride):
    conv, graph, n = ADiTConv(16, 2, **options).to(backend), case.graph(backend), case.num_nodes
    x = torch.randn(1 + n * stride, device=backend, requires_grad=True)[1:].view(n, -1)[:, :16]
    expected = results(conv, x.clone(), graph, x.detach().clone())
    for ours, aligned in zip(results(conv, x, graph, x), expected, strict=True):
        # A GPU takes another kernel for such rows.
        exact = _native.backend_name(backend) != "cuda"
        assert (ours - aligned).norm() <= (0 if exact else 1e-5) * aligned.norm()


@on_kernels
@on_layers
@on_solvers
def test_weights_of_any_strides(backend, case, options):
    conv, found = ADiTConv(16, 2, **options).to(backend), []
    x = torch.randn(case.num_nodes, 16, device=backend)
    spaced = {name: torch.stack([p, p], -1)[..., 0] for name, p in conv.named_parameters()}
    for weights in (spaced, dict(conv.named_parameters())):
        out = functional_call(conv, weights, (x, case.graph(backend)))
        found.append([out, *torch.autograd.grad(out.square().sum(), list(conv.parameters()))])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@on_kernels
@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_is_not_finite_comes_out_as_nan(backend, solver, value):
    x = torch.randn(61, 16).index_fill(0, torch.tensor(0), value).to(backend)
    assert ADiTConv(16, 2, solver).to(backend)(x, SMALL.graph(backend)).isnan().all()


@pytest.fixture
def too_few_sweeps(monkeypatch):
    sweeps = programs.horner((1 / 2, 1 / 8))
    monkeypatch.setattr("fastdiff.ops.adit.plan.inverse_sweeps", lambda *_: sweeps)


@on_kernels
@pytest.mark.parametrize(
    "options", [{}, {"gamma": 0.3}, {"diffusion": False}, {"form": "molecule"}], ids=str
)
def test_an_inexact_inverse_gives_way(backend, too_few_sweeps, options):
    with watch_paths() as paths:
        check(ADiTConv(16, 3, "inverse", **options), SMALL, backend, torch.float32)
    assert [path.endswith("by a rescue solver") for path in paths] == [True]


@on_kernels
@pytest.mark.parametrize("head", [0, 2])
@pytest.mark.parametrize("gamma", [0, 0.3])
def test_each_head_is_judged_by_its_true_residual(
    backend, monkeypatch, too_few_sweeps, head, gamma
):
    conv, x = ADiTConv(16, 3, "inverse", gamma=gamma), torch.randn(61, 16)
    monkeypatch.setattr("fastdiff.ops.adit.call.check", judge := Mock())
    with torch.no_grad():
        conv.lin_out.weight.copy_(3 * torch.eye(48).split(16)[head])
        conv.lin_out.bias.zero_()
        q, k = (lin(x).view(61, 3, 16) for lin in (conv.lin_query, conv.lin_key))
        z = conv.to(backend)(x.to(backend), SMALL.graph(backend)).cpu()
    a = dense.adjacency(SMALL, SMALL.ones(x), "row")
    step = dense.attention(SMALL, q, k)[head] + 0.5 * ((1 - gamma) * a + gamma * a @ a)
    mixture = torch.arange(16.0).square().cos()
    expected = [float((t @ mixture).square().sum()) for t in (x - 2 * z + step @ z, z)]
    found = judge.call_args.args[1].sum(0).view(3, -1)[head]
    assert found[[Check.RESIDUAL, Check.SOLUTION]].tolist() == pytest.approx(expected, rel=1e-4)


@on_kernels
@pytest.mark.parametrize("options", [{}, {"gamma": 0.3}], ids=str)
def test_weights_that_defeat_the_sweeps_give_no_wrong_solution(backend, options):
    """Under norm="sym", a directed graph's powers can grow by many orders before they fall."""
    case, conv = graphs.directed(300, 900), ADiTConv(32, solver="inverse", norm="sym", **options)
    x, weight = torch.randn(300, 32), 10 ** (24 * torch.rand(900) - 12)
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        conv.to(backend)(x.to(backend), case.graph(backend, weight.to(backend)))
