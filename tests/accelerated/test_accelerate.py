"""An accelerated model among PyTorch's and PyG's other tools."""

import copy
import gc
import inspect
import io
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import to_torch_csr_tensor

from fastdiff import accelerate
from fastdiff.accelerated import _dispatch, _prepared
from fastdiff.accelerated.layers import ACCELERATED
from tests.accelerated.compare import (
    EDGES,
    NODES,
    TARGETS,
    assert_same,
    edges,
    rows,
    twins,
    weights,
)
from tests.emulator.backend import on_backends

pytestmark = pytest.mark.filterwarnings("error:accelerate")

on_models = pytest.mark.parametrize("make", [pyg.GCN, pyg.GraphSAGE, pyg.GIN, pyg.GAT])


def models(make=pyg.GCN):
    return twins(make(6, 8, 2, 3, act="tanh").double())


@pytest.fixture
def preparations(monkeypatch):
    """Weak references to all that gets prepared."""
    made, original = [], _prepared.Prepared

    def counted(edge_index):
        made.append(weakref.ref(result := original(edge_index)))
        return result

    monkeypatch.setattr(_prepared, "Prepared", counted)
    return made


@on_models
def test_the_model_is_the_same_object_with_the_same_repr_and_parameters(make):
    model = make(6, 8, 2, 3)
    before = repr(model), list(model.state_dict()), list(map(id, model.parameters()))
    assert accelerate(accelerate(model)) is model
    assert (repr(model), list(model.state_dict()), list(map(id, model.parameters()))) == before
    assert all(type(conv) in ACCELERATED.values() for conv in model.convs)


@pytest.mark.parametrize("original", ACCELERATED)
def test_the_signatures_are_pygs(original):
    def outline(layer):
        return [(p.name, p.default) for p in inspect.signature(layer.forward).parameters.values()]

    assert outline(ACCELERATED[original]) == outline(original)


def test_what_stays_pygs_is_listed_and_untouched():
    class Mine(pyg.GCNConv):
        pass

    layers = {name: pyg.GCNConv(4, 4) for name in ("served", "hooked", "watched", "patched")}
    layers |= {"mine": Mine(4, 4), "cheb": pyg.ChebConv(4, 4, 2), "max": pyg.SAGEConv(4, 4, "max")}
    layers["hooked"].register_forward_hook(lambda *_: None)
    layers["watched"].register_message_forward_hook(lambda *_: None)
    layers["patched"].message = lambda x_j, edge_weight: -x_j
    with pytest.warns(UserWarning) as caught:
        accelerate(torch.nn.ModuleDict(layers))
    assert str(caught.pop().message).splitlines() == [
        "accelerate: 6 of 7 layers stay PyG's:",
        "  hooked (GCNConv): it has a hook",
        "  watched (GCNConv): it has a hook",
        "  patched (GCNConv): one of its methods was replaced",
        "  mine (Mine): it is a subclass, which may compute something else",
        "  cheb (ChebConv): fastdiff has no kernel for this layer",
        "  max (SAGEConv): fastdiff has no kernel for aggr='max'",
    ]
    assert [name for name in layers if type(layers[name]) in ACCELERATED.values()] == ["served"]


def test_a_model_without_layers_and_a_thing_that_is_no_model():
    with pytest.warns(UserWarning, match="has no PyG layer"):
        accelerate(torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, got type"):
        accelerate(pyg.GCN)


def test_a_later_hook_or_mask_acts():
    layers, x, edge_index = twins(pyg.GCNConv(6, 4).double()), rows(NODES, 6), edges()
    hooks = [layer.register_message_forward_hook(lambda _, __, out: -out) for layer in layers]
    with pytest.warns(UserWarning, match="GCNConv stays PyG's: it has a hook"):
        assert_same(*layers, x, edge_index, served=False)
    mask = weights()
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        set_masks(layer, mask, edge_index)
    with pytest.warns(UserWarning, match="it is being explained"):
        assert_same(*layers, x, edge_index, served=False)
    for layer in layers:
        clear_masks(layer)
    assert_same(*layers, x, edge_index)


def test_pruned_and_hooked_maps_are_called():
    layers, seen = twins(pyg.SAGEConv(6, 2).double()), []
    for layer in layers:
        prune.l1_unstructured(layer.lin_r, "weight", 0.5)
        layer.lin_l.register_forward_hook(lambda _, inputs, out: seen.append((inputs, out)))
    assert_same(*layers, rows(NODES, 6), edges())
    torch.testing.assert_close(*seen)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (lambda: (rows(2, NODES, 6), edges()), r"x is not a dense \[N, F\]"),
        (lambda: (rows(NODES, 6), to_torch_csr_tensor(edges(), weights(), NODES)), "not a dense"),
    ],
)
def test_a_call_that_stays_pygs_says_why(arguments, reason):
    with pytest.warns(UserWarning, match=reason):
        assert_same(*twins(pyg.GCNConv(6, 4).double()), *arguments(), served=False)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda x, e: (x[:5], e),
        lambda x, e: (x, -e),
        lambda x, e: (x, e.double()),
        lambda x, e: (x, e.T),
        lambda x, e: (x[:, :5], e),
        lambda x, e: (x.float(), e),
        lambda x, e: (x, e, weights()[1:]),
        lambda x, e: (x, e, None, (NODES, TARGETS)),
        lambda x, e: ((None, x), e),
    ],
)
def test_bad_input_raises_pygs_error(arguments):
    warnings.simplefilter("ignore")
    kinds = []
    for layer in twins(pyg.GraphConv(6, 4).double()):
        with pytest.raises((RuntimeError, ValueError, IndexError, AttributeError, TypeError)) as e:
            layer(*arguments(rows(NODES, 6), edges()))
        kinds.append((e.type, str(e.value)))
    assert kinds[0] == kinds[1]


def test_gat_adds_no_loop_outside_an_edge_index_of_stated_size():
    edge_index = EdgeIndex(edges(TARGETS), sparse_size=(NODES, TARGETS))
    layers, x = twins(pyg.GATConv(6, 4).double()), (rows(NODES, 6), None)
    with pytest.warns(UserWarning, match="nodes that get a loop"):
        assert_same(*layers, x, edge_index, served=False)


def test_a_hook_that_drops_rows_never_reaches_a_kernel():
    layer = accelerate(pyg.GCNConv(6, 4).double())
    layer.lin.register_forward_hook(lambda _, __, out: out[:3])
    with pytest.raises(ValueError, match=rf"must have shape \[{NODES}, F\], got \[3, 4\]"):
        layer(rows(NODES, 6), edges())


def test_a_small_call_prepares_nothing(monkeypatch, preparations):
    monkeypatch.setitem(_dispatch.LEAST_WORK, "cpu", 100 * EDGES)
    assert_same(*models(), rows(NODES, 6), edges(), served=False)
    assert not preparations


def test_an_edge_index_is_prepared_once_and_freed_with_the_tensor(preparations):
    x, edge_index = rows(NODES, 6), edges()
    kept = [models(make)[1] for make in (pyg.GCN, pyg.GAT, pyg.GraphSAGE)]
    gc.collect()
    gc.disable()  # a GPU's memory must not wait for the collector
    try:
        for model in kept * 2:
            model(x, edge_index, edge_weight=weights()).sum().backward()
        assert len(preparations) == 1
        matrices = [weakref.ref(matrix) for _, matrix in preparations[0]()._matrices.values()]
        del edge_index
        assert [reference() for reference in preparations + matrices] == [None] * 3
    finally:
        gc.enable()


CHANGES = {
    "in place": lambda t: t.copy_(t.flip(-1).roll(1, 0)),
    "view": lambda t: t.view(-1)[-1:].fill_(3),
    "data": lambda t: t.data.view(-1)[-1:].fill_(3),
    "numpy": lambda t: t.numpy().reshape(-1)[-1:].fill(3),
    "set_": lambda t: t.set_(t.roll(5)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("changed", [1, 2], ids=["edge_index", "edge_weight"])
def test_a_change_in_place_is_seen(change, changed):
    (theirs, ours), arguments = models(), (rows(NODES, 6), edges(), weights())
    before = ours(*arguments)
    CHANGES[change](arguments[changed])
    assert not torch.allclose(ours(*arguments), before)
    assert_same(theirs, ours, *arguments, served=False)


@on_backends("cuda")
def test_on_a_gpu_a_change_is_seen_and_a_captured_call_follows_its_edges(backend):
    theirs, ours = (model.to(backend) for model in models(pyg.GraphSAGE))
    x, edge_index = rows(NODES, 6).detach().to(backend), edges().to(backend)
    with torch.no_grad():
        for seed in (0, 1):
            edge_index.data.copy_(edges(seed=seed))
            torch.testing.assert_close(ours(x, edge_index), theirs(x, edge_index))
        graph = torch.cuda.CUDAGraph()
        with pytest.warns(UserWarning, match="being captured"), torch.cuda.graph(graph):
            out = ours(x, edge_index)
        edge_index.copy_(edges(seed=2))
        graph.replay()
        torch.testing.assert_close(out, theirs(x, edge_index))


def test_one_edge_index_serves_several_sizes_and_types():
    (theirs, ours), edge_index = models(), edges()
    for nodes, dtype in ((NODES, torch.float64), (40, torch.float64), (NODES, torch.float32)):
        x = rows(nodes, 6).to(dtype)
        torch.testing.assert_close(*(model.to(dtype)(x, edge_index) for model in (ours, theirs)))


@on_models
def test_inference_mode_before_training_and_with_its_own_tensors(make):
    (theirs, ours), x, edge_index = models(make), rows(NODES, 6), edges()
    with torch.inference_mode():
        made_here = edges(seed=1)
        for chosen in (edge_index, made_here, made_here):
            torch.testing.assert_close(ours(x, chosen), theirs(x, chosen))
            made_here[0, -1] = 3
    assert_same(theirs, ours, x, edge_index, served=False)


@on_models
def test_activation_checkpointing(make):
    (theirs, ours), x = models(make), rows(NODES, 6)
    outputs = theirs(x, edges()), checkpoint(ours, x, edges(), use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in outputs))


def test_copies_are_accelerated_and_hold_no_graph():
    (theirs, ours), x, edge_index = twins(pyg.GATConv(6, 4).double()), rows(NODES, 6), edges()
    files = io.BytesIO(), io.BytesIO()
    for file in files:
        torch.save(ours, file)
        ours(x, edge_index)
    assert files[0].tell() == files[1].tell()
    files[1].seek(0)
    copies = copy.deepcopy(ours), torch.load(files[1], weights_only=False)
    torch.nn.init.zeros_(ours.lin.weight)
    for other in copies:
        assert_same(theirs, other, x, edge_index)


@pytest.mark.slow
def test_a_saved_model_runs_in_a_new_process(tmp_path):
    (theirs, ours), arguments = models(pyg.GAT), (rows(NODES, 6), edges())
    torch.save((ours, arguments, theirs(*arguments)), tmp_path / "saved.pt")
    program = (
        "import sys, torch; model, arguments, out = torch.load(sys.argv[1], weights_only=False);"
        "torch.testing.assert_close(model(*arguments), out)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "saved.pt"], check=True)


@pytest.mark.parametrize("make", [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv])
def test_lazy_layers(make):
    ours, theirs = accelerate(make(-1, 4).double()), make(6, 4).double()
    x = rows(NODES, 6)
    first = ours(x, edges())
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(first, theirs(x, edges()))


def test_a_heterogeneous_model(preparations):
    links = {("a", "to", "b"): edges(TARGETS), ("b", "to", "a"): edges(TARGETS, 1).flip(0)}
    model = pyg.to_hetero(pyg.GraphSAGE(6, 8, 2), (["a", "b"], list(links))).double()
    x = {"a": rows(NODES, 6), "b": rows(TARGETS, 6)}
    expected = model(x, links)
    torch.testing.assert_close(accelerate(model)(x, links), expected)
    assert len(preparations) == 2


@pytest.mark.slow(keep=1)
@on_models
def test_compiled_it_is_pygs_whole_graph(make):
    (theirs, ours), x = models(make), rows(NODES, 6)
    compiled = torch.compile(ours, fullgraph=True, backend="eager", dynamic=True)
    torch.testing.assert_close(compiled(x, edges()), theirs(x, edges()))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_script_trace_and_transforms():
    (theirs, ours), x = twins(pyg.SAGEConv(6, 4).double()), rows(NODES, 6)
    for traced in (torch.jit.script(ours), torch.jit.trace(ours, (x, edges(seed=1)))):
        torch.testing.assert_close(traced(x, edges()), theirs(x, edges()))
    with pytest.warns(UserWarning, match="transforms"):
        slopes = [torch.func.jacfwd(layer)(x, edges()) for layer in (ours, theirs)]
    torch.testing.assert_close(*slopes)
