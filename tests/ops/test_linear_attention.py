import pytest
import torch

from fastdiff import ops
from tests import dense, graphs
from tests.accuracy import ULPS, assert_matches, randn
from tests.graphs import on_graphs


def check(case, device, dtype, heads, depth, width):
    n = case.num_nodes
    assert_matches(
        lambda q, k, x: ops.linear_attention(q, k, x, case.graph(device)),
        lambda q, k, x: (dense.attention(case, q, k) @ x).transpose(0, 1),
        [randn(n, heads, depth), randn(n, heads, depth), randn(n, width)],
        device,
        dtype,
    )


@on_graphs()
def test_value_and_gradients(backend, dtype, case):
    check(case, backend, dtype, heads=2, depth=6, width=5)


@pytest.mark.parametrize(
    ("nodes", "depth", "width"),
    [(50, 2, 1), (900, 7, 17), (130, 16, 16), (220, 65, 33), (450, 197, 201), (110, 300, 70)],
)
def test_any_size(backend, dtype, nodes, depth, width):
    check(graphs.edgeless(nodes), backend, dtype, 1, depth, width)


def test_graphs_that_straddle_chunks(backend, dtype):
    case = graphs.batched(*map(graphs.edgeless, [384, 3, 500, 1, 150]))
    check(case, backend, dtype, heads=1, depth=4, width=3)


@pytest.mark.parametrize("nodes", [1, 5, 80])
@pytest.mark.parametrize("query", [0.0, -1.0], ids=["zero", "opposite"])
def test_degenerate_rows_attend_uniformly(backend, dtype, nodes, query):
    k = torch.tensor([0.3, -1.2, 0.8], dtype=dtype, device=backend).repeat(nodes, 1, 1)
    leaves = [t.requires_grad_() for t in (query * k, k, torch.randn(nodes, 4).to(k))]
    out = ops.linear_attention(*leaves, graphs.edgeless(nodes).graph(backend))
    torch.testing.assert_close(out[:, 0], leaves[2].mean(0).expand(nodes, -1))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.square().sum(), leaves))


def test_features_on_a_coarse_grid_do_not_round_alike(backend):
    """Less their exact mean, such features share their low bits, and errors would pile up."""
    case = graphs.ring(2100)
    q, k, x = (randn(2100, *shape).mul(32).round() / 32 for shape in ((2, 16), (2, 16), (16,)))
    expected = (dense.attention(case, q, k) @ x).transpose(0, 1)
    rows = (t.to(backend, torch.float32) for t in (q, k, x))
    found = ops.linear_attention(*rows, case.graph(backend)).cpu()
    assert (found - expected).norm() <= ULPS * torch.finfo().eps * expected.norm()
