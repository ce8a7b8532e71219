import pytest
import torch
from torch_geometric.nn import GCNConv

from fastdiff import Graph, ops
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES, on_graphs


@on_graphs("undirected", "directed", "outgoing", "hub", "edgeless", "one-node")
@pytest.mark.parametrize(
    ("norm", "self_loops"), [("sym", False), ("sym", True), ("row", False), (None, True)]
)
def test_value_and_gradients_to_features_and_weights(backend, dtype, case, norm, self_loops):
    assert_matches(
        lambda x, w: ops.spmm(x, case.graph(backend, w), norm, self_loops),
        lambda x, w: dense.adjacency(case, w, norm, self_loops) @ x,
        [randn(case.num_nodes, 7), case.weights()],
        backend,
        dtype,
    )


@pytest.mark.parametrize("width", [*range(18), 31, 40, 64, 65, 128, 131, 300])
def test_any_width(backend, dtype, width):
    case = CASES["directed"]
    assert_matches(
        lambda x: ops.spmm(x, case.graph(backend)),
        lambda x: dense.adjacency(case, case.ones(x), "sym") @ x,
        [randn(case.num_nodes, width)],
        backend,
        dtype,
    )


def test_symmetric_edges_with_unequal_weights_are_not_taken_for_symmetric(backend):
    case = CASES["undirected"]
    weight = case.weights()
    assert_matches(
        lambda x: ops.spmm(x, case.graph(backend, weight.to(backend))),
        lambda x: dense.adjacency(case, weight.to(x), "sym") @ x,
        [randn(case.num_nodes, 4)],
        backend,
        torch.float64,
    )


def test_equals_pyg_gcn(backend):
    case, conv = graphs.directed(40, 90, seed=3), GCNConv(5, 5, bias=False)
    edge_index = case.edge_index.unique(dim=1)
    x = torch.randn(40, 5)
    graph = Graph(edge_index.to(backend), 40)
    ours = ops.spmm(conv.lin(x).to(backend), graph, self_loops=True)
    torch.testing.assert_close(ours.cpu(), conv(x, edge_index))


@pytest.mark.parametrize("norm", ["sym", "row"])
def test_weight_gradient_is_finite_at_zero(backend, norm):
    weight = torch.tensor([0.0, 0.0, 2.0], device=backend, requires_grad=True)
    graph = Graph(torch.tensor([[0, 1, 2], [1, 2, 2]], device=backend), 3, weight)
    ops.spmm(torch.randn(3, 2, device=backend), graph, norm).sum().backward()
    assert weight.grad.isfinite().all()
