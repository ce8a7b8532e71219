import pytest

from fastdiff import ops
from tests import dense
from tests.accuracy import assert_matches, randn
from tests.graphs import on_graphs


def inputs(case):
    return [randn(case.num_nodes, 2, 6), randn(case.num_nodes, 2, 6), randn(case.num_nodes, 5)]


@on_graphs()
@pytest.mark.parametrize("order", [0, 1, 3])
def test_value_and_gradients(backend, dtype, case, order):
    assert_matches(
        lambda *qkx: ops.advective_series(*qkx, case.graph(backend), beta=0.7, order=order),
        lambda *qkx: dense.series(case, case.ones(qkx[0]), *qkx, 0.7, order),
        inputs(case),
        backend,
        dtype,
    )


@on_graphs("directed", "outgoing", "unsorted-small-batch", "unsorted-large-batch")
@pytest.mark.parametrize("norm", ["row", "sym", None])
def test_edge_weights_and_features(backend, dtype, case, norm):
    assert_matches(
        lambda w, e, *qkx: ops.advective_series(
            *qkx, case.graph(backend, w), 0.5, 2, norm, edge_attr=e
        ),
        lambda w, e, *qkx: dense.series(case, w, *qkx, 0.5, 2, norm, e),
        [case.weights(), randn(case.num_edges, 5), *inputs(case)],
        backend,
        dtype,
    )
