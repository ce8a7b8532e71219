"""C's rows sum to one, so the features' mean cancels in the gradients of queries and keys."""

import pytest
import torch

from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import ULPS, randn

PATHS = {
    "fused": {},
    "woodbury": {"edge_dim": 3},
    "gmres": {"edge_dim": 3},
    "two-hop": {"edge_dim": 3, "gamma": 0.4},
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("sizes", [[500], [400, 300]], ids=str)
@pytest.mark.slow(keep=3)
def test_it_costs_the_inverse_no_digits(backend, monkeypatch, no_dense_solver, sizes, path):
    if path == "gmres":
        monkeypatch.setattr("fastdiff.ops.adit.plan.inverse_sweeps", lambda *_: None)
    case = graphs.batched(*(graphs.undirected(size, 2 * size) for size in sizes))
    conv = ADiTConv(32, 2, "inverse", **PATHS[path]).double()
    x, upstream = (randn(case.num_nodes, 32).float() + shift for shift in (3, 0))
    weight, edge_attr = case.weights().float(), torch.randn(case.num_edges, 3)

    def gradients(out):
        weights = [conv.lin_query.weight, conv.lin_key.weight]
        return [t.cpu() for t in torch.autograd.grad(out, weights, upstream.to(out))]

    weights, edges = dict(conv.named_parameters()), edge_attr.double() if conv.lin_edge else None
    expected = gradients(dense.adit_conv(case, weight.double(), x.double(), conv, weights, edges))
    extra = {"edge_attr": edge_attr.to(backend)} if conv.lin_edge else {}
    graph = case.graph(backend, weight.to(backend))
    found = gradients(conv.to(backend, torch.float32)(x.to(backend), graph, **extra))
    for ours, truth in zip(found, expected, strict=True):
        assert (ours - truth).norm() <= ULPS * torch.finfo().eps * truth.norm()
