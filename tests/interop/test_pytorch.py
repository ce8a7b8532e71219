"""What PyTorch's users expect of any op."""

import ctypes
import gc
import sys

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from fastdiff import Graph, _native, ops
from fastdiff.models import ADiT, GraphGPS, HiDNet
from fastdiff.nn import AdvectionBlocks
from tests import graphs
from tests.graphs import CASES
from tests.ops.calls import inputs, on_ops, run

on_models = pytest.mark.parametrize(
    "make",
    [
        lambda: ADiT(6, 16, 3, heads=2, batch_norm=True, residual=True, dropout=0.2),
        lambda: ADiT(6, 16, 3, solver="inverse"),
        lambda: HiDNet(6, 16, 3, steps=2, flux="g3"),
    ],
    ids=["series", "inverse", "hidnet"],
)


@on_ops()
@pytest.mark.parametrize(
    ("half", "nodes"),
    [(torch.bfloat16, 2001), (torch.float16, 70_000)],
    ids=["bfloat16", "float16"],
)
def test_long_sums_in_half_precision(call, half, nodes):
    """A sum of ones stalls at 256 in bfloat16, and overflows at 65,520 in float16."""
    case = graphs.star(nodes)
    rows = [(1 + t.detach() / 8).to(half) for t in inputs(case, "cpu", depth=2, width=2)]
    found, expected = call(*rows, case.graph()), call(*(t.float() for t in rows), case.graph())
    assert (found - expected).abs().max() <= 2 * torch.finfo(half).eps * expected.abs().max()


@pytest.mark.parametrize(
    "make",
    [
        lambda: AdvectionBlocks(8, 1, norm="row"),
        lambda: AdvectionBlocks(8, 1, norm="sym"),
        lambda: AdvectionBlocks(8, 1, "maximum", norm="sym"),
        lambda: GraphGPS(8, 16, 3, num_layers=1, heads=1),
    ],
    ids=["row-blocks", "sym-blocks", "unit-rows", "graphgps"],
)
def test_a_sum_that_is_normalized_afterwards_does_not_overflow_float16(make):
    model, graph = make().eval(), graphs.star(70_000).graph()
    x = torch.arange(8.0).square().expand(graph.num_nodes, 8) / 16
    expected, found = model(x, graph), model.half()(x.half(), graph)
    assert (found - expected).abs().max() <= 8 * torch.finfo(torch.half).eps * expected.abs().max()


@on_ops(without=["advective_solve", "dmp-g3"])
def test_the_cpu_kernels_read_bfloat16_as_it_is(call, monkeypatch):
    case, seen, target = graphs.star(300), set(), _native.target
    monkeypatch.setattr(_native, "target", lambda rows: seen.add(rows.dtype) or target(rows))
    call(*inputs(case, "cpu", torch.bfloat16), case.graph())
    assert seen == {torch.bfloat16}


def test_bfloat16_results_are_rounded_as_torch_rounds():
    x = torch.randn(2, 4099).bfloat16()
    x[0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e-40])
    x[:, 4] = torch.finfo(torch.bfloat16).max
    found = ops.spmm(x, Graph(torch.tensor([[0, 1], [0, 0]])), norm=None)[0]
    torch.testing.assert_close(found, x.sum(0), rtol=0, atol=0, equal_nan=True)


@on_models
def test_a_bfloat16_model(make):
    model, graph = make().eval(), graphs.star(2001).graph()
    x = torch.randn(2001, 6)
    expected, found = model(x, graph), model.bfloat16()(x.bfloat16(), graph)
    assert found.dtype == torch.bfloat16
    assert (found - expected).norm() < 0.05 * expected.norm()


@on_ops(without=["linear_attention"])
def test_weights_of_zero_have_finite_gradients(call):
    case = CASES["directed"]
    weight = (case.weights() * (torch.rand(case.num_edges) < 0.5)).float().requires_grad_()
    out = call(*inputs(case, "cpu"), case.graph(weight=weight))
    assert torch.autograd.grad(out.square().sum(), weight)[0].isfinite().all()


@on_ops()
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(call, reentrant):
    case = CASES["large-batch"]
    leaves, graph = inputs(case, "cpu"), case.graph()
    _, *expected = run(call, leaves, graph)
    checkpoint(call, *leaves, graph, use_reentrant=reentrant).square().sum().backward()
    found = [torch.zeros_like(t) if t.grad is None else t.grad for t in leaves]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@on_ops()
def test_inference_mode(call):
    case = CASES["unsorted-small-batch"]
    leaves = inputs(case, "cpu")
    with torch.inference_mode():
        graph = case.graph(weight=case.weights())
        found = call(*(t.clone() for t in leaves), graph)
    assert torch.equal(run(call, leaves, graph)[0], found)


@on_ops(without=["spmm", "polynomial", "dmp"])  # whose gradient does not depend on x
def test_an_input_changed_after_the_forward_pass_raises(call):
    case = CASES["directed"]
    q, k, x = (t.clone() for t in inputs(case, "cpu"))
    out = call(q, k, x, case.graph())
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def trained(make, steps):
    """Every other step is on a new graph."""
    torch.manual_seed(1)
    model, kept = make(), graphs.directed(40, 90).graph()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        nodes = 40 if step % 2 else 30 + step % 20
        graph = kept if step % 2 else graphs.directed(nodes, 90, step).edge_index
        optimizer.zero_grad()
        model(torch.randn(nodes, 6), graph).square().mean().backward()
        optimizer.step()
        yield model


@on_models
def test_the_same_seed_gives_the_same_bits(make):
    first, second = (list(trained(make, 3))[-1].state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def bytes_in_use():
    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33 to count the heap")
    libc.mallinfo2.restype = Heap
    counts = libc.mallinfo2().counts
    return counts[4] + counts[7]  # mapped, and handed out from the arenas


@on_models
@pytest.mark.slow(keep=1)
def test_a_thousand_steps_leak_nothing(make):
    """Not even a cycle, which would hold its tensors until the collector happens to run."""

    def held():
        tensors = sum(type(thing) in (torch.Tensor, Graph) for thing in gc.get_objects())
        gc.collect()  # torch's pytrees leave cycles, which hold no tensors
        return tensors, sys.getallocatedblocks(), bytes_in_use()

    gc.freeze()  # what exists already need not be searched
    gc.disable()
    try:
        samples = [held() for step, _ in enumerate(trained(make, 1001)) if step % 100 == 0]
    finally:
        gc.enable()
    tensors, objects, size = np.diff(samples[1:], axis=0).T
    assert not tensors.any()
    # The allocators' free lists fill for a while. A leak would add to every hundred steps, and on
    # every other step it would be 50 objects, or as many of malloc's 32 bytes.
    assert objects.min() < 50
    assert size.min() < 50 * 32
