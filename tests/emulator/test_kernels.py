"""The shapes at which the CUDA kernels take another branch, in the emulator and on a GPU."""

import mmap
from unittest import mock

import pytest
import torch

from fastdiff import _native, ops
from fastdiff.graph._hubs import plan_hubs
from fastdiff.kernels.activation import Centered, activate
from fastdiff.models import HiDNet
from fastdiff.nn import ADiTConv
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.emulator.backend import GPU_BACKENDS, emulated, on_backends
from tests.graphs import CASES, Case, on_graphs
from tests.ops.calls import inputs, on_ops, run

on_kernels = on_backends("emulator", "cuda")
ALL_TYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


def with_degrees(degrees, nodes):
    """The first nodes gather from this many others, and their neighbours gather from them."""
    targets = torch.repeat_interleave(torch.tensor(degrees))
    sources = len(degrees) + torch.arange(len(targets)) % (nodes - len(degrees))
    return graphs.both_ways(Case(torch.stack([sources, targets]), nodes))


HUBS = with_degrees([129, 128, 0, 192, 193], 200)


@pytest.mark.parametrize("lengths", [[128, 129, 0, 5], [3, 10**6, 0, 4097], [9000, 1, 1, 1]])
def test_pieces_cover_each_hub_once(lengths):
    lengths = torch.tensor(lengths + [1] * 10**5)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    hubs = plan_hubs(offsets, int(offsets[-1]))
    starts, _, counts, rows = hubs.rows.long().T
    assert torch.equal(rows, lengths.argsort(descending=True, stable=True))
    whole = lengths[rows] <= 128
    assert torch.equal(starts[whole], offsets[rows[whole]])
    assert torch.equal(counts[whole], lengths[rows[whole]])
    for first, _, count, row in hubs.rows[~whole]:
        piece_starts, _, sizes, owners = hubs.pieces[first : first - count].T
        assert (owners == row).all()
        assert torch.equal(piece_starts, offsets[row] + sizes.cumsum(0) - sizes)
        assert sizes.sum() == lengths[row]
        assert sizes.min() > 0
        assert max(sizes.max(), len(sizes)) <= max(64, float(lengths[row]) ** 0.5 + 2)


def test_an_evenly_dense_graph_has_no_hubs():
    assert plan_hubs(torch.arange(11) * 500, 5000) is None


@on_kernels
@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 35, 40, 136])
def test_hubs_at_every_thread_group_size(backend, dtype, width):
    graph = HUBS.graph(backend)
    assert graph._plain.entries().layout.hubs.pieces[:, 3].unique().tolist() == [0, 3, 4]
    assert_matches(
        lambda x, w: ops.spmm(x, HUBS.graph(backend, w)),
        lambda x, w: dense.adjacency(HUBS, w, "sym") @ x,
        [randn(200, width), HUBS.weights()],
        backend,
        dtype,
    )
    for flux in ("paper", "g3"):
        settings = (0.2, 0.7, 0.3, 1.0, 1, flux)
        assert_matches(
            lambda x, settings=settings: ops.dmp(x, graph, *settings),
            lambda x, settings=settings: dense.dmp(HUBS, HUBS.ones(x), x, *settings),
            [randn(200, width)],
            backend,
            dtype,
        )


@on_backends(*GPU_BACKENDS)
@pytest.mark.parametrize(
    ("sizes", "depth", "width"),
    [
        ((64, 128, 1, 63), 16, 64),  # graphs that end where tiles do
        ((200,), 81, 65),  # too wide for the step kernel to multiply
        ((900, 1, 135), 5, 2),  # several chunks of a summary
        ((65, 129, 3), 130, 70),  # dense blocks of several tiles
    ],
    ids=str,
)
def test_attention_across_tiles(backend, sizes, depth, width):
    case = graphs.batched(*(graphs.star(size) for size in sizes))
    graph, n = case.graph(backend), case.num_nodes
    qkx = [randn(n, 1, depth), randn(n, 1, depth), randn(n, width)]
    for op, formula, settings in (
        (ops.advective_series, dense.series, (0.5, 2)),
        (ops.advective_solve, dense.solve, (0.5, 1.0)),
    ):
        assert_matches(
            lambda q, k, x, op=op, settings=settings: op(q, k, x, graph, *settings),
            lambda q, k, x, f=formula, settings=settings: f(case, case.ones(x), q, k, x, *settings),
            qkx,
            backend,
            torch.float32,
        )


@on_backends(*GPU_BACKENDS)
@on_ops()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_that_would_be_aligned_but_for_the_pointer(backend, call, dtype):
    case = CASES["hub"]
    leaves, graph = inputs(case, backend, dtype, depth=8, width=8), case.graph(backend)
    shifted = [t.new_empty(t.numel() + 1)[1:].view_as(t).copy_(t.detach()) for t in leaves]
    found = run(call, [t.requires_grad_() for t in shifted], graph)
    for ours, aligned in zip(found, run(call, leaves, graph), strict=True):
        assert (ours - aligned).norm() <= 16 * torch.finfo(dtype).eps * aligned.norm()


@on_backends(*GPU_BACKENDS)
@on_ops()
@on_graphs("hub", "large-batch", "small-batch")
def test_the_same_bits_in_whatever_order_threads_run(backend, call, case):
    leaves = inputs(case, backend)
    first, second = (run(call, leaves, case.graph(backend)) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@on_backends(*GPU_BACKENDS)
@on_ops()
def test_offsets_beyond_32_bits(backend, call):
    """Rows lie far apart, in memory that is otherwise never touched."""
    case, stride = CASES["directed"], 2**31 // 40 // 8 * 8
    leaves, graph = inputs(case, backend, torch.bfloat16, 8, 8), case.graph(backend)
    size = case.num_nodes * stride
    if backend.type == "cuda":
        if torch.cuda.mem_get_info()[1] < 4 * size:
            pytest.skip("needs more GPU memory")
        memory = leaves[0].new_empty(size)
    else:
        pages = mmap.mmap(-1, 2 * size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory = torch.frombuffer(pages, dtype=torch.bfloat16)
    spread = [
        memory.as_strided(t.shape, (stride, *t.stride()[1:]), 16 * i).copy_(t.detach()).detach()
        for i, t in enumerate(leaves)
    ]
    found = run(call, [t.requires_grad_() for t in spread], graph)
    torch.testing.assert_close(found, run(call, leaves, graph))


@on_kernels
@pytest.mark.slow
def test_float16_holds_a_graph_of_more_nodes_than_it_can_count(backend):
    graph, conv = graphs.star(70_000).graph(backend), ADiTConv(16, order=1).to(backend).half()
    x = (torch.randn(70_000, 16, device=backend) + 1).half()
    with torch.no_grad():
        half, single = conv(x, graph), conv.float()(x.float(), graph)
    assert (half - single).norm() <= 2 * torch.finfo(torch.float16).eps * single.norm()


@on_backends("emulator")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("classes", [3, 6, 7, 47])
def test_hidnet_sweeps_whole_vectors(backend, dtype, classes):
    model, x = HiDNet(5, 8, classes, steps=2).to(dtype), torch.randn(30, 5, dtype=dtype)
    with mock.patch.object(
        _native.extension, "recurrence", wraps=_native.extension.recurrence
    ) as sweeps:
        assert model(x, graphs.ring(30).graph()).shape == (30, classes)
    assert {call.args[2][0][0].nbytes % 16 for call in sweeps.call_args_list} == {0}


@pytest.mark.parametrize("width", [7, 136])
@pytest.mark.parametrize("rectify", [True, False])
def test_dropout_masks_equal_those_of_the_cpu(width, rectify):
    ones, x = torch.ones(width), torch.randn(50, width)
    arguments = Centered(x, None, 0 * ones), ones, ones, 0.4, torch.tensor([7]), rectify
    expected = activate(*arguments)
    with emulated():
        assert _native.target(ones)[0] == "cuda"
        torch.testing.assert_close(activate(*arguments), expected)
