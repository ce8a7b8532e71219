"""What PyTorch's users expect of any module. test_pytorch.py asks the same of the ops."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from fastdiff import _native, ops
from tests import graphs
from tests.accuracy import randn
from tests.graphs import CASES
from tests.interop.layers import LAYERS, on_layers

CASE = CASES["large-batch"]


def features(case=CASE):
    return torch.randn(case.num_nodes, 16, requires_grad=True)


def passes(layer, x, graph, call=None):
    out = (call or layer)(x, graph)
    leaves = [x, *layer.parameters()]
    return out.detach(), *torch.autograd.grad(out.square().sum(), leaves, materialize_grads=True)


def assert_same_bits(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@on_layers()
def test_first_and_second_derivatives_against_finite_differences(make):
    layer, case = make().double(), graphs.directed(20, 50)
    names, values = [name for name, _ in layer.named_parameters()], layer.parameters()
    leaves = [t.requires_grad_() for t in (randn(20, 16), case.weights(), *values)]

    def learned(x, weight, *values):
        arguments = x, case.edge_index, weight
        return functional_call(layer, dict(zip(names, values, strict=True)), arguments)

    def fixed(x, _, *values):  # constant weights take other kernels
        return learned(x, None, *values)

    for function in (learned, fixed):
        assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


@on_layers()
def test_weights_of_zero_have_finite_gradients(make):
    weight = (torch.rand(CASE.num_edges) < 0.5).float().requires_grad_()
    out = make()(features(), CASE.graph(weight=weight))
    (gradient,) = torch.autograd.grad(out.square().sum(), weight)
    assert gradient.isfinite().all() and gradient.any()


@on_layers()
@pytest.mark.parametrize(
    ("half", "nodes"), [(torch.bfloat16, 2001), (torch.float16, 70_000)], ids=str
)
def test_half_precision_on_a_star(make, half, nodes):
    layer, graph = make().eval().to(half), graphs.star(nodes).graph()
    x = (1 + torch.randn(nodes, 16) / 8).to(half)
    with torch.no_grad():
        found, expected = layer(x, graph), layer.float()(x.float(), graph)
    assert found.dtype == half
    assert (found - expected).abs().max() <= 4 * torch.finfo(half).eps * expected.abs().max()


@on_layers()
def test_autocast_stays_close_to_float32(make):
    layer, x, graph = make(), features(), CASE.graph()
    with torch.autocast("cpu", torch.bfloat16):
        out, *gradients = passes(layer, x, graph)
    expected = layer(x, graph)
    assert (out - expected).norm() <= 4 * torch.finfo(torch.bfloat16).eps * expected.norm()
    assert all(gradient.isfinite().all() for gradient in gradients)


@on_layers()
def test_checkpointing_gives_the_same_gradients(make):
    layer, x, graph = make(), features(), CASE.graph()
    found = passes(layer, x, graph, lambda *args: checkpoint(layer, *args, use_reentrant=False))
    assert_same_bits(found, passes(layer, x, graph))


@on_layers()
def test_a_layer_trains_after_inference_mode(make):
    layer, x = make(), features()
    with torch.inference_mode():
        graph = CASE.graph()
        found = layer(x, graph)
    expected = passes(layer, x, CASE.graph())
    assert_same_bits((found, *passes(layer, x, graph)[1:]), expected)


@on_layers()
@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))],
    ids=["deep", "pickle"],
)
def test_a_used_layer_and_graph_can_be_copied(make, clone):
    layer, x, graph = make(), features(), CASE.graph()
    expected = passes(layer, x, graph)
    assert_same_bits(passes(clone(layer), x, clone(graph)), expected)


@on_layers()
def test_a_second_graph_of_the_same_size_is_not_taken_for_the_first(make):
    layer, first, second = make(), graphs.directed(40, 90, 1), graphs.directed(40, 90, 2)
    x, edges = features(first), first.edge_index
    expected = passes(copy.deepcopy(layer), x, second.graph())
    passes(layer, x, edges)
    assert_same_bits(passes(layer, x, edges.copy_(second.edge_index)), expected)


@on_layers()
def test_an_input_changed_after_the_forward_pass_raises_or_does_not_matter(make):
    layer, leaf, graph = make(), features(), CASE.graph()
    expected, x = passes(layer, leaf, graph)[1:], leaf.clone()
    loss = layer(x, graph).square().sum()
    x.add_(1)
    if expected[1:]:  # the weights' gradients depend on x
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    else:
        assert_same_bits(torch.autograd.grad(loss, leaf), expected)


@on_layers()
@pytest.mark.parametrize("used", [False, True])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
def test_a_trace_or_transform_is_refused_and_spoils_nothing(make, used):
    layer, x, graph = make().requires_grad_(False), features().detach(), CASE.graph()
    expected = layer(x, graph if used else CASE.graph())
    with pytest.raises(NotImplementedError, match=r"use torch\.export"):
        torch.jit.trace(lambda x: layer(x, graph), x)
    with pytest.raises(NotImplementedError, match=r"use torch\.autograd"):
        torch.func.grad(lambda scale: (scale * layer(x, graph)).sum())(torch.ones(()))
    assert_same_bits(layer(x, graph), expected)


@on_layers()
def test_threads_may_share_a_layer_and_a_new_graph(make):
    case, layer = graphs.undirected(1500, 4000), make().eval()
    inputs, graph = [features(case) for _ in range(4)], case.graph()
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda x: passes(layer, x, graph), inputs))
    assert_same_bits(found, [passes(layer, x, graph) for x in inputs])


def test_a_kernel_releases_the_gil(monkeypatch):
    """Only a thread that runs during the native call can see it half done."""
    recurrence, seen, done = _native.extension.recurrence, threading.Event(), threading.Event()

    def watch(out):
        while not done.is_set():
            if out[0, 0] == 1:
                seen.set()

    def spied(target, sparse, buffers, program):
        program = [program[0]] * 200 + [program[0]._replace(a=2.0)]
        watcher = threading.Thread(target=watch, args=[buffers[1].zero_().numpy()])
        watcher.start()
        for _ in range(200):
            if not seen.is_set():
                recurrence(target, sparse, buffers, program)
        done.set()
        watcher.join()

    monkeypatch.setattr(_native.extension, "recurrence", spied)
    ops.spmm(torch.ones(5000, 16), graphs.ring(5000).graph(), norm="row")
    assert seen.is_set()


def every_layer(item):
    layers, x, graph = item
    with torch.no_grad():
        return torch.cat([layer(x, graph) for layer in layers], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
def test_layers_run_in_a_loaders_forked_worker():
    item = [make() for make in LAYERS.values()], features().detach(), CASE.graph()
    expected = every_layer(item)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 600}
    (found,) = DataLoader([item], None, collate_fn=every_layer, **options)
    torch.testing.assert_close(found, expected)


@on_layers()
def test_a_batched_backward_pass_is_refused(make):
    x = torch.randn(61, 16, requires_grad=True)
    out = make()(x, CASES["directed"].graph())
    with pytest.raises(NotImplementedError, match="no batched backward pass"):
        torch.autograd.grad(out, x, torch.randn(2, *out.shape), is_grads_batched=True)
