import pytest
import torch

from fastdiff import ops
from fastdiff.models import HiDNet
from fastdiff.nn import DMP
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES, on_graphs


def proposition_7(case, weight, x, alpha, beta, gamma):
    a = dense.adjacency(case, weight, "sym", True)
    matrix = (alpha + beta) * torch.eye(len(a), dtype=a.dtype) - beta * (a + gamma * (a @ a - a))
    return alpha * torch.linalg.solve(matrix, x)


def check(case, device, dtype, *settings):
    assert_matches(
        lambda x: ops.dmp(x, case.graph(device), *settings, steps=None),
        lambda x: proposition_7(case, case.ones(x), x, *settings),
        [randn(case.num_nodes, 3)],
        device,
        dtype,
    )


@on_graphs("undirected", "directed", "outgoing", "hub", "edgeless", "one-node")
@pytest.mark.parametrize(
    "settings",
    [
        (0.1, 0.9, 0.3),
        (0.1, 0.9, -0.8),  # complex roots
        (1 / 16, 15 / 16, -2 / 3),  # a double root
        (0.1, 0.9, 0.0),
        (1.0, 1.0, 1.0),  # whose Euler steps diverge
        (0.5, 0.0, 0.3),
    ],
)
def test_it_solves_the_linear_system(dtype, case, settings):
    check(case, "cpu", dtype, *settings)


@on_graphs("undirected", "directed", "hub")
@pytest.mark.parametrize("alpha", [0.02, 0.003])
def test_a_small_alpha_loses_no_more_than_the_condition_number(dtype, case, alpha):
    x = randn(case.num_nodes, 3).to(dtype)
    exact = proposition_7(case, case.ones(x).double(), x.double(), alpha, 1.0, 0.0)
    error = (ops.dmp(x, case.graph(), alpha, 1.0, 0.0, steps=None) - exact).norm() / exact.norm()
    assert error < (alpha + 2) / alpha * torch.finfo(dtype).eps


@pytest.mark.parametrize("symmetric", [False, True])
def test_gradient_to_weights(backend, symmetric):
    case = CASES["undirected" if symmetric else "outgoing"]
    assert_matches(
        lambda x, w: ops.dmp(x, case.graph(backend, w), 0.6, 0.4, 0.3, steps=None),
        lambda x, w: proposition_7(case, w, x, 0.6, 0.4, 0.3),
        [randn(case.num_nodes, 3), torch.ones(case.num_edges) if symmetric else case.weights()],
        backend,
        torch.float32,
    )


def test_second_derivatives():
    case = graphs.directed(5, 9)
    inputs = randn(5, 2).requires_grad_(), case.weights().requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda x, w: DMP(0.5, 0.5, 0.4, steps=None)(x, case.edge_index, w), inputs
    )


def test_what_is_saved_does_not_grow_with_the_number_of_products():
    case, x = CASES["directed"], randn(61, 4).requires_grad_()

    def saved(alpha):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            graph = case.graph(weight=case.weights().requires_grad_())
            ops.dmp(x, graph, alpha, 1.0, 0.3, steps=None)
        return sum(sizes)

    assert 0 < saved(0.9) == saved(0.05)


def test_hidnet_with_many_steps_approaches_it():
    steady, stepped = (HiDNet(5, 8, 3, steps=steps).double().eval() for steps in (None, 400))
    stepped.load_state_dict(steady.state_dict())
    x, graph = randn(61, 5), CASES["directed"].graph()
    torch.testing.assert_close(steady(x, graph), stepped(x, graph), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 0.0}, "needs alpha > 0"),
        ({"flux": "g3"}, 'needs flux="paper"'),
        ({"alpha": 1e-12}, "not reached in 20,000 sparse products"),
        ({"gamma": 2.0}, r"gamma=2 .* gamma in \[-1, 1\]"),
        ({"beta": -0.1}, "keep beta >= 0"),
    ],
)
def test_settings_without_a_steady_state_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        DMP(steps=None, **settings)(randn(6, 2), graphs.ring(6).graph())
