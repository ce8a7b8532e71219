"""ADiT whose advection is (1 - gamma) A + gamma A^2."""

import pytest
import torch

from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import randn
from tests.graphs import CASES, on_graphs


def check(case, device="cpu", **settings):
    conv = ADiTConv(6, heads=2, order=2, beta=0.6, gamma=0.4, edge_dim=3, **settings).double()
    inputs = [randn(case.num_nodes, 6), case.weights(), randn(case.num_edges, 3)]
    x, weight, edge_attr = (t.requires_grad_() for t in inputs)
    upstream = torch.randn_like(x)

    def with_gradients(out):
        leaves = [*inputs, *conv.parameters()]
        gradients = torch.autograd.grad(out, leaves, upstream.to(out), materialize_grads=True)
        return [t.cpu() for t in (out, *gradients)]

    expected = with_gradients(dense.adit_variant(case, weight, x, conv, edge_attr))
    graph = case.graph(device, weight.to(device))
    out = conv.to(device)(x.to(device), graph, edge_attr=edge_attr.to(device))
    torch.testing.assert_close(with_gradients(out), expected, rtol=1e-10, atol=1e-11)


@on_graphs("undirected", "outgoing", "unsorted-small-batch")
@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize(
    "settings", [{}, {"norm": "sym"}, {"form": "molecule"}, {"diffusion": False}], ids=str
)
def test_it_equals_its_formula(case, solver, settings):
    check(case, solver=solver, **settings)


def test_the_inverse_on_every_back_end(backend):
    check(CASES["small-batch"], backend, solver="inverse", theta=8.0)


def test_the_inverse_of_an_unnormalized_adjacency():
    check(graphs.ring(20), solver="inverse", norm=None, theta=6.0)


@pytest.mark.parametrize(
    ("beta", "theta", "message"), [(0.5, 0.5, "numerically singular"), (2.0, 0.5, "well under")]
)
def test_an_inverse_that_cannot_be_solved_is_refused(beta, theta, message):
    conv = ADiTConv(6, solver="inverse", beta=beta, theta=theta, gamma=0.3)
    with pytest.raises(torch.linalg.LinAlgError, match=message):
        conv(torch.randn(40, 6), graphs.ring(40).graph())
