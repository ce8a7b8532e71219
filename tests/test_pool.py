"""Reusing large buffers must never show in a result."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fastdiff import Graph, _memory, _native, _pool, ops

MIB = 2**20
ROWS = 4 * MIB // 256  # of 64 columns


@pytest.fixture
def pool(monkeypatch):
    pool = _pool.Pool(64 * MIB)
    for module in (_native, _memory):
        monkeypatch.setattr(module, "pool", pool)
    return pool


@pytest.fixture(scope="module")
def shift():
    nodes = torch.arange(ROWS)
    graph = Graph(torch.stack([nodes, nodes.roll(-1)])).prepare()
    return lambda x: ops.spmm(x, graph, norm=None)


def test_a_buffer_returns_with_the_last_view_of_it(pool, shift):
    x = torch.randn(ROWS, 64)
    first = shift(x)
    address, kept = first.data_ptr(), first[:3].numpy()
    del first
    second = shift(-x)
    assert second.data_ptr() != address
    assert torch.equal(torch.from_numpy(kept), x.roll(1, 0)[:3])
    del kept
    assert shift(x).data_ptr() == address


def test_a_result_is_an_ordinary_tensor(pool, shift):
    x = torch.randn(ROWS, 64, requires_grad=True)
    out = shift(x)
    assert pool.lent_bytes > 0
    out.relu_().sum().backward()
    assert torch.equal(x.grad, (x > 0).float())
    out, file = out.detach(), io.BytesIO()
    torch.save(out, file)
    file.seek(0)
    for same in (torch.load(file), copy.deepcopy(out), out.share_memory_()):
        assert torch.equal(same, x.roll(1, 0).relu())


def test_autograd_sums_gradients_in_a_pooled_buffer(pool, shift):
    x = torch.randn(ROWS, 64, requires_grad=True)
    (grad,) = torch.autograd.grad([shift(x), shift(x)], x, [x, x])
    assert torch.equal(grad, 2 * x.roll(-1, 0))
    assert pool.lent_bytes == grad.nbytes  # a sum out of place would be torch's


@pytest.mark.parametrize(("size", "lent"), [(MIB - 4, 0), (MIB, 2 * MIB), (3 * MIB, 4 * MIB)])
def test_buffers_are_whole_huge_pages_from_one_mebibyte_on(pool, size, lent):
    tensor = _native.empty(torch.ones(1), [size // 4])
    assert (tensor.nbytes, pool.lent_bytes) == (size, lent)


def test_idle_buffers_stay_within_the_limit(pool):
    held = [pool.take(20 * MIB) for _ in range(5)]
    assert pool.lent_bytes == 100 * MIB
    del held
    assert (pool.lent_bytes, pool.idle_bytes) == (0, 60 * MIB)


def test_sizes_that_never_repeat_do_not_pile_up(pool):
    for size in (24, 18, 12, 8, 4):
        pool.take(size * MIB)
        assert pool.idle_bytes <= 1.125 * 24 * MIB


def test_threads_never_share_a_buffer(pool):
    def keeps_its_mark(mark):
        tensor = _native.empty(torch.ones(1), (ROWS, 64)).fill_(mark)
        return bool((tensor == mark).all())

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(keeps_its_mark, range(100)))
    assert pool.lent_bytes == 0


@pytest.mark.parametrize("measure", [_memory.used_bytes, _memory.available_bytes])
def test_idle_buffers_do_not_count_as_used(pool, measure):
    pool.take(8 * MIB)
    assert pool.idle_bytes == 8 * MIB
    measure()
    assert pool.idle_bytes == 0


def test_a_request_beyond_any_memory_fails_as_in_torch(pool):
    with pytest.raises(RuntimeError, match="allocate"):
        _native.empty(torch.ones(1), (2**29, 2**29))


def test_a_limit_of_zero_leaves_allocation_to_torch(pool, shift, monkeypatch):
    monkeypatch.setenv(_pool.LIMIT_VARIABLE, "0")
    pool.limit = _pool._limit()
    assert shift(torch.ones(ROWS, 64)).untyped_storage().resizable()


@pytest.mark.parametrize("given", ["2G", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, given):
    monkeypatch.setenv(_pool.LIMIT_VARIABLE, given)
    with pytest.raises(ValueError, match=f"FASTDIFF_POOL_GIB must be a number .* got '{given}'"):
        _pool._limit()
