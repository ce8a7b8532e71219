"""The kernels that run only on request. FASTDIFF_RIVALS=all puts every other test to them too."""

import pytest
import torch

from fastdiff import ops
from fastdiff._rivals import use_rivals
from fastdiff.nn import ADiTConv
from tests import graphs
from tests.emulator.backend import GPU_BACKENDS, controls, on_backends, posing_as
from tests.emulator.test_kernels import ALL_TYPES, HUBS
from tests.graphs import CASES, on_graphs
from tests.nn.test_adit_conv import check

on_kernels = on_backends(*GPU_BACKENDS)


def results(rivals, call, x):
    with use_rivals(rivals):
        out = call(x.requires_grad_())
        return out, *torch.autograd.grad(out, x, x.detach())


@on_kernels
@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize(("rivals", "width"), [("walk", 136), ("order", 40), ("order,panels", 136)])
def test_a_walk_gives_the_bits_of_the_default_sweep(backend, dtype, rivals, width):
    graph, x = HUBS.graph(backend), torch.randn(200, width).to(backend, dtype)

    def diffuse(x):
        return ops.dmp(ops.spmm(x, graph, "row"), graph, 0.2, 0.7, 0.3, 1.0, 1, "g3")

    torch.testing.assert_close(results(rivals, diffuse, x), results("", diffuse, x), rtol=0, atol=0)


@on_kernels
@on_graphs()
def test_a_walk_on_every_graph(backend, case):
    graph, x = case.graph(backend), torch.randn(case.num_nodes, 16, device=backend)
    found, expected = (results(r, lambda x: ops.spmm(x, graph, "row"), x) for r in ("all", ""))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@on_backends("emulator")
@pytest.mark.parametrize("card", ["T4", "H100"])
def test_a_walk_sums_hubs_in_its_one_launch(backend, card):
    graph, x = CASES["hub"].graph(), torch.randn(300, 16)
    with use_rivals(""):
        expected = ops.spmm(x, graph)
    before = controls().emulator_launches()
    with use_rivals("order"), posing_as(card):
        assert torch.equal(ops.spmm(x, graph), expected)
    assert controls().emulator_launches() == before + 1


@on_backends("emulator")
def test_an_ordered_walk_keeps_neighbours_in_one_run(backend):
    groups = torch.randperm(4096).view(64, 64)
    edges = torch.stack(
        [groups[:, :, None].expand(-1, -1, 8), groups[:, None, :8].expand(-1, 64, -1)]
    )
    pattern = graphs.both_ways(graphs.Case(edges.flatten(1), 4096)).graph()._plain

    def rows_read(rivals):
        with use_rivals(rivals):
            return sum(len(run.unique()) for run in pattern.walk(False).columns.chunk(4))

    assert rows_read("order") < 1.5 * 4096 < 3 * 4096 < rows_read("walk")


@on_kernels
@pytest.mark.parametrize("rivals", ["resident", "symmetric"])
@pytest.mark.parametrize(
    ("width", "options"),
    [(128, {"order": 1}), (52, {"order": 3}), (64, {"solver": "inverse"})],
    ids=str,
)
@pytest.mark.slow(keep=2)
def test_the_layer_is_as_accurate_on_the_rivals(backend, rivals, width, options):
    with use_rivals(rivals):
        check(ADiTConv(width, 2, **options), graphs.directed(290, 600), backend, torch.float32)


@on_backends("emulator")
@pytest.mark.parametrize("rivals", ["resident", "symmetric"])
def test_a_rival_takes_the_place_of_the_default(backend, rivals):
    conv, graph, x = ADiTConv(128), graphs.ring(260).graph(), torch.randn(260, 128)
    with posing_as("A100"), use_rivals(""):
        expected = conv(x, graph)
        with use_rivals(rivals):
            error = (conv(x, graph) - expected).norm()
    assert 0 < error < 4 * torch.finfo().eps * expected.norm()


def test_an_unknown_rival_lists_the_known_ones():
    with (
        pytest.raises(ValueError, match=r"unknown rival 'pannels'.*panels, resident"),
        use_rivals("pannels"),
    ):
        pass
