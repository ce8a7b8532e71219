import pytest
import torch
from torch.autograd import forward_ad

from fastdiff import ops
from fastdiff.models import GCN, ADiT, EulerDiffusion, HiDNet
from fastdiff.nn import DMP, ADiTConv
from tests import graphs
from tests.ops.calls import on_ops

CASE = graphs.ring(5)
GRAPH, X, Q = CASE.graph(), torch.ones(5, 3), torch.ones(5, 2, 4)


@on_ops()
@pytest.mark.parametrize(
    ("x", "graph", "error", "message"),
    [
        (X[:4], GRAPH, ValueError, "x has 4 rows but the graph has 5 nodes"),
        (X[:, 0], GRAPH, ValueError, r"x must have shape \[N, F\], got \[5\]"),
        (X.long(), GRAPH, TypeError, "x must be float32.*got torch.int64"),
        (X.numpy(), GRAPH, TypeError, "x must be a torch.Tensor, got ndarray"),
        (X.to_sparse(), GRAPH, TypeError, "x must be a dense tensor"),
        (X.to("meta"), GRAPH, ValueError, "x is on meta but the graph is on cpu"),
        (X, CASE.edge_index, TypeError, "graph must be a fastdiff.Graph, got Tensor"),
    ],
)
def test_features_and_graph(call, x, graph, error, message):
    with pytest.raises(error, match=message):
        call(Q, Q, x, graph)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.spmm(X, GRAPH, "col"), "norm must be one of 'sym', 'row', None, got 'col'"),
        (lambda: ops.polynomial(X, GRAPH, []), "coefficients must list c_0"),
        (lambda: ops.polynomial(X, GRAPH, [1, torch.nan]), r"coefficients\[1\] must be finite"),
        (lambda: ops.dmp(X, GRAPH, 0.1, 0.9, 0, steps=-1), "steps must be at least 0, got -1"),
        (lambda: ops.dmp(X, GRAPH, 0.1, 0.9, 0, dt=0), "dt must be positive, got 0"),
        (lambda: ops.linear_attention(Q, Q[:, :1], X, GRAPH), r"k has shape \[5, 1, 4\]"),
        (lambda: ops.linear_attention(Q[:2], Q[:2], X, GRAPH), "q and k have 2 rows"),
        (lambda: ops.linear_attention(X, X, X, GRAPH), r"q must have shape \[N, H, d\]"),
        (lambda: ops.linear_attention(Q, Q.to("meta"), X, GRAPH), "k is on meta but x is on cpu"),
        (lambda: ops.advective_solve(Q, Q, X, GRAPH, torch.inf, 1), "beta must be finite, got inf"),
        (lambda: ops.advective_series(Q, Q, X, GRAPH, 1, 1, edge_attr=X), "5 rows.*has 10 edges"),
        (lambda: DMP(flux="g5"), "flux must be one of 'paper', 'g3', 'g4', got 'g5'"),
        (lambda: ADiTConv(3, solver="exact"), "solver must be one of 'series', 'inverse'"),
        (lambda: ADiTConv(3, heads=0), "heads must be at least 1, got 0"),
        (lambda: ADiTConv(4)(X, GRAPH), "ADiTConv: x has 3 columns, expected 4"),
        (lambda: ADiTConv(3)(X, GRAPH, batch=X[:, 0]), "cannot be passed beside a Graph"),
        (lambda: ADiTConv(3)(X, GRAPH, edge_attr=X), "built without edge_dim"),
        (lambda: ADiTConv(3, edge_dim=2)(X, GRAPH), "edge_dim=2; pass edge_attr"),
        (lambda: GCN(3, 4, 2, edge_dim=2)(X, GRAPH), "GCN: .*edge_dim=2; pass edge_attr"),
        (lambda: EulerDiffusion("local", 3, 4, 2), "coupling must be one of 'linear'"),
        (lambda: ADiT(3, 4, 2, dropout=1), "dropout must be at least 0 and below 1, got 1"),
        (lambda: HiDNet(7, 4, 2)(X, GRAPH), "HiDNet: x has 3 columns, expected 7"),
    ],
)
def test_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.linear_attention(Q.double(), Q, X, GRAPH), "q is torch.float64 but x is"),
        (lambda: ops.advective_series(Q, Q, X, GRAPH, 1, 1.5), "order must be an integer, got 1.5"),
        (lambda: ops.dmp(X, GRAPH, "0.1", 0.9, 0), "alpha must be a number, got '0.1'"),
        (lambda: ADiTConv(3)(X.double(), GRAPH), "is torch.float32 but x is torch.float64"),
    ],
)
def test_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@on_ops()
def test_forward_mode_is_refused_rather_than_wrong(call):
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        call(Q, Q, forward_ad.make_dual(X, X), GRAPH)


def weights(*shape):
    return torch.nn.Parameter(torch.ones(shape))


@pytest.mark.parametrize(
    ("part", "name", "value", "message"),
    [
        ("", "order", 3, r"lin_out.weight has shape \[3, 12\], expected \[3, 24\]"),
        ("", "heads", 4, r"lin_query.weight has shape \[6, 3\], expected \[12, 3\]"),
        ("", "solver", "inverse", r"lin_out.weight has shape \[3, 12\], expected \[3, 6\]"),
        ("", "summaries", torch.ones(4, 4), r"summaries has shape \[4, 4\], expected \[8, 4\]"),
        ("", "summaries", torch.ones(8, 4, device="meta"), "summaries is on meta"),
        ("lin_key", "weight", weights(6, 2), r"lin_key.weight has shape \[6, 2\]"),
        ("lin_out", "bias", weights(2), r"the bias has shape \[2\], expected \[3\]"),
        ("lin_edge", "weight", weights(1, 2), r"lin_edge.weight has shape \[1, 2\]"),
        ("lin_key", "forward", lambda x: x.new_ones(2, 6), r"k has shape \[2, 2, 3\]"),
        ("lin_edge", "forward", lambda x: x, r"lin_edge's result has shape \[5, 2\]"),
    ],
)
def test_a_layer_changed_after_it_was_built_is_not_read_out_of_bounds(part, name, value, message):
    conv = ADiTConv(3, heads=2, edge_dim=2).eval()
    setattr(conv.get_submodule(part), name, value)
    with pytest.raises(ValueError, match=message):
        conv(X, GRAPH, edge_attr=torch.ones(10, 2))
