"""ADiT's molecule and HAM forms, and its ablation, against their equations on dense matrices."""

import pytest
import torch
from torch.nn.functional import layer_norm

from fastdiff.models import ADiT
from fastdiff.nn import ADiTConv
from tests import dense
from tests.accuracy import randn
from tests.graphs import CASES, on_graphs, ring


def formula(conv, case, weight, x, edge_attr):
    heads, beta = conv.heads, conv.beta
    q, k = (
        (x @ lin.weight.T + lin.bias).view(len(x), heads, -1)
        for lin in (conv.lin_query, conv.lin_key)
    )
    c = dense.attention(case, q, k) * conv.diffusion
    a = dense.adjacency(case, weight, conv.norm)
    m = 0
    if edge_attr is not None:
        m = dense.edge_messages(case, weight, conv.norm, edge_attr @ conv.lin_edge.weight.T)
    shift, steps = (1 + conv.theta) * torch.eye(len(x), dtype=x.dtype), [x.expand(heads, -1, -1)]

    def iterate(step):
        for _ in range(conv.order):
            steps.append(step(steps[-1]))
        return steps

    match conv.form, conv.solver:
        case "standard", "series":
            z = torch.cat(iterate(lambda z: (c + beta * a) @ (z + m)), 2)
        case "standard", "inverse":
            z = torch.linalg.inv(shift - c - beta * a) @ (x + m)
        case "molecule", "series":
            z = sum(iterate(lambda z: (1 - beta) * c @ z + beta * (a @ z + m)))
        case "molecule", "inverse":
            z = torch.linalg.inv(shift - (1 - beta) * c - beta * a) @ x + m
        case "ham", "series":
            z = [*(c @ x if conv.diffusion else []), *(y[0] for y in iterate(lambda y: a @ y + m))]
    out = torch.cat(list(z), 1) @ conv.lin_out.weight.T + conv.lin_out.bias
    return out if conv.form == "ham" else out / heads


def check(conv, case):
    x = randn(case.num_nodes, conv.channels).requires_grad_()
    edge_attr = randn(case.num_edges, 3) if conv.lin_edge else None
    weight = case.weights().double()
    ours = conv.double()(x, case.graph(weight=weight), edge_attr=edge_attr)
    expected, upstream = formula(conv, case, weight, x, edge_attr), torch.randn_like(x)
    inputs = [x, *conv.parameters()]
    found, truth = (
        [out, *torch.autograd.grad(out, inputs, upstream, materialize_grads=True)]
        for out in (ours, expected)
    )
    torch.testing.assert_close(found, truth, rtol=1e-10, atol=1e-10)


@on_graphs("directed", "edgeless", "unsorted-small-batch")
@pytest.mark.parametrize("edge_dim", [None, 3])
@pytest.mark.parametrize(
    ("form", "solver", "diffusion"),
    [
        *((form, "series", on) for form in ("molecule", "ham") for on in (True, False)),
        *(("molecule", "inverse", on) for on in (True, False)),
        *(("standard", solver, False) for solver in ("series", "inverse")),
    ],
)
def test_value_and_gradients(case, edge_dim, form, solver, diffusion):
    norm = "sym" if solver == "series" else "row"
    options = {"edge_dim": edge_dim, "form": form, "diffusion": diffusion}
    check(ADiTConv(5, 2, solver, 3, 0.7, 0.5, norm, **options), case)


@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize(("beta", "order"), [(0, 2), (1, 2), (0.5, 0)])
def test_the_ends_of_the_convex_mixture(solver, beta, order):
    conv = ADiTConv(5, 2, solver, order, beta, 0.5, edge_dim=3, form="molecule")
    check(conv, CASES["small-batch"])


def test_the_ham_model_normalizes_each_node_after_the_residual():
    case, x = CASES["small-batch"], randn(CASES["small-batch"].num_nodes, 4)
    model = ADiT(4, 6, 2, num_layers=2, heads=2, form="ham", residual=True).double()
    z = x @ model.encoder.weight.T
    for conv in model.convs:
        z = layer_norm(z + formula(conv, case, case.ones(x), z, None), [6]).relu()
    expected = z @ model.decoder.weight.T + model.decoder.bias
    torch.testing.assert_close(model(x, case.graph()), expected)


def test_settings_that_a_form_lacks_are_refused():
    with pytest.raises(ValueError, match="form must be one of 'standard', 'molecule', 'ham'"):
        ADiTConv(4, form="protein")
    with pytest.raises(ValueError, match="has no inverse"):
        ADiTConv(4, solver="inverse", form="ham")
    with pytest.raises(ValueError, match="batch_norm must be false"):
        ADiT(4, 4, 4, form="ham", batch_norm=True)
    conv = ADiTConv(4, solver="inverse", beta=2, theta=0.5, diffusion=False)
    with pytest.raises(torch.linalg.LinAlgError, match=r"well under 1 \+ theta"):
        conv(torch.ones(3, 4), torch.tensor([[0, 1, 2], [1, 2, 0]]))


def test_a_singular_molecule_system_names_the_layers_own_settings():
    conv = ADiTConv(6, solver="inverse", beta=0.75, theta=0, form="molecule")
    with pytest.raises(torch.linalg.LinAlgError, match=r"theta=0 and beta=0\.75.*raise theta"):
        conv(torch.randn(9, 6), ring(9).graph())
