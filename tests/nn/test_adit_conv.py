import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import prune

from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import randn
from tests.graphs import CASES, on_graphs
from tests.nn.compare import check


@on_graphs()
@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_value_and_gradients(backend, dtype, case, solver):
    check(ADiTConv(16, heads=2, solver=solver, beta=0.7), case, backend, dtype)


@on_graphs("directed", "large-batch", "small-batch")
@pytest.mark.parametrize(
    ("channels", "heads", "order"), [(3, 2, 2), (16, 1, 0), (17, 3, 2), (24, 2, 4), (40, 1, 3)]
)
def test_series_of_any_shape(backend, dtype, case, channels, heads, order):
    check(ADiTConv(channels, heads, order=order, norm="sym"), case, backend, dtype)


@on_graphs("hub", "large-batch", "small-batch")
@pytest.mark.parametrize(("channels", "heads", "norm"), [(17, 3, "sym"), (32, 1, "row")])
def test_inverse_of_any_shape(backend, dtype, case, channels, heads, norm):
    check(ADiTConv(channels, heads, "inverse", norm=norm), case, backend, dtype)


@on_graphs("directed")
def test_inverse_where_the_sparse_part_alone_is_singular(backend, dtype, case):
    check(ADiTConv(16, 2, "inverse", beta=-1.5, theta=0.5), case, backend, dtype)


@pytest.mark.parametrize("nodes", [10, 500])
def test_a_singular_inverse_names_its_settings(backend, nodes):
    conv = ADiTConv(16, solver="inverse", beta=0.5, theta=0.5).to(backend)
    with pytest.raises(torch.linalg.LinAlgError, match=r"theta=0\.5 and beta=0\.5"):
        conv(torch.randn(nodes, 16, device=backend), graphs.ring(nodes).graph(backend))


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scale_of_x_does_not_make_the_inverse_look_singular(backend, scale):
    conv, case = ADiTConv(16, solver="inverse"), graphs.undirected(500, 900)
    x, weight = scale * randn(500, 16), case.weights()
    expected = dense.adit_conv(case, weight, x, conv, dict(conv.double().named_parameters()), None)
    graph = case.graph(backend, weight.to(backend))
    found = conv.to(backend, torch.float32)(x.to(backend, torch.float32), graph)
    assert (found.cpu() - expected).norm() < 1e-6 * expected.norm()


def test_the_inverse_has_the_same_bits_in_the_node_order():
    case, conv = graphs.undirected(4000, 9000), ADiTConv(80, 2, "inverse")
    x, results = torch.randn(4000, 80, requires_grad=True), []
    for graph in (case.graph(), case.graph().prepare("row")):
        out = conv(x, graph)
        results.append([out, *torch.autograd.grad(out.square().sum(), [x, *conv.parameters()])])
    assert all(map(torch.equal, *results))


@on_graphs("directed", "unsorted-small-batch")
@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_edge_features_and_learned_weights(backend, dtype, case, solver, edge_dim):
    conv = ADiTConv(16, 2, solver, order=2, edge_dim=edge_dim)
    check(conv, case, backend, dtype, learned=True)


def after_a_relu(nodes=500):
    return (randn(nodes, 32) + 1).relu() * (torch.rand(nodes, 1) < 0.9)


def test_features_after_a_relu_with_rows_of_zeros(backend, dtype):
    x = after_a_relu()
    check(ADiTConv(32, heads=2), graphs.undirected(500, 900), backend, dtype, x)


@pytest.mark.parametrize("nodes", [500, 1100])  # the reference solves one densely, one by GMRES
@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_a_large_mean_costs_no_digits(backend, nodes, solver):
    x, conv = after_a_relu(nodes), ADiTConv(32, 2, solver, order=2)
    check(conv, graphs.undirected(nodes, 2 * nodes), backend, torch.float32, x)


@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_without_nodes_every_weight_gets_a_gradient_of_zero(backend, solver):
    conv = ADiTConv(4, 2, solver).to(backend)
    out = conv(torch.ones(0, 4, device=backend), graphs.edgeless(0).graph(backend))
    assert not any(g.any() for g in torch.autograd.grad(out.sum(), list(conv.parameters())))


def test_zero_queries_attend_uniformly(backend):
    conv, case = ADiTConv(16, beta=0).to(backend), CASES["directed"]
    for parameter in conv.lin_query.parameters():
        torch.nn.init.zeros_(parameter)
    x = torch.randn(case.num_nodes, 16, device=backend, requires_grad=True)
    out = conv(x, case.graph(backend))
    torch.testing.assert_close(out, conv.lin_out(torch.cat([x, x.mean(0).expand_as(x)], 1)))
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), [x, *conv.parameters()]))


@on_graphs("large-batch", "small-batch")
@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_nan_stays_in_its_graph(backend, case, solver):
    conv = ADiTConv(16, solver=solver, order=2).to(backend)
    x = torch.randn(case.num_nodes, 16).index_fill(0, torch.tensor(0), torch.nan)
    x = x.to(backend).requires_grad_()
    out = conv(x, case.graph(backend))
    for rows in (out, *torch.autograd.grad(out.square().sum(), x)):
        assert torch.equal(rows.isnan().any(1).cpu(), case.batch == 0)


@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_second_derivatives_of_the_fused_op(solver):
    conv, graph = ADiTConv(16, solver=solver, order=2).double(), CASES["directed"].graph()
    x = randn(61, 16).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: conv(x, graph), [x], fast_mode=True)


def test_series_keeps_no_queries_keys_or_concatenation():
    conv, x, saved = ADiTConv(64, heads=2), torch.randn(8000, 64, requires_grad=True), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        conv(x, graphs.ring(8000).graph())
    assert x.nbytes < sum(saved.values()) < 1.5 * x.nbytes


def test_takes_pyg_arguments():
    conv, case = ADiTConv(8, heads=2), CASES["unsorted-small-batch"]
    x, weight = torch.randn(case.num_nodes, 8), case.weights().float()
    expected = conv(x, case.graph(weight=weight))
    assert torch.equal(conv(x, case.edge_index, edge_weight=weight, batch=case.batch), expected)


@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize("name", ["lin_query", "lin_key", "lin_out"])
def test_hooks_on_the_linear_maps_run(solver, name):
    conv, graph = ADiTConv(16, 2, solver), CASES["directed"].graph()
    layer = prune.l1_unstructured(conv.get_submodule(name), "weight", 0.5)
    for _ in range(2):
        conv(torch.randn(61, 16), graph).square().sum().backward()
    assert torch.equal(layer.weight_orig.grad != 0, layer.weight_mask != 0)


def test_a_patched_forward_and_a_global_hook_run():
    conv, x, graph, seen = ADiTConv(16), torch.randn(61, 16), CASES["directed"].graph(), []
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        conv(x, graph)
    assert conv.lin_key in seen
    conv.lin_out.forward = lambda z: z.new_zeros(61, 16)
    assert not conv(x, graph).any()


@pytest.mark.parametrize("name", ["lin_query", "lin_edge"])
def test_a_linear_map_may_be_pruned_and_converted_or_wrapped(name):
    conv, case = ADiTConv(16, edge_dim=2), CASES["directed"]
    layer = prune.l1_unstructured(conv.get_submodule(name), "weight", 0.5)
    x, edge_attr = randn(61, 16), randn(case.edge_index.shape[1], 2)
    expected = conv(x.float(), case.graph(), edge_attr=edge_attr.float())
    torch.testing.assert_close(
        conv.double()(x, case.graph(), edge_attr=edge_attr).float(), expected
    )
    setattr(conv, name, torch.nn.Sequential(layer))
    torch.testing.assert_close(conv(x, case.graph(), edge_attr=edge_attr).float(), expected)


@pytest.mark.parametrize("name", ["theta", "gamma"])
def test_a_learned_coefficient_is_refused(name):
    conv = ADiTConv(16)
    setattr(conv, name, torch.nn.Parameter(torch.tensor(0.5)))
    with pytest.raises(TypeError, match="not learned"):
        conv(torch.randn(61, 16), CASES["directed"].graph())


def test_order_0_has_a_differentiable_gradient():
    conv, x = ADiTConv(16, order=0), torch.randn(61, 16)
    out, weights = conv(x, CASES["directed"].graph()), list(conv.parameters())
    found = torch.autograd.grad(out.sum(), weights, create_graph=True, allow_unused=True)
    torch.testing.assert_close(found[-2], x.sum(0).expand(16, 16))


@pytest.mark.parametrize("channels", [8, 16])
def test_a_linear_map_of_another_type_is_refused(channels):
    conv = ADiTConv(channels)
    conv.lin_out.half()
    with pytest.raises(TypeError, match=r"weight is torch\.float16 but x is torch\.float32"):
        conv(torch.randn(61, channels), CASES["directed"].graph())


@on_graphs("directed", "small-batch")
@pytest.mark.parametrize("solver", ["series", "inverse"])
@pytest.mark.parametrize("learned", [False, True])
def test_every_form_runs_under_autocast(backend, case, solver, learned):
    conv, x = ADiTConv(16, 2, solver).to(backend), torch.randn(case.num_nodes, 16, device=backend)
    graph = case.graph(backend, case.weights().float().to(backend).requires_grad_(learned))
    expected = conv(x, graph)
    with torch.autocast(backend.type, torch.bfloat16):
        found = conv(x, graph)
    assert found.dtype == x.dtype
    assert (found - expected).norm() < 2 * torch.finfo(torch.bfloat16).eps * expected.norm()


def test_a_second_width_is_not_taken_for_heads():
    with pytest.raises(ValueError, match="the second argument is the number of heads, got 128"):
        ADiTConv(64, 128)
    assert (ADiTConv(4, 2).heads, ADiTConv(4, heads=128).heads) == (2, 128)
