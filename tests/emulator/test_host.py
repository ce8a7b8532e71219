"""What the Python side must get right for a GPU, checked on the emulator's CPU tensors."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fastdiff import _device, _native, _streams, ops
from fastdiff.graph._caching import cacheable
from fastdiff.nn import ADiTConv
from fastdiff.training import load_preset, train_seed
from tests import graphs
from tests.emulator.backend import STREAM_AND_DEVICE, controls, on_backends
from tests.emulator.steps import on_steps
from tests.emulator.waits import Synchronized, no_synchronization
from tests.graphs import CASES, on_graphs
from tests.ops.calls import inputs, on_ops, run
from tests.tables.samples import customers, read_tables

on_emulator = on_backends("emulator")


@pytest.mark.parametrize(
    "action",
    [
        torch.Tensor.nonzero,
        lambda x: float(x[0]),
        lambda x: x[x > 0],
        lambda x: x.tolist(),
        lambda x: torch.equal(x, x),
        lambda x: torch.tensor([1.0], device=x.device),
    ],
)
def test_synchronization_is_noticed(action):
    x = torch.ones(3)
    with no_synchronization(), pytest.raises(Synchronized):
        action(x)


@on_emulator
@on_steps()
@on_graphs("hub", "large-batch", "unsorted-small-batch")
def test_a_step_on_a_prepared_graph_neither_synchronizes_nor_caches(backend, make_step, case):
    """What is cached during a capture holds no values until the first replay."""
    enter = cacheable.__enter__
    with mock.patch.object(cacheable, "__enter__", autospec=True, side_effect=enter) as caching:
        step, _ = make_step(case, backend)
        assert caching.called
        caching.reset_mock()
        with no_synchronization():
            assert all(gradient is not None for gradient in step())
    assert not caching.called


@on_emulator
@on_graphs("hub", "unsorted-small-batch")
def test_edge_features_synchronize_in_the_first_step_only(backend, case):
    conv, graph = ADiTConv(16, order=2, edge_dim=3), case.graph(backend).prepare("row")
    x, edge_attr = torch.randn(case.num_nodes, 16), torch.randn(graph.num_edges, 3)

    def step():
        out = conv(x, graph, edge_attr=edge_attr.requires_grad_())
        return torch.autograd.grad(out.square().sum(), edge_attr)

    first = step()
    with no_synchronization():
        second = step()
    torch.testing.assert_close(second, first)


@on_emulator
@on_ops()
@on_graphs("hub", "unsorted-large-batch", "small-batch")
def test_no_tensor_is_made_on_the_default_device(backend, call, case):
    leaves, weight = inputs(case, backend), case.weights().float().requires_grad_()
    expected = run(call, [*leaves], case.graph(backend, weight))
    try:
        torch.set_default_device("meta")
        found = run(call, leaves, case.graph(backend, weight))
    finally:
        torch.set_default_device(None)
    torch.testing.assert_close(found, expected)


@on_emulator
def test_the_current_device_is_put_back(backend):
    before = controls().emulator_launches()
    ops.spmm(torch.ones(300, 2), CASES["hub"].graph())
    assert controls().emulator_launches() == before + 2  # the hub's pieces, and the rows
    assert controls().emulator_current_device() == 0


@on_emulator
def test_a_failed_launch_raises(backend):
    with (
        mock.patch.object(_native, "_stream_and_device", lambda tensor: (0, 1)),
        pytest.raises(RuntimeError, match=r"CUDA sparse product: .* wrong stream"),
    ):
        ops.spmm(torch.ones(5, 2), graphs.ring(5).graph())
    assert controls().emulator_current_device() == 0


def test_a_gpu_that_cannot_run_the_kernels_gets_one_warning(monkeypatch):
    monkeypatch.setattr(_native, "_warned", set())
    monkeypatch.setattr(_native, "_chosen", None)
    absent = torch.device("cuda", 99)
    with pytest.warns(RuntimeWarning, match=r"CUDA kernels cannot run on cuda:99 \(.+\)") as caught:
        assert not any(_native.has_kernels(absent) for _ in range(2))
    assert len(caught) == 1


class _Streams:
    """Stands in for torch's streams and events. An event is the name of its stream."""

    def __init__(self, monkeypatch):
        self.current, self.is_capturing, self.waits = "first", False, []
        for name, value in {"_builds": {}, "_seen": {}, "_latest": 0}.items():
            monkeypatch.setattr(_streams, name, value)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: self.current, False)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: self)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: self.is_capturing)

    def record_event(self):
        return self.current

    def wait_event(self, event):
        self.waits.append((self.current, event))


@on_emulator
def test_a_stream_waits_for_another_only_after_that_has_built_a_cache(backend, monkeypatch):
    streams, graph = _Streams(monkeypatch), CASES["hub"].graph()

    def on_stream(tensor):
        _streams.current_stream(0)
        return STREAM_AND_DEVICE

    def waits(stream, norm):
        streams.current, streams.waits = stream, []
        _streams.follow_builds(torch.device("cuda", 0))
        with mock.patch.object(_native, "_stream_and_device", on_stream):
            ops.spmm(torch.ones(300, 2), graph, norm)
        return streams.waits

    assert waits("first", "sym") == []
    assert waits("second", "sym") == [("second", "first")]
    assert waits("first", "sym") == waits("second", "sym") == waits("second", "row") == []
    streams.is_capturing = True
    assert waits("first", "row") == []
    streams.is_capturing = False
    assert waits("first", "row") == [("first", "second")]


def test_the_chosen_gpu_is_made_the_current_one(monkeypatch):
    monkeypatch.setattr(_device, "resolve_device", torch.device)
    with mock.patch.object(torch.cuda, "set_device") as set_device:
        for name in ("cpu", "cuda", "cuda:1"):
            _device.claim_device(name)
    set_device.assert_called_once_with(torch.device("cuda:1"))


class _WithoutFloat64(TorchDispatchMode):
    """As an Apple GPU is."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        assert getattr(out, "dtype", None) != torch.float64, func
        return out


@pytest.mark.filterwarnings("ignore:fastdiff runs its slower")
@pytest.mark.parametrize("target", ["churn", "usage"])
@pytest.mark.parametrize("model", ["adit-series", "adit-inverse", "hidnet", "gcn"])
def test_tables_train_on_a_device_without_float64(target, model, monkeypatch):
    dataset, _ = read_tables(*customers(60), target=target)
    monkeypatch.setattr(_native, "_WITHOUT_FLOAT64", ("cpu",))
    settings = load_preset(dataset, model, {"hidden_channels": 8, "epochs": 2})
    with _native.use_backend("reference"), _WithoutFloat64():
        assert train_seed(settings, dataset).scores["test"]["loss"] > 0
