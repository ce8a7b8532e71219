from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fastdiff import Graph, _native, ops
from tests import graphs
from tests.emulator.backend import on_backends
from tests.ops.calls import on_ops


def order_of(graph):
    return graph.pattern(self_loops=False).order


@on_ops()
@pytest.mark.parametrize("make", [graphs.directed, graphs.undirected])
def test_the_order_changes_no_bit(call, make):
    case = make(4000, 9000)
    leaves = [torch.randn(4000, *shape, requires_grad=True) for shape in [(1, 4), (1, 4), (70,)]]
    weight = case.weights() if make is graphs.directed else None
    graph, results = case.graph(weight=weight), []
    for _ in range(3):  # before it, with it found between the two passes, and after it
        out = call(*leaves, graph)
        if results:
            assert order_of(graph.prepare()) is not None
        results.append([out, *torch.autograd.grad(out, leaves, out, materialize_grads=True)])
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@on_backends(*_native.cpu_backends()[:-1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [33, 49, 64, 130, 193])
def test_panels_change_no_bit_on_any_number_of_threads(backend, monkeypatch, dtype, width):
    monkeypatch.setattr("fastdiff.kernels.program._MIN_LOCAL_BYTES", 0)
    case, x = graphs.directed(1100, 9000), torch.randn(1100, width, device=backend).to(dtype)
    expected = ops.polynomial(x, case.graph(backend), [0.1] * 5)
    graph = case.graph(backend).prepare(self_loops=True)
    for threads in (1, 2, 3, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        assert torch.equal(ops.polynomial(x, graph, [0.1] * 5), expected)


@on_backends(*_native.cpu_backends()[:-1])
@pytest.mark.parametrize("flux", ["paper", "g3"])
@pytest.mark.parametrize("width", range(8, 72, 8))
def test_gaps_between_rows_change_no_bit(backend, flux, width):
    graph, x = graphs.undirected(200, 900).graph(), torch.randn(200, width + 1)[:, :width]
    diffuse = partial(ops.dmp, graph=graph, alpha=0.1, beta=0.8, gamma=0.3, flux=flux)
    assert torch.equal(diffuse(x), diffuse(x.contiguous()))


def test_only_a_graph_in_steady_use_is_ordered():
    graph, x = graphs.undirected(2000, 4000).graph(), torch.randn(2000, 128)
    ops.dmp(x, graph, 0.1, 0.9, 0.3)
    assert order_of(graph) is None
    for _ in range(10):
        ops.dmp(x, graph, 0.1, 0.9, 0.3)
    assert order_of(graph).nodes.sort().values.tolist() == list(range(2000))


def test_the_order_brings_communities_together():
    hidden = graphs.shuffled(graphs.batched(*(graphs.undirected(50, 300, s) for s in range(100))))
    places = order_of(Graph(hidden.edge_index, 5000).prepare()).places
    assert (places[hidden.edge_index[0]] - places[hidden.edge_index[1]]).abs().max() < 512


def test_the_order_may_appear_before_a_checkpoint_is_recomputed():
    graph, x = graphs.undirected(4096, 9000).graph(), torch.randn(4096, 64, requires_grad=True)
    diffuse = partial(ops.dmp, graph=graph, alpha=0.1, beta=0.9, gamma=0.3, steps=2, flux="g3")
    expected = torch.autograd.grad(diffuse(x).square().sum(), x)
    loss = checkpoint(diffuse, x, use_reentrant=False).square().sum()
    graph.prepare()
    torch.testing.assert_close(torch.autograd.grad(loss, x), expected, rtol=0, atol=0)
