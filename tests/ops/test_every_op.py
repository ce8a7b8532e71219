"""Properties that all public ops share."""

import random
from dataclasses import replace

import pytest
import torch

from fastdiff import ops
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES, on_graphs
from tests.ops.calls import CALLS, inputs, on_ops, run


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_and_settings(backend, seed):
    draw, case = random.Random(seed), graphs.arbitrary(seed)
    norm, beta = draw.choice(["sym", "row"]), draw.uniform(0, 1)
    count, flux = draw.randint(1, 4), draw.choice(["paper", "g3", "g4"])
    dtype, theta = draw.choice([torch.float32, torch.float64]), beta + draw.uniform(0.5, 1)
    weight, n = case.weights().to(dtype), case.num_nodes
    graph = case.graph(backend, weight.to(backend))
    shape = (n, draw.randint(1, 3), draw.randint(4, 20))
    qkx = [randn(*shape), randn(*shape), randn(n, draw.randint(2, 40))]
    terms, dmp = randn(count).tolist(), (0.2, 0.8 * beta, draw.uniform(-0.5, 0.5), 1.0, count, flux)
    pairs = [
        (
            lambda q, k, x: ops.polynomial(x, graph, terms, norm),
            lambda q, k, x: dense.polynomial(
                dense.adjacency(case, weight.to(x), norm, True), x, terms
            ),
        ),
        (
            lambda q, k, x: ops.dmp(x, graph, *dmp),
            lambda q, k, x: dense.dmp(case, weight.to(x), x, *dmp),
        ),
        (
            lambda q, k, x: ops.advective_series(q, k, x, graph, beta, count, norm),
            lambda q, k, x: dense.series(case, weight.to(x), q, k, x, beta, count, norm),
        ),
        (
            lambda q, k, x: ops.advective_solve(q, k, x, graph, beta, theta, norm),
            lambda q, k, x: dense.solve(case, weight.to(x), q, k, x, beta, theta, norm),
        ),
    ]
    for op, formula in pairs:
        assert_matches(op, formula, qkx, backend, dtype)


@on_ops()
@on_graphs("directed", "small-batch")
def test_strided_tensors_and_int32_indices(backend, call, case):
    leaves = inputs(case, backend)
    expected = run(call, leaves, case.graph(backend))
    graph = replace(case, edge_index=case.edge_index.int().T.contiguous().T).graph(backend)
    layouts = [
        lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
        lambda t: torch.cat([t, t[..., :1], t], -1)[..., -t.shape[-1] :],  # padded and unaligned
        lambda t: t.repeat_interleave(2, -1)[..., ::2],
    ]
    for layout in layouts:
        found = run(call, [layout(t.detach()).requires_grad_() for t in leaves], graph)
        torch.testing.assert_close(found, expected)


@on_ops()
def test_no_nodes(backend, call):
    case = graphs.edgeless(0)
    leaves = inputs(case, backend)
    out, *_, grad_x = run(call, leaves, case.graph(backend))
    assert (out.shape[0], out.shape[-1], grad_x.shape) == (0, 6, (0, 6))


@on_ops()
@on_graphs("unsorted-small-batch", "large-batch")
def test_nan_stays_in_its_graph(backend, call, case):
    leaves, graph = inputs(case, backend), case.graph(backend)
    clean = run(call, leaves, graph)
    node = int(case.edge_index[0, 0])
    others = (case.batch != case.batch[node]).to(backend)
    with torch.no_grad():
        for leaf in leaves:
            leaf[node] = torch.nan
    found = run(call, leaves, graph)
    assert found[0].isnan().any()
    torch.testing.assert_close([t[others] for t in found], [t[others] for t in clean])


@on_ops(without=["dmp-g3"])  # whose divisor is a constant by design
def test_first_and_second_derivatives_against_finite_differences(backend, call):
    case = graphs.batched(graphs.directed(4, 7), graphs.ring(3))
    leaves = [
        *inputs(case, backend, torch.float64, 2, 2),
        case.weights().to(backend).requires_grad_(),
    ]

    def function(q, k, x, weight):
        return call(q, k, x, case.graph(backend, weight))

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True, nondet_tol=1e-12)


@on_ops()
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
@on_graphs("hub", "small-batch")
def test_half_precision_stays_close_to_float32(backend, call, half, case):
    leaves, graph = inputs(case, backend, half), case.graph(backend)
    expected = run(call, [t.detach().float().requires_grad_() for t in leaves], graph)
    for ours, single in zip(run(call, leaves, graph), expected, strict=True):
        assert ours.dtype == half
        assert (ours - single).norm() <= 4 * torch.finfo(half).eps * single.norm()


@on_ops()
def test_autocast_leaves_float32_inputs_alone(backend, call):
    case = CASES["directed"]
    leaves, graph = inputs(case, backend), case.graph(backend)
    expected = call(*leaves, graph)
    with torch.autocast(backend.type, torch.bfloat16):
        torch.testing.assert_close(call(*leaves, graph), expected)


@on_ops()
def test_the_same_bits_on_any_number_of_threads(call, set_threads):
    case = graphs.undirected(3000, 30000)
    leaves, results = inputs(case, "cpu", depth=16, width=24), []
    for count in (1, 3):
        set_threads(count)
        results.append(run(call, leaves, case.graph()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("name", ops.__all__)
def test_the_profiler_shows_each_op_by_name(name):
    case = CASES["directed"]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run(CALLS[name], inputs(case, "cpu"), case.graph())
    assert {f"fastdiff::{name}", f"fastdiff::{name}_backward"} <= {e.name for e in profile.events()}
