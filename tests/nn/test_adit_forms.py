"""Every form of ADiT's layer, against its equations on dense matrices."""

import random
from unittest import mock

import pytest
import torch
from torch.nn import Parameter
from torch.nn.functional import layer_norm
from torch.utils._python_dispatch import TorchDispatchMode

from fastdiff import _native
from fastdiff.models import ADiT
from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import randn
from tests.emulator.backend import GPU_BACKENDS, on_backends
from tests.graphs import CASES, on_graphs, ring
from tests.nn.compare import check

on_forms = pytest.mark.parametrize(
    ("form", "solver"),
    [
        *((form, solver) for form in ("standard", "molecule") for solver in ("series", "inverse")),
        ("ham", "series"),
    ],
)
on_kinds = on_graphs("directed", "unsorted-small-batch", "large-batch")
on_kernels = on_backends(_native.cpu_backends()[0], *GPU_BACKENDS)


def layer(form, solver, channels=16, beta=0.6, **options):
    norm = "sym" if solver == "series" else "row"
    return ADiTConv(channels, 2, solver, 2, beta, 1.0, norm, form=form, **options)


@on_forms
@on_kinds
@pytest.mark.parametrize(
    "options",
    [{}, {"edge_dim": 3, "gamma": 0.4}, {"edge_dim": 3, "diffusion": False}, {"channels": 5}],
    ids=str,
)
def test_value_and_gradients(backend, dtype, case, form, solver, options):
    check(layer(form, solver, **options), case, backend, dtype)


@on_forms
@on_kinds
@pytest.mark.parametrize("beta", [0.0, 0.6, 1.0])
def test_a_learned_beta_and_learned_edge_weights(backend, case, form, solver, beta):
    conv = layer(form, solver, beta=Parameter(torch.tensor(beta)), edge_dim=3, gamma=0.4 * beta)
    conv.theta = 1.5
    inputs = [randn(case.num_nodes, 16), case.weights(), randn(case.num_edges, 3)]
    x, weight, edge_attr = (t.requires_grad_() for t in inputs)
    upstream, weights = torch.randn_like(x), dict(conv.double().named_parameters())
    weight = weight if beta == 0.6 else weight.detach()

    def with_gradients(out):
        leaves = [*inputs, *conv.parameters()]
        gradients = torch.autograd.grad(out, leaves, upstream.to(out), materialize_grads=True)
        return [t.cpu() for t in (out, *gradients)]

    expected = with_gradients(dense.adit_conv(case, weight, x, conv, weights, edge_attr))
    graph = case.graph(backend, weight.to(backend))
    out = conv.to(backend)(x.to(backend), graph, edge_attr=edge_attr.to(backend))
    torch.testing.assert_close(with_gradients(out), expected, rtol=1e-10, atol=1e-11)


def test_an_optimizer_finds_beta():
    conv, graph, x = ADiTConv(16), CASES["directed"].graph(), torch.randn(61, 16)
    target = conv.requires_grad_(False)(x, graph)
    conv.beta = Parameter(torch.tensor(0.1))
    optimizer = torch.optim.LBFGS([conv.beta])

    def loss():
        optimizer.zero_grad()
        (error := (conv(x, graph) - target).square().sum()).backward()
        return error.detach()

    optimizer.step(loss)
    assert float(conv.beta.detach()) == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize(("beta", "order"), [(0, 2), (1, 2), (0.5, 0)])
def test_the_ends_of_the_convex_mixture(backend, solver, beta, order):
    conv = ADiTConv(5, 2, solver, order, beta, 0.5, edge_dim=3, form="molecule")
    check(conv, CASES["small-batch"], backend, torch.float64)


def test_two_hops_of_an_unnormalized_adjacency(backend):
    conv = ADiTConv(6, 2, "inverse", theta=9.0, norm=None, gamma=0.4)
    check(conv, ring(40), backend, torch.float64)


@pytest.mark.parametrize("options", [{"gamma": 0.3}, {"diffusion": False}], ids=str)
def test_a_rescue_solver_takes_over_where_the_sweeps_diverge(backend, options):
    conv = ADiTConv(6, solver="inverse", beta=-2.0, theta=0.5, **options)
    check(conv, CASES["directed"], backend, torch.float64)


@on_kernels
@on_forms
@on_kinds
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_16_bits_stay_close_to_float32(backend, case, form, solver, half):
    conv, graph = layer(form, solver, edge_dim=3).to(backend, half), case.graph(backend)
    x, edge_attr = torch.randn(case.num_nodes, 16), torch.randn(case.num_edges, 3)
    found = []
    for dtype in (half, torch.float32):
        rows, edges = (t.to(backend, half).to(dtype).requires_grad_() for t in (x, edge_attr))
        out = conv.to(dtype)(rows, graph, edge_attr=edges)
        leaves = [rows, edges, conv.lin_out.weight, conv.lin_query.weight]
        found.append([out, *torch.autograd.grad(out.square().sum(), leaves)])
    for ours, single in zip(*found, strict=True):
        assert ours.dtype == half
        assert (ours - single).norm() <= 4 * torch.finfo(half).eps * single.norm()


class Arithmetic(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not (func.is_view or "empty" in func.__name__):
            self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


@on_kernels
@on_forms
@on_graphs("directed", "small-batch", "large-batch")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_each_pass_is_one_native_call(backend, case, form, solver, dtype):
    """Torch only ranks a mixed batch's graphs, and sums the Inverse's checks."""
    conv = layer(form, solver, edge_dim=3, gamma=0.3).to(
        backend, torch.promote_types(dtype, torch.float32)
    )
    x, upstream = torch.randn(2, case.num_nodes, 16).to(backend, dtype)
    edge_attr, graph = torch.randn(case.num_edges, 3).to(x), case.graph(backend)

    def step():
        with torch.autocast(backend.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            out = conv(x.requires_grad_(), graph, edge_attr=edge_attr)
        torch.autograd.grad(out, [x, *conv.parameters()], upstream)

    step()
    with (
        mock.patch.object(_native, "extension", mock.Mock(wraps=_native.extension)) as calls,
        Arithmetic() as by_torch,
    ):
        step()
    assert [call[0] for call in calls.method_calls] == ["run_steps"] * 2
    assert by_torch.names <= {"gt", "cumsum", "_to_copy", "sum", "segment_reduce"}


def test_tiny_graphs_beside_a_large_one_get_no_summaries():
    case = graphs.batched(*[graphs.edgeless(3)] * 500, ring(1500))
    x, saved = torch.randn(3000, 64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), id):
        ADiTConv(64)(x, case.graph())
    assert sum(saved) < 8 * x.nbytes  # one summary of each graph would be 11 times x


def test_the_ham_model_normalizes_each_node_after_the_residual():
    case, x = CASES["small-batch"], randn(CASES["small-batch"].num_nodes, 4)
    model = ADiT(4, 6, 2, num_layers=2, heads=2, form="ham", residual=True).double()
    z = x @ model.encoder.weight.T
    for conv in model.convs:
        own = dense.adit_conv(case, case.ones(x), z, conv, dict(conv.named_parameters()))
        z = layer_norm(z + own, [6]).relu()
    expected = z @ model.decoder.weight.T + model.decoder.bias
    torch.testing.assert_close(model(x, case.graph()), expected)


def test_settings_that_a_form_lacks_are_refused():
    with pytest.raises(ValueError, match="form must be one of 'standard', 'molecule', 'ham'"):
        ADiTConv(4, form="protein")
    with pytest.raises(ValueError, match="has no inverse"):
        ADiTConv(4, solver="inverse", form="ham")
    with pytest.raises(ValueError, match="batch_norm must be false"):
        ADiT(4, 4, 4, form="ham", batch_norm=True)
    with pytest.raises(ValueError, match="beta must be one number"):
        ADiTConv(4, beta=Parameter(torch.ones(2)))(torch.ones(3, 4), ring(3).graph())


def test_a_singular_system_of_two_hops_is_refused():
    conv = ADiTConv(6, solver="inverse", beta=0.5, theta=0.5, gamma=0.3)
    with pytest.raises(torch.linalg.LinAlgError, match="numerically singular"):
        conv(torch.randn(40, 6), ring(40).graph())


def test_a_singular_molecule_system_names_the_layers_own_settings():
    conv = ADiTConv(6, solver="inverse", beta=0.75, theta=0, form="molecule")
    with pytest.raises(torch.linalg.LinAlgError, match=r"theta=0 and beta=0\.75.*raise theta"):
        conv(torch.randn(9, 6), ring(9).graph())


@pytest.mark.parametrize("seed", range(16))
def test_random_layers_with_some_weights_frozen(backend, seed):
    draw, case = random.Random(seed), graphs.arbitrary(seed)
    solver = draw.choice(["series", "inverse"])
    conv = ADiTConv(
        draw.choice([2, 7, 16, 19, 24]),
        draw.randint(1, 3),
        solver,
        draw.randint(0, 3),
        draw.choice([0.0, 0.4, Parameter(torch.tensor(0.7))]),
        1.5,
        draw.choice(["row", "sym"]),
        edge_dim=draw.choice([None, 1, 20]),
        form=draw.choice(["standard", "molecule", "ham"][: 2 + (solver == "series")]),
        diffusion=draw.random() < 0.8,
        gamma=draw.choice([0, 0.3, 1]),
    ).double()
    x, weight = randn(case.num_nodes, conv.channels), case.weights()
    edge_attr = randn(case.num_edges, conv.lin_edge.in_features) if conv.lin_edge else None
    tensors = [x, weight, *conv.parameters(), *([edge_attr] if conv.lin_edge else [])]
    leaves = [t for t in tensors if t.requires_grad_(draw.random() < 0.6).requires_grad]
    leaves.append(conv.lin_out.bias.requires_grad_())
    for linear in conv.children():
        if draw.random() < 0.2:
            linear.register_forward_hook(lambda *_: None)
    upstream = torch.randn_like(x)

    def with_gradients(out):
        gradients = torch.autograd.grad(out, leaves, upstream.to(out), materialize_grads=True)
        return [t.cpu() for t in (out, *gradients)]

    weights = dict(conv.named_parameters())
    expected = with_gradients(dense.adit_conv(case, weight, x, conv, weights, edge_attr))
    extra = {"edge_attr": edge_attr.to(backend)} if conv.lin_edge else {}
    out = conv.to(backend)(x.to(backend), case.graph(backend, weight.to(backend)), **extra)
    torch.testing.assert_close(with_gradients(out), expected, rtol=1e-8, atol=1e-9)
