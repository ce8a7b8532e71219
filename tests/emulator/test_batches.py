"""A training step on many graphs, counted in the emulator."""

from collections import Counter
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fastdiff.graph import _tensors
from fastdiff.training import Experiment, Task, _trainer, load_preset
from tests.emulator.backend import controls, on_backends
from tests.emulator.waits import Synchronized, no_synchronization
from tests.tiny_data import write_tiny_data
from tests.training.samples import make_dataset


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if not (func.is_view or "empty" in name):
            self.counts[name] += 1
        return func(*args, **(kwargs or {}))


@on_backends("emulator")
@pytest.mark.parametrize(
    ("preset", "model", "level"),
    [("bace", "adit-series", "graph"), ("ham", "adit-series", "edge"), ("bace", "gcn", "node")],
)
def test_a_step_neither_waits_nor_sorts_nor_validates(backend, preset, model, level):
    settings = load_preset(preset, model, {"hidden_channels": 16})
    dataset = make_dataset(f"{level}-regression")
    task = Task(dataset, backend)
    network = settings.build_model(**task.dimensions)
    optimizer, batches = _trainer._adam(network, settings.schedule), task.batches(15)
    _trainer._step(optimizer, task.loss(network, next(batches)), [])  # prepares all the graphs
    with (
        no_synchronization(),
        mock.patch.object(torch.Tensor, "numpy", side_effect=Synchronized),
        mock.patch.object(_tensors.validation, "check_edges", side_effect=AssertionError),
        Ops() as ops,
    ):
        losses = [_trainer._step(optimizer, task.loss(network, batch), []) for batch in batches]
    assert len(losses) == 3 and torch.stack(losses).isfinite().all()
    assert not [name for name in ops.counts if "sort" in name]


@on_backends("emulator")
def test_a_batch_takes_few_launches(backend):
    dataset = make_dataset("graph-regression")
    batches = Task(dataset, backend).batches(15)

    def assemble():
        graph = next(batches)[0].graph.prepare("sym")
        graph.edge_adjacency("sym", torch.float32).sparse()

    assemble()
    before = controls().emulator_launches()
    with Ops() as ops:
        assemble()
    assert controls().emulator_launches() - before + ops.counts.total() <= 30


@on_backends("emulator")
def test_a_step_of_bace_takes_about_100_launches(backend, tmp_path, monkeypatch):
    write_tiny_data(tmp_path, monkeypatch)
    settings = load_preset("bace")
    experiment = Experiment(settings, settings.load_dataset(tmp_path), backend)
    task, network = experiment.task, experiment.build_model()
    optimizer, batches = _trainer._adam(network, settings.schedule), task.batches(8)
    _trainer._step(optimizer, task.loss(network, next(batches)), [])
    before = controls().emulator_launches()
    with Ops() as ops:
        _trainer._step(optimizer, task.loss(network, next(batches)), [])
    assert controls().emulator_launches() - before + ops.counts.total() <= 110
