"""The trainer on a GPU: it waits once an epoch, checks solves at that wait, and captures steps."""

import warnings
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

from fastdiff.ops.adit import checks, watch_paths
from fastdiff.ops.reference.system import Stalled, TooSharp
from fastdiff.training import Experiment, Task, Trainer, _capture, _trainer, load_preset
from tests.emulator.backend import GPU_BACKENDS, on_backends
from tests.emulator.waits import Synchronized, no_synchronization
from tests.tables.samples import customers, read_tables
from tests.training.samples import make_dataset

RUNS = {
    "series": ("twitch", "adit-series", "node-binary", {}),
    "inverse": ("twitch", "adit-inverse", "node-classification", {"batch_norm": True}),
    "hidnet": ("cora", "hidnet", "node-classification", {"steps": 2}),
    "bf16": ("twitch", "adit-series", "node-regression", {"precision": "bf16", "averaging": 0.5}),
    "molecules": ("bace", "adit-series", "graph-multilabel", {"batch_size": 14}),
    "molecules-inverse": ("bace", "adit-inverse", "graph-multilabel", {"batch_size": 14}),
}


def trainer_of(name, device):
    torch.manual_seed(0)
    if name == "table":
        dataset, _ = read_tables(*customers(60), target="churn")
        settings = load_preset(dataset, "adit-inverse", {"hidden_channels": 16})
        experiment = Experiment(settings, dataset, device)
        return Trainer(experiment.build_model, experiment.task, settings.schedule, 0)
    preset, model, kind, changes = RUNS[name]
    settings = load_preset(preset, model, {"hidden_channels": 16} | changes)
    task = Task(make_dataset(kind, counts=(28, 8, 8)), device)
    return Trainer(
        lambda: settings.build_model(**task.dimensions).to(device), task, settings.schedule, 0
    )


def outcome(trainer, epochs=4):
    history = [trainer.advance() for _ in range(epochs)]
    return history, trainer.snapshot().groups


def assert_same(found, expected):
    assert found[0] == expected[0]
    torch.testing.assert_close(found[1], expected[1], rtol=0, atol=0)


def eagerly(name, device, epochs=4):
    trainer = trainer_of(name, device)
    trainer._async_from = torch.inf
    return outcome(trainer, epochs)


@on_backends(*GPU_BACKENDS)
@pytest.mark.parametrize("name", [*RUNS, "table"])
@pytest.mark.slow(keep=3)
def test_an_epoch_waits_once(backend, name):
    trainer, to_host = trainer_of(name, backend), _trainer.to_host
    for _ in range(2):  # these prepare and capture
        trainer.advance()
    with ExitStack() as ban:
        ban.enter_context(_capture.forbidding_syncs() if backend.type == "cuda" else no_waits())

        def wait(tensors):
            ban.close()
            return to_host(tensors)

        with mock.patch.object(_trainer, "to_host", side_effect=wait) as waits:
            trainer.advance()
    assert waits.call_count == 1


def no_waits():
    stack = ExitStack()
    stack.enter_context(no_synchronization())
    stack.enter_context(mock.patch.object(torch.Tensor, "cpu", side_effect=Synchronized))
    return stack


@on_backends(*GPU_BACKENDS)
@pytest.mark.filterwarnings("ignore:ADiT-Inverse runs in float64")
@pytest.mark.parametrize("name", ["inverse", "molecules-inverse"])
@pytest.mark.parametrize("failure", [TooSharp, checks.QueriesCancel, Stalled])
@pytest.mark.slow(keep=1)
def test_a_failed_check_undoes_the_epoch(backend, name, failure):
    """In the second epoch the first solve fails, and the layer must fall back to another solver."""
    real, seen = checks._verify, []

    def first_fails(system, sums, *rest):
        seen.append(sums.tobytes())
        if seen[-1] == seen[0] and (seen.count(seen[0]) <= attempts):
            raise failure
        real(system, sums, *rest)

    outcomes = []
    for attempts in (1, 2):  # a late check fails, and then fails again when it is made at once
        trainer = trainer_of(name, backend)
        trainer._async_from = torch.inf if attempts == 1 else 1
        trainer.advance()
        seen.clear()
        with mock.patch.object(checks, "_verify", first_fails), watch_paths() as paths:
            outcomes.append(outcome(trainer, 1))
        assert seen.count(seen[0]) >= attempts
        assert any("rescue" in path for path in paths) == (failure is Stalled)
    assert_same(*outcomes)


def like_a_cuda_graph(work, device):
    """Stands in for a capture. Each replay writes its results to the same tensors."""
    result = work()

    def replay():
        for old, new in zip(tree_leaves(result), tree_leaves(work()), strict=True):
            if isinstance(old, torch.Tensor):
                old.copy_(new)
        return result

    return replay


def with_frozen_dropout(work, device):
    def replay(once=like_a_cuda_graph(work, device)):  # noqa: B008
        with torch.random.fork_rng([]):
            return once()

    return replay


def without_effect(work, device):
    result = work()
    return lambda: result


def failing(work, device):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.fixture
def capture_with(monkeypatch):
    monkeypatch.setattr(_capture, "can_capture", lambda device: True)
    return lambda record: monkeypatch.setattr(_capture, "record", record)


def replayed(trainer):
    return [getattr(part, "replay", None) is not None for part in trainer._async_phases]


@on_backends(*GPU_BACKENDS)
@pytest.mark.parametrize("name", ["inverse", "hidnet", "bf16", "table", "molecules"])
@pytest.mark.slow(keep=2)
def test_replayed_epochs_equal_eager_ones(backend, name, capture_with):
    if backend.type != "cuda":
        capture_with(like_a_cuda_graph)
    expected, trainer = eagerly(name, backend, 3), trainer_of(name, backend)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        found = outcome(trainer, 3)
    assert replayed(trainer) == [name != "molecules", True]
    assert_same(found, expected)


@on_backends("emulator")
@pytest.mark.parametrize("record", [with_frozen_dropout, without_effect, failing])
@pytest.mark.slow(keep=1)
def test_a_bad_capture_leaves_no_trace(backend, record, capture_with):
    capture_with(record)
    expected, trainer = eagerly("series", backend, 3), trainer_of("series", backend)
    with pytest.warns(RuntimeWarning, match="without a CUDA graph"):
        assert_same(outcome(trainer, 3), expected)
    assert not replayed(trainer)[0]


@on_backends(*GPU_BACKENDS)
@pytest.mark.slow
def test_a_captured_run_resumes_exactly(backend, capture_with):
    if backend.type != "cuda":
        capture_with(like_a_cuda_graph)
    first = trainer_of("series", backend)
    outcome(first, 2)
    snapshot, expected = first.snapshot(), outcome(first, 2)
    second = trainer_of("series", backend)
    second.restore(snapshot)
    assert_same(outcome(second, 2), expected)
