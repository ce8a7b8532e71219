"""What only a real GPU can show."""

import subprocess
import sys
from unittest import mock

import pytest
import torch

from fastdiff import Graph, ops
from fastdiff.models import ADiT
from fastdiff.ops._dropout import dropout
from fastdiff.training._capture import Captured
from tests.emulator.backend import on_backends
from tests.emulator.steps import on_steps
from tests.graphs import CASES, on_graphs
from tests.ops.calls import inputs, on_ops, run


@on_backends("cuda")
@on_steps()
@on_graphs("hub", "large-batch", "unsorted-small-batch")
def test_a_captured_step_replays_on_new_features(backend, make_step, case):
    step, x = make_step(case, backend)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # cuBLAS must have run before a capture
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        captured = step()
    x.detach().normal_()
    graph.replay()
    for replayed, direct in zip(captured, step(), strict=True):
        torch.testing.assert_close(replayed, direct, rtol=1e-4, atol=1e-3)


@on_backends("cuda")
def test_dropout_differs_between_replays(backend):
    x = torch.ones(64, 64, device=backend)
    captured = Captured(lambda: dropout(x, 0.5), [x])
    masks = torch.stack([captured().clone() for _ in range(5)])
    assert captured.replay is not None
    assert len(masks.unique(dim=0)) == 5


@on_backends("cuda")
def test_work_that_waits_stays_eager(backend):
    x = torch.zeros(1, device=backend)
    captured = Captured(lambda: x.add_(1).item(), [x])
    assert [captured() for _ in range(3)] == [1, 2, 3]
    assert captured.replay is None


@on_backends("cuda")
def test_the_gpu_is_usable_after_a_capture_has_failed(backend):
    x = torch.zeros(1, device=backend)

    def work():
        if torch.cuda.is_current_stream_capturing():
            x.item()
        return x.add_(1) + 0 * torch.rand_like(x)

    captured = Captured(work, [x])
    with pytest.warns(RuntimeWarning, match="without a CUDA graph"):
        assert [captured().item() for _ in range(3)] == [1, 2, 3]
    torch.cuda.empty_cache()


@on_backends("cuda")
def test_training_on_the_second_gpu_leaves_the_first_alone(backend, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    program = (
        "import sys, torch; from fastdiff.cli import main; "
        "sys.exit(main(sys.argv[1:]) or torch._C._cuda_hasPrimaryContext(0))"
    )
    command = f"train synthetic-block --epochs 3 --device cuda:1 --out {tmp_path}"
    subprocess.run([sys.executable, "-c", program, *command.split()], check=True)


@on_backends("cuda")
@on_ops()
def test_kernels_run_on_the_current_stream(backend, call):
    case = CASES["hub"]
    leaves, graph = inputs(case, backend), case.graph(backend)
    expected = run(call, leaves, graph)
    late = [torch.full_like(t, torch.nan) for t in leaves]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would now read the NaNs
        late = [
            t.copy_(leaf.detach()).requires_grad_() for t, leaf in zip(late, leaves, strict=True)
        ]
        found = run(call, late, graph)
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected)


@on_backends("cuda")
def test_a_cache_is_finished_before_another_stream_reads_it(backend):
    case = CASES["hub"]
    graph, x = case.graph(backend).prepare("row"), torch.randn(case.num_nodes, 8, device=backend)
    expected = ops.spmm(x, case.graph(backend), "sym")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        ops.spmm(x, graph, "sym")  # which normalizes behind the sleep
    with torch.cuda.stream(torch.cuda.Stream()):
        found = ops.spmm(x, graph, "sym")
    torch.cuda.synchronize()
    assert torch.equal(found, expected)


@on_backends("cuda")
@pytest.mark.parametrize("solver", ["series", "inverse"])
def test_reduce_overhead_prepares_a_graph_once(backend, solver):
    case, model = CASES["hub"], ADiT(8, 16, 3, solver=solver).to(backend)
    graph, compiled = case.graph(backend), torch.compile(model, mode="reduce-overhead")
    with mock.patch.object(Graph, "_store", side_effect=AssertionError("a new graph")):
        for _ in range(4):
            x = torch.randn(case.num_nodes, 8, device=backend)
            found = compiled(x, graph)
            torch.testing.assert_close(found, model(x, graph), rtol=1e-4, atol=1e-3)
            found.sum().backward()
            model.zero_grad()


@on_backends("cuda")
@on_ops()
def test_a_used_graph_moves_to_any_gpu(backend, call):
    case, last = CASES["unsorted-large-batch"], torch.cuda.device_count() - 1
    graph, leaves = case.graph("cpu", case.weights()), inputs(case, "cpu", torch.float64)
    expected = run(call, leaves, graph)
    moved = [t.detach().cuda(last).requires_grad_() for t in leaves]
    found = run(call, moved, graph.to(f"cuda:{last}"))
    assert found[0].device.index == last
    assert torch.cuda.current_device() == backend.index
    torch.testing.assert_close(found, expected, check_device=False)


@on_backends("cuda")
@pytest.mark.parametrize("norm", ["sym", "row"])
def test_a_normalized_matrix_has_the_same_bits_as_on_the_cpu(backend, norm):
    edges = torch.ones(300, 300).tril().nonzero().T  # which has every degree up to 300
    ours, theirs = (
        ops.spmm(torch.eye(300, device=device), Graph(edges.to(device)), norm).cpu()
        for device in (backend, "cpu")
    )
    assert torch.equal(ours, theirs)


@on_backends("cuda")
def test_more_than_2_to_the_31_entries(backend):
    if torch.cuda.mem_get_info()[1] < 30 << 30:
        pytest.skip("needs 30 GiB of GPU memory")
    nodes, width = 2**23 + 1000, 256
    ids = torch.arange(nodes, device=backend)
    graph = Graph(torch.stack([ids.flip(0), ids]))
    x = torch.randn(nodes, width, dtype=torch.bfloat16, device=backend, requires_grad=True)
    out = ops.spmm(x, graph)
    assert torch.equal(out, x.detach().flip(0))
    assert torch.equal(torch.autograd.grad(out, x, out.detach())[0], x.detach())
    del x, out
    torch.cuda.empty_cache()
