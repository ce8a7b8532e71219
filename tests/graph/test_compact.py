from dataclasses import replace

import pytest
import torch

from fastdiff import Graph, ops
from fastdiff.graph import _compact
from fastdiff.graph._compact import CompactPattern
from tests import graphs
from tests.ops.calls import on_ops


def by(case, major):
    keys = case.edge_index[major] * case.num_nodes + case.edge_index[1 - major]
    return replace(case, edge_index=case.edge_index[:, keys.argsort()])


CASES = {
    "directed": graphs.directed(1500, 3000),
    "outgoing": replace(graphs.directed(1500, 3000), flow="target_to_source"),
    "undirected": graphs.undirected(1500, 2000),
    "by-target": by(graphs.undirected(1500, 2000), 1),
    "by-source": by(graphs.directed(1500, 3000), 0),
    "hub": graphs.star(1500),
}


@pytest.fixture
def twins(monkeypatch):
    """An ordinary graph and a compact one, which works in many small chunks."""

    def make(case):
        ordinary = case.graph()
        assert not isinstance(ordinary._plain, CompactPattern)
        monkeypatch.setattr(_compact, "_MIN_EDGES", 0)
        monkeypatch.setattr(_compact, "_CHUNK", 500)
        compact = case.graph()
        assert isinstance(compact._plain, CompactPattern)
        return ordinary, compact

    return make


def assert_same_bits(call, leaves, ordinary, compact):
    def results(graph):
        out = call(*leaves, graph)
        return out, torch.autograd.grad(out, leaves, out, materialize_grads=True)

    expected = results(ordinary)
    torch.testing.assert_close(results(compact), expected, rtol=0, atol=0)
    torch.testing.assert_close(results(compact.prepare()), expected, rtol=0, atol=0)


@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("norm", ["sym", "row", None])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_products_keep_their_bits(case, norm, self_loops, twins):
    def call(x, graph):  # long and wide enough to run in the node order
        return ops.polynomial(x, graph, [0.3, -0.1, 0.05, 0.02, 0.01], norm, self_loops)

    assert_same_bits(call, [torch.randn(1500, 180, requires_grad=True)], *twins(case))


@on_ops()
@pytest.mark.parametrize("name", ["outgoing", "undirected"])
def test_every_op_keeps_its_bits(call, name, twins):
    leaves = [torch.randn(1500, *shape, requires_grad=True) for shape in [(1, 4), (1, 4), (5,)]]
    assert_same_bits(call, leaves, *twins(CASES[name]))


def test_a_value_per_edge_still_finds_its_edge(twins):
    case, x = CASES["directed"], torch.randn(1500, 3)

    def call(mask, graph):
        return ops.spmm(x, graph.masked(mask), self_loops=True)

    assert_same_bits(call, [torch.rand(3000, requires_grad=True)], *twins(case))


def held_bytes(value, seen):
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage()
        return 0 if storage.data_ptr() in seen else seen.add(storage.data_ptr()) or storage.nbytes()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(held_bytes(item, seen) for item in value)
    return held_bytes(vars(value), seen) if hasattr(value, "__dict__") else 0


@pytest.mark.parametrize(("norm", "self_loops"), [("row", False), ("sym", True)])
def test_a_prepared_undirected_edge_takes_20_bytes(norm, self_loops):
    case = graphs.undirected(1024, 100_000)
    graph = Graph(case.edge_index).prepare(norm, self_loops)
    assert 20 * case.num_edges < held_bytes(graph, set()) < 20.5 * case.num_edges


def test_a_weighted_one_takes_52():
    case = graphs.undirected(1024, 100_000)
    graph = case.graph(weight=case.weights().float()).prepare("row")
    assert 52 * case.num_edges < held_bytes(graph, set()) < 52.5 * case.num_edges
