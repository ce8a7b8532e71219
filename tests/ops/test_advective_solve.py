import pytest
import torch

from fastdiff import _native, ops
from fastdiff.ops.reference import advective_solve as reference
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES, on_graphs


def inputs(case, heads=2):
    n = case.num_nodes
    return [randn(n, heads, 6), randn(n, heads, 6), randn(n, 5)]


def check(case, device, dtype, beta, theta, norm="row", heads=2):
    assert_matches(
        lambda *qkx: ops.advective_solve(*qkx, case.graph(device), beta, theta, norm),
        lambda *qkx: dense.solve(case, case.ones(qkx[0]), *qkx, beta, theta, norm),
        inputs(case, heads),
        device,
        dtype,
    )


@on_graphs()
def test_value_and_gradients(backend, dtype, case):
    check(case, backend, dtype, beta=0.8, theta=1.0)


@pytest.mark.parametrize("seed", range(1, 9))
def test_a_system_near_singular_loses_no_more_digits_than_lu(backend, seed):
    torch.manual_seed(seed)
    check(CASES["outgoing"], backend, torch.float32, beta=0.8, theta=1.0)


@on_graphs("undirected", "directed", "small-batch")
@pytest.mark.parametrize(
    ("beta", "theta", "norm"),
    [
        (0, 0.5, "row"),
        (1e-9, 1, "row"),
        (1, 0.5, "row"),
        (-0.5, 1, "sym"),
        (0.05, 1, None),
        (2, 0.5, "sym"),
    ],
)
def test_any_setting(backend, dtype, case, beta, theta, norm):
    check(case, backend, dtype, beta, theta, norm, heads=1)


def test_dense_solver_beyond_the_native_size(backend, dtype):
    check(graphs.batched(graphs.ring(170), graphs.ring(4)), backend, dtype, 2, 0.3, heads=1)


@on_graphs("directed", "outgoing", "unsorted-small-batch", "unsorted-large-batch")
def test_edge_weights_and_features(backend, dtype, case):
    assert_matches(
        lambda w, e, *qkx: ops.advective_solve(*qkx, case.graph(backend, w), 0.5, 1, edge_attr=e),
        lambda w, e, *qkx: dense.solve(case, w, *qkx, 0.5, 1, "row", e),
        [case.weights(), randn(case.num_edges, 5), *inputs(case)],
        backend,
        dtype,
    )


@pytest.mark.usefixtures("no_dense_solver")
def test_gmres_where_the_sparse_part_is_singular(backend, dtype):
    case = graphs.batched(graphs.undirected(80, 400), graphs.directed(3, 9))
    assert_matches(
        lambda w, *qkx: ops.advective_solve(*qkx, case.graph(backend, w), beta=1.2, theta=0.2),
        lambda w, *qkx: dense.solve(case, w, *qkx, 1.2, 0.2),
        [case.weights(), *inputs(case, heads=1)],
        backend,
        dtype,
    )


@pytest.mark.parametrize(
    "case",
    [graphs.ring(6), graphs.ring(200), graphs.batched(CASES["directed"], graphs.star(90))],
    ids=["blocks", "low-rank", "one-of-a-batch"],
)
@pytest.mark.parametrize("both", [0.5, 1.0])
def test_singular_system_names_theta_and_beta(backend, dtype, case, both):
    q, k, x = (t.to(backend, dtype) for t in inputs(case))
    with pytest.raises(
        torch.linalg.LinAlgError, match=f"theta={both:g} and beta={both:g}.*singular"
    ):
        ops.advective_solve(q, k, x, case.graph(backend), beta=both, theta=both)


@pytest.mark.usefixtures("no_dense_solver")
def test_gmres_reports_a_singular_system(backend):
    case = graphs.ring(100)
    q, k, x = (t.to(backend) for t in inputs(case))
    with pytest.raises(torch.linalg.LinAlgError, match=r"theta=500 and beta=500.*singular"):
        ops.advective_solve(q, k, x, case.graph(backend), beta=500, theta=500)


def test_a_stalled_iteration_is_reported_unless_dense_lu_can_take_over(monkeypatch):
    case = graphs.directed(400, 800)  # eigenvalues on all sides of zero
    monkeypatch.setattr(reference, "_DENSE_BY_CHOICE", 0)
    with pytest.warns(RuntimeWarning, match="dense solver"):
        check(case, "cpu", torch.float64, beta=3, theta=0, heads=1)
    monkeypatch.setattr(reference, "_DENSE_AT_NEED", 0)
    with pytest.raises(torch.linalg.LinAlgError, match=r"theta=0 and beta=3.*stalled at residual"):
        check(case, "cpu", torch.float64, beta=3, theta=0, heads=1)


def test_a_graph_far_too_large_for_a_dense_solve():
    case = graphs.undirected(100_000, 200_000)
    (q, k, x), graph = inputs(case, heads=1), case.graph()
    z = ops.advective_solve(q, k, x, graph, beta=0.8, theta=1.0)[:, 0]
    step = ops.advective_series(q, k, z, graph, beta=0.8, order=1)[:, 0, 1]
    torch.testing.assert_close(2 * z - step, x, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", _native.cpu_backends()[-2:])
def test_dense_lu_takes_over_when_only_the_adjoint_stalls(monkeypatch, name):
    case = graphs.directed(400, 800)
    monkeypatch.setattr(reference, "_DENSE_BY_CHOICE", 0)
    with _native.use_backend(name):
        assert_matches(
            lambda *qkx: ops.advective_solve(*qkx, case.graph(), beta=3, theta=0),
            lambda *qkx: dense.solve(case, case.ones(qkx[0]), *qkx, 3, 0),
            [*inputs(case, heads=1)[:2], 0 * randn(400, 2)],
            "cpu",
            torch.float64,
        )


def test_tiny_graphs_do_not_send_a_large_one_to_the_dense_solver():
    case = graphs.batched(graphs.ring(300), *[graphs.edgeless(1)] * 400)
    graph = case.graph()
    ops.advective_solve(*inputs(case), graph, beta=0.5, theta=1)
    assert "origins" not in vars(graph.segments)


@pytest.mark.parametrize("name", _native.cpu_backends()[-2:])
def test_large_batched_inverses_after_setting_the_threads(name, set_threads):
    """torch's batched LU then fails on large matrices: the reference's, and Woodbury's."""
    case = graphs.batched(graphs.ring(700), graphs.ring(160))
    q, k, x = randn(860, 2, 170), randn(860, 2, 170), randn(860, 2)
    set_threads(2)
    with _native.use_backend(name):
        z = ops.advective_solve(q, k, x, case.graph(), beta=0.5, theta=1)
    torch.testing.assert_close(z, dense.solve(case, case.ones(x), q, k, x, 0.5, 1))
