"""ADiT whose advection is (1 - gamma) A + gamma A^2."""

import pytest
import torch

from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import randn
from tests.graphs import CASES, on_graphs


def formula(case, weight, x, conv, edge_attr):
    def affine(lin, rows):
        return torch.nn.functional.linear(rows, lin.weight, lin.bias)

    q, k = (affine(lin, x).view(len(x), conv.heads, -1) for lin in (conv.lin_query, conv.lin_key))
    a, molecule = dense.adjacency(case, weight, conv.norm), conv.form == "molecule"
    step = dense.attention(case, q, k) * conv.diffusion * (1 - conv.beta if molecule else 1)
    step = step + conv.beta * ((1 - conv.gamma) * a + conv.gamma * a @ a)
    m = dense.edge_messages(case, weight, conv.norm, affine(conv.lin_edge, edge_attr))
    terms = [x.expand(conv.heads, -1, -1)]
    if conv.solver == "inverse":
        matrix = (1 + conv.theta) * torch.eye(len(x)).double() - step
        inverse = torch.stack([head.inverse() for head in matrix])  # not batched: see `dense.solve`
        z = inverse @ x + m if molecule else inverse @ (x + m)
    else:
        for _ in range(conv.order):
            terms.append(step @ terms[-1] + conv.beta * m if molecule else step @ (terms[-1] + m))
        z = sum(terms) if molecule else torch.cat(terms, 2)
    return affine(conv.lin_out, torch.cat(list(z), 1)) / conv.heads


def check(case, device="cpu", **settings):
    conv = ADiTConv(6, heads=2, order=2, beta=0.6, gamma=0.4, edge_dim=3, **settings).double()
    inputs = [randn(case.num_nodes, 6), case.weights(), randn(case.num_edges, 3)]
    x, weight, edge_attr = (t.requires_grad_() for t in inputs)
    upstream = torch.randn_like(x)

    def with_gradients(out):
        leaves = [*inputs, *conv.parameters()]
        gradients = torch.autograd.grad(out, leaves, upstream.to(out), materialize_grads=True)
        return [t.cpu() for t in (out, *gradients)]

    expected = with_gradients(formula(case, weight, x, conv, edge_attr))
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
