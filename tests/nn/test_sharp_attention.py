"""When queries point away from the mean key, attention's denominators nearly vanish."""

import warnings

import pytest
import torch

from fastdiff import ops
from fastdiff.nn import ADiTConv
from fastdiff.ops.adit import Form, Inputs, adit, watch_paths
from tests import dense, graphs
from tests.accuracy import assert_matches, randn

pytestmark = pytest.mark.usefixtures("no_dense_solver")

CASE = graphs.batched(graphs.undirected(200, 400), graphs.directed(150, 300))
# The denominators are about n times the square of each.
SPREADS = [0.06, 0.003]


def opposed(spread):
    q, k = (spread / 8**0.5 * randn(CASE.num_nodes, 1, 8) for _ in range(2))
    return [q + 8**-0.5, k - 8**-0.5, randn(CASE.num_nodes, 3) + 2]


@pytest.mark.filterwarnings("ignore:ADiT-Inverse runs in float64")
@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(("beta", "theta"), [(0.3, 1), (0.5, 0.52), (-1.9, 1)])
def test_the_op_needs_no_dense_solver(backend, beta, theta, spread):
    assert_matches(
        lambda *qkx: ops.advective_solve(*qkx, CASE.graph(backend), beta, theta),
        lambda *qkx: dense.solve(CASE, CASE.ones(qkx[0]), *qkx, beta, theta),
        opposed(spread),
        backend,
        torch.float32,
    )


def sharp_layer(spread, **options):
    """With its input. Only the second head is sharp."""
    conv = ADiTConv(8, 2, "inverse", beta=0.3, **options)
    with torch.no_grad():
        for linear, sign in ((conv.lin_query, 1), (conv.lin_key, -1)):
            linear.weight[8:] = spread * torch.eye(8)
            linear.bias[8:] = sign - 2 * spread
    return conv, torch.randn(CASE.num_nodes, 8) + 2


@pytest.mark.parametrize("spread", [0.2, 0.06, 0.02])
def test_the_layer_takes_woodbury_in_float64_and_says_so(backend, spread):
    conv, x = sharp_layer(spread)
    weights = {name: weight.double() for name, weight in conv.named_parameters()}
    exact = dense.adit_conv(CASE, CASE.ones(x).double(), x.double(), conv, weights)
    with pytest.warns(RuntimeWarning, match="float64.*too sharp"), watch_paths() as paths:
        out = conv.to(backend)(x.to(backend), CASE.graph(backend))
    torch.testing.assert_close(out.cpu(), exact.float())
    assert not any("rescue" in path for path in paths)


# At the last spread, float64 has no digits left to spare.
@pytest.mark.parametrize(("spread", "like_float32"), [(0.06, False), (0.005, False), (0.003, True)])
def test_two_hops_are_solved_in_float64_too(backend, spread, like_float32):
    def formula(q, k, x):
        a = dense.adjacency(CASE, CASE.ones(q), "row")
        step = dense.attention(CASE, q, k) + 0.3 * (0.6 * a + 0.4 * a @ a)
        return dense.solve_heads(2 * torch.eye(len(x)).to(x) - step, x).transpose(0, 1)

    def op(q, k, x):
        form, inputs = Form("standard", "inverse", 1, gamma=0.4), Inputs(x, q[:, 0], k[:, 0])
        with pytest.warns(RuntimeWarning, match="float64.*too sharp"):
            return adit("two_hops", form, inputs, CASE.graph(backend), 0.3, 1.0, "row")[:, None]

    assert_matches(op, formula, opposed(spread), backend, torch.float32, like_float32)


def test_milder_attention_stays_in_float32(backend):
    q, k, x = (t.to(backend, torch.float32) for t in opposed(0.4))
    with warnings.catch_warnings(action="error"):
        ops.advective_solve(q, k, x, CASE.graph(backend), 0.3, 1)


def test_a_graph_that_is_solved_densely_stays_in_float32(backend, monkeypatch):
    monkeypatch.setattr("fastdiff.ops.reference.advective_solve._DENSE_BY_CHOICE", 5)
    q, k, x = (t[:5].to(backend, torch.float32) for t in opposed(SPREADS[0]))
    with warnings.catch_warnings(action="error"):
        ops.advective_solve(q, k, x, graphs.ring(5).graph(backend), 0.3, 1)


@pytest.mark.parametrize("spread", [0.4, 0.2, *SPREADS])
def test_a_singular_system_is_still_refused(backend, spread):
    q, k, x = (t[:200].to(backend, torch.float32) for t in opposed(spread))
    with (
        pytest.raises(torch.linalg.LinAlgError, match="singular"),
        warnings.catch_warnings(action="ignore"),
    ):
        ops.advective_solve(q, k, x, graphs.ring(200).graph(backend), 0.5, 0.5)
