import warnings

import pytest
import torch
from torch_geometric.nn import APPNP

from fastdiff import Graph, ops
from fastdiff.nn import DMP
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES, on_graphs


def check(case, device, dtype, width=7, **settings):
    assert_matches(
        lambda x: ops.dmp(x, case.graph(device), **settings),
        lambda x: dense.dmp(case, case.ones(x), x, **settings),
        [randn(case.num_nodes, width)],
        device,
        dtype,
    )


@on_graphs("undirected", "directed", "outgoing", "hub", "edgeless", "one-node")
@pytest.mark.parametrize("flux", ["paper", "g3", "g4"])
def test_each_flux(backend, dtype, case, flux):
    check(case, backend, dtype, alpha=0.2, beta=0.7, gamma=0.3, dt=0.8, steps=3, flux=flux)


@on_graphs("undirected", "directed")
@pytest.mark.parametrize(
    ("gamma", "steps"), [(0, 1), (0, 4), (0, 25), (0.3, 0), (0.3, 1), (0.3, 10), (-0.3, 50)]
)
def test_paper_form_at_any_depth(backend, dtype, case, gamma, steps):
    check(case, backend, dtype, alpha=0.1, beta=0.7, gamma=gamma, steps=steps)


@pytest.mark.parametrize("width", [1, 3, 40, 67])
@pytest.mark.parametrize("steps", [1, 2])
def test_flux_at_any_width(backend, width, steps):
    settings = {"alpha": 0.1, "beta": 0.8, "gamma": -0.4, "steps": steps, "flux": "g3"}
    check(CASES["directed"], backend, torch.float64, width, **settings)


@pytest.mark.parametrize("flux", ["paper", "g3", "g4"])
def test_gradient_to_weights(backend, dtype, flux):
    case, settings = CASES["directed"], (0.1, 0.9, 0.3, 1.0, 3, flux)
    assert_matches(
        lambda x, w: ops.dmp(x, case.graph(backend, w), *settings),
        lambda x, w: dense.dmp(case, w, x, *settings),
        [randn(case.num_nodes, 5), case.weights()],
        backend,
        dtype,
    )


@on_graphs("undirected", "directed")
def test_without_gamma_it_is_pyg_appnp(backend, case):
    x, edge_index = randn(case.num_nodes, 6), case.edge_index.unique(dim=1)
    ours = DMP(alpha=0.15, beta=0.85, gamma=0, steps=10)(x.to(backend), edge_index.to(backend))
    torch.testing.assert_close(ours.cpu(), APPNP(10, 0.15)(x, edge_index), rtol=0, atol=1e-13)


def test_many_steps_reach_the_steady_state(backend):
    case, alpha, beta, gamma = CASES["undirected"], 0.3, 0.6, 0.4
    x = randn(case.num_nodes, 2)
    a = dense.adjacency(case, case.ones(x), "sym", True)
    matrix = (alpha + beta) * torch.eye(len(a), dtype=a.dtype) - beta * (a + gamma * (a @ a - a))
    ours = ops.dmp(x.to(backend), case.graph(backend), alpha, beta, gamma, steps=120)
    torch.testing.assert_close(ours.cpu(), alpha * matrix.inverse() @ x, rtol=0, atol=1e-13)


@pytest.mark.parametrize("learned", [False, True])
def test_equal_features_have_no_flux_and_finite_gradients(backend, learned):
    case = graphs.ring(4)
    weight = torch.ones(case.num_edges, device=backend, requires_grad=learned)
    x = torch.full((4, 3), 0.7, device=backend, requires_grad=True)
    out = ops.dmp(x, case.graph(backend, weight), 0.1, 0.9, 0.3, steps=1, flux="g3")
    torch.testing.assert_close(out, x)
    ops.dmp(x, case.graph(backend, weight), 0.1, 0.9, 0.3, steps=20, flux="g3").sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x))


def test_unstable_settings_run_with_one_warning():
    case, settings = CASES["undirected"], {"alpha": 1.0, "beta": 1.0, "gamma": 0.31, "steps": 6}
    with pytest.warns(RuntimeWarning, match="alpha=1, beta=1.*stability bound") as caught:
        for dtype in (torch.float32, torch.float64):
            check(case, "cpu", dtype, **settings)
    assert len(caught) == 1


def test_stable_settings_do_not_warn():
    with warnings.catch_warnings(action="error"):
        ops.dmp(torch.randn(5, 2), graphs.ring(5).graph(), alpha=0, beta=1, gamma=0.5)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("flux", ["paper", "g3"])
@pytest.mark.parametrize(("dt", "steps"), [(0.002, 10), (0.02, 100)])
def test_short_steps_do_not_stall_in_bfloat16(backend, learned, flux, dt, steps):
    case = CASES["directed"]
    graph = case.graph(backend, case.weights().to(backend).requires_grad_(learned))
    x = torch.randn(case.num_nodes, 4, device=backend).bfloat16()
    found, expected = (ops.dmp(t, graph, 0.1, 0.9, 0.3, dt, steps, flux) for t in (x, x.float()))
    assert (found - expected).norm() <= torch.finfo(x.dtype).eps / 2 * expected.norm()


def test_complex_eigenvalues_warn_on_a_directed_graph_only():
    nodes, x, settings = torch.arange(20), torch.randn(20, 4), (0.1, 1.79, 1.0)
    ring = torch.stack([nodes, nodes.roll(1)])
    with warnings.catch_warnings(action="error"):
        assert (
            ops.dmp(x, Graph(torch.cat([ring, ring.flip(0)], 1)), *settings, steps=100).norm() < 100
        )
    with pytest.warns(RuntimeWarning, match="stability bound"):
        assert ops.dmp(x, Graph(ring), *settings, steps=100).norm() > 1e6
