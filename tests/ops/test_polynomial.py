import math

import pytest
import torch

from fastdiff import ops
from tests import dense
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES, on_graphs

HEAT = [math.exp(-3) * 3**k / math.factorial(k) for k in range(25)]


@on_graphs("undirected", "directed", "edgeless")
@pytest.mark.parametrize(
    "coefficients",
    [[2.0], [0, 1], [1, -0.5, 0.25], [0, 0, 0, 1], HEAT],
    ids=["constant", "linear", "quadratic", "power", "heat"],
)
def test_fixed_coefficients(backend, dtype, case, coefficients):
    assert_matches(
        lambda x: ops.polynomial(x, case.graph(backend), coefficients),
        lambda x: dense.polynomial(
            dense.adjacency(case, case.ones(x), "sym", True), x, coefficients
        ),
        [randn(case.num_nodes, 9)],
        backend,
        dtype,
    )


@on_graphs("undirected", "outgoing")
@pytest.mark.parametrize("norm", ["sym", "row", None])
def test_gradient_to_coefficients(backend, dtype, case, norm):
    assert_matches(
        lambda x, c: ops.polynomial(x, case.graph(backend), c, norm, self_loops=False),
        lambda x, c: dense.polynomial(dense.adjacency(case, case.ones(x), norm), x, c),
        [randn(case.num_nodes, 5), randn(5)],
        backend,
        dtype,
    )


def test_gradient_to_coefficients_and_weights(backend, dtype):
    case = CASES["directed"]
    assert_matches(
        lambda x, c, w: ops.polynomial(x, case.graph(backend, w), c),
        lambda x, c, w: dense.polynomial(dense.adjacency(case, w, "sym", True), x, c),
        [randn(case.num_nodes, 5), randn(4), case.weights()],
        backend,
        dtype,
    )


def test_coefficients_may_be_a_constant_tensor(backend):
    graph, x = CASES["directed"].graph(backend), torch.randn(61, 3, device=backend)
    expected = ops.polynomial(x, graph, [0.5, 2.0])
    assert torch.equal(ops.polynomial(x, graph, torch.tensor([0.5, 2.0])), expected)
