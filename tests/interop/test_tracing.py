"""torch.compile, torch.export and the registered ops."""

import copy
import io
from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.utils import is_cudagraph_unsafe_fx_node
from torch.export import Dim
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks

from fastdiff import Graph, ops
from fastdiff.graph import _pattern
from fastdiff.models import ADiT, HiDNet
from fastdiff.transforms import PrepareGraph
from tests import graphs
from tests.accuracy import randn
from tests.graphs import CASES
from tests.interop.layers import on_layers
from tests.ops.calls import CALLS, on_ops

SERIES = partial(ADiT, heads=2, order=2, residual=True, batch_norm=True)
HIDNET = partial(HiDNet, steps=2, dropout=0.0)
MODELS = {  # and whether each is given a Graph, or an edge index
    "series": (SERIES, True),
    "inverse": (partial(ADiT, solver="inverse"), False),
    "two-hop-molecule": (partial(ADiT, solver="inverse", form="molecule", gamma=0.3), False),
    "hidnet": (partial(HIDNET, flux="g3"), False),
    "learned-hidnet": (partial(HIDNET, learn_coefficients=True), True),
    "residual-blocks": (partial(ADiT, blocks=1, num_layers=0, directions="both"), True),
    "maximum-blocks": (partial(HIDNET, blocks=2, block_kind="maximum", block_norm="sym"), False),
}
on_models = pytest.mark.parametrize(("make", "prepared"), MODELS.values(), ids=MODELS)
SIZES = [graphs.directed(61, 200), graphs.undirected(90, 130), graphs.ring(7)]


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def with_gradients(out, leaves):
    return out, torch.autograd.grad(out.square().sum(), list(leaves), materialize_grads=True)


def assert_same(model, traced, *args, **named):
    leaves = [*model.parameters(), args[0].requires_grad_()]
    found, expected = (with_gradients(m(*args, **named), leaves) for m in (traced, model))
    torch.testing.assert_close(found, expected)


@on_models
@pytest.mark.slow(keep=1)
def test_one_compilation_serves_every_size(make, prepared):
    model = make(5, 16, 3).double()
    traced = compiled(model, dynamic=True)
    for number, case in enumerate(SIZES):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            graph = case.graph() if prepared else case.edge_index
            assert_same(model, traced, randn(case.num_nodes, 5), graph)


def test_dropout_compiles_for_every_size():
    model = HiDNet(5, 16, 3, steps=2, input_dropout=0.5, node_dropout=0.5)
    traced, inputs = compiled(model, dynamic=True), (torch.randn(61, 5), SIZES[0].graph())
    assert not torch.equal(traced(*inputs), traced(*inputs))


@pytest.mark.parametrize("make", [partial(ADiT, edge_dim=2), HIDNET], ids=["adit", "hidnet"])
@pytest.mark.slow(keep=1)
def test_a_model_compiles_on_pygs_containers(make):
    model = make(5, 16, 3).double()
    traced = compiled(model)
    items = [Data(randn(c.num_nodes, 5), c.edge_index, randn(c.num_edges, 2)) for c in SIZES]
    for data in (items[0], PrepareGraph()(items[1]), Batch.from_data_list(items[::2])):
        torch.testing.assert_close(traced(data), model(data))


@on_layers(without=["adit", "hidnet", "learned-hidnet"])  # as above
def test_a_layer_compiles(make):
    layer, case = make().double(), CASES["directed"]
    whole = getattr(layer, "diffusivity", None) is None  # a user's function runs eagerly
    assert_same(layer, compiled(layer, fullgraph=whole), randn(61, 16), case.graph())


def test_inductor_on_batches_with_edge_features():
    model = ADiT(5, 16, 3, heads=2, edge_dim=2).double()
    traced = compiled(model, backend="inductor", dynamic=True)
    for case in (CASES["unsorted-small-batch"], CASES["large-batch"]):
        x, edge_attr = randn(case.num_nodes, 5), randn(case.num_edges, 2)
        arguments = x, case.edge_index, case.weights(), case.batch
        assert_same(model, traced, *arguments, edge_attr=edge_attr)


@on_ops()
def test_compiled_ops_reach_learned_edge_weights(call):
    case = CASES["unsorted-small-batch"]
    shapes = [(case.num_nodes, 2, 3), (case.num_nodes, 2, 3), (case.num_nodes, 4)]
    *rows, weight = leaves = [
        t.requires_grad_() for t in (*(randn(*s) for s in shapes), case.weights())
    ]
    graph = case.graph(weight=weight)
    found, expected = (with_gradients(f(*rows, graph), leaves) for f in (compiled(call), call))
    torch.testing.assert_close(found, expected)


@on_models
@pytest.mark.slow(keep=3)
def test_an_exported_model_runs_on_other_sizes(make, prepared):
    def arguments(case):
        return randn(case.num_nodes, 5), case.graph() if prepared else case.edge_index

    model, example = make(5, 16, 3).double().eval(), arguments(SIZES[0])
    sizes = torch.export.ShapesCollection()
    for tensor in pytree.tree_leaves(example):
        if tensor is not None:
            sizes[tensor] = [Dim.AUTO] * tensor.dim()
    program, file = torch.export.export(model, example, dynamic_shapes=sizes), io.BytesIO()
    program.example_inputs = None
    torch.export.save(program, file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    for inputs in map(arguments, SIZES):
        torch.testing.assert_close(loaded(*inputs), model(*inputs))


@on_ops()
def test_only_a_traced_call_goes_through_the_dispatcher(call):
    """It would cost an eager call more than a small graph's kernels."""
    seen = set()

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op.namespace)
            return op(*args, **kwargs or {})

    graph = CASES["directed"].graph()
    with Spy():
        call(randn(61, 2, 3), randn(61, 2, 3), randn(61, 4), graph)
    assert "aten" in seen and "fastdiff" not in seen


def test_every_registered_op_passes_opcheck():
    case = CASES["small-batch"]
    n, graph = case.num_nodes, case.graph(weight=case.weights().requires_grad_())
    q, k, x = randn(n, 2, 3), randn(n, 2, 3), randn(n, 4)
    maps = randn(4, 4), randn(4), randn(4, 4), randn(4), randn(4, 8), randn(4), randn(4, 2)
    layer = x, None, None, None, randn(case.num_edges, 2), *maps, None, randn(1)
    calls = {
        "spmm": (x,),
        "polynomial": (x, randn(3), "sym", True),
        "dmp": (x, 0.1, 0.9, 0.3, 1.0, 2),
        "linear_attention": (q, k, x),
        "advective_series": (q, k, x, 0.5, 2),
        "advective_solve": (q, k, x, 0.5, 1.0, "row", randn(case.num_edges, 4)),
        "adit_layer": (*layer, "standard", "series", 1, 1, 0.3, True, 0.0, 1.0, "row"),
        "sum_neighbours": (x, True),
        "gather_edges": (randn(case.num_edges, 4), "row"),
    }
    names = torch._C._dispatch_get_all_op_names()
    registered = {name[10:] for name in names if name.startswith("fastdiff::")}
    assert set(ops.__all__) <= set(calls) == {name.removesuffix("_backward") for name in registered}
    for name, values in calls.items():
        values = [v.requires_grad_() if torch.is_tensor(v) else v for v in values]
        op = getattr(torch.ops.fastdiff, name)
        torch.library.opcheck(op, (*graph.tensors, "source_to_target", *values))


@pytest.mark.parametrize("clone", [lambda graph: graph, copy.deepcopy], ids=["same", "copy"])
def test_a_compiled_op_uses_what_the_graph_has_prepared(monkeypatch, clone):
    graph, x = clone(CASES["directed"].graph().prepare()), randn(61, 3).requires_grad_()
    monkeypatch.setattr(_pattern, "sort_entries", None)
    compiled(CALLS["spmm"])(None, None, x, graph).sum().backward()


def test_bad_edges_are_refused_inside_and_after_compiled_code():
    edge_index, x = torch.tensor([[0], [9]]), randn(3, 2)
    with pytest.raises(ValueError, match="holds the index 9"):
        compiled(lambda x, edges: ops.spmm(x, Graph(edges, 3)))(x, edge_index)
    escaped = compiled(lambda edges: Graph(edges, 3))(edge_index)
    with pytest.raises(ValueError, match="holds the index 9"):
        ops.spmm(x, escaped)


@pytest.mark.parametrize("make", [SERIES, HIDNET])
@pytest.mark.slow(keep=1)
def test_a_compiled_model_takes_an_explainers_mask(make):
    model, x, edge_index = make(16, 16, 3).eval(), torch.randn(61, 16), SIZES[0].edge_index
    compiled = torch.compile(model, backend="aot_eager")
    plain, mask = compiled(x, edge_index), torch.rand(edge_index.shape[1], requires_grad=True)
    set_masks(model, mask, edge_index, apply_sigmoid=False)
    outputs = [call(x, edge_index) for call in (compiled, model)]
    assert not torch.allclose(outputs[0], plain, atol=1e-3)
    torch.testing.assert_close(*((out, *torch.autograd.grad(out.sum(), mask)) for out in outputs))


def test_inductor_keeps_the_ops_out_of_its_cuda_graphs():
    """Inside one they could not wait, and would get copies of the graph's tensors."""
    unsafe = []

    def note(module, inputs):
        ours = [node for node in module.graph.nodes if str(node.target).startswith("fastdiff.")]
        unsafe.extend(is_cudagraph_unsafe_fx_node(node) for node in ours)
        return make_boxed_func(module.forward)

    model, case = ADiT(5, 16, 3, solver="inverse"), SIZES[0]
    traced = compiled(model, backend=aot_autograd(fw_compiler=note))
    traced(torch.randn(case.num_nodes, 5), case.graph()).sum().backward()
    assert unsafe == [True, True]
