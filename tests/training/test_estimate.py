import re
from dataclasses import replace

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch_geometric.data import Data

from fastdiff import fit
from fastdiff._pool import pool
from fastdiff.datasets import Dataset
from fastdiff.models import MODELS
from fastdiff.training import Experiment, _estimate, _probe, load_preset
from tests import graphs
from tests.emulator.backend import on_backends, posing_as
from tests.tables.samples import QUICK, customers


def experiment(model, nodes, count=1, **changes):
    """On `count` copies of one graph."""
    size, ids = nodes // count, torch.arange(nodes)
    edges = graphs.undirected(size, 4 * size).edge_index[:, None] + ids[::size, None]
    data = Data(torch.randn(nodes, 20), edges.flatten(1), y=ids % 8, batch=ids // size)
    dataset = Dataset.transductive(data, *(ids[part::3] for part in range(3)))
    settings = load_preset("ogbn-products", model, {"epochs": 2, "hidden_channels": 64} | changes)
    return Experiment(settings, dataset, "cpu")


def estimate(run):
    splits = {name: [examples] for name, [(examples, _)] in run.task._views.items()}
    return replace(
        _estimate.estimate_memory(run.build_model, splits, run.settings.schedule), held=0
    )


def check(run):
    return run.task.check_memory(run.build_model, run.settings.schedule)


def allocated_peak(run):
    """By torch's own record of its allocator."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        run.train(0)
    events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(sizes).cumsum(0).max())


@pytest.mark.parametrize(
    ("model", "nodes", "changes"),
    [
        ("adit-series", 20_000, {}),
        ("adit-series", 20_000, {"order": 3, "num_layers": 2, "batch_nodes": 10_000}),
        ("adit-series", 60_000, {"count": 2_000, "batch_size": 100, "hidden_channels": 16}),
        ("adit-inverse", 8_000, {}),
        ("hidnet", 40_000, {}),
        ("gat", 8_000, {}),
        ("graphtrans", 2_000, {"dropout": 0.1}),
    ],
)
@pytest.mark.slow(keep=2)
def test_the_estimate_is_near_what_is_allocated(model, nodes, changes, monkeypatch):
    monkeypatch.setattr(_estimate, "partition_bytes", lambda edges: 0)  # which torch cannot see
    monkeypatch.setattr(pool, "limit", 0)  # nor the pool's buffers
    if model == "graphtrans":  # whose memory is quadratic
        monkeypatch.setattr(_probe, "_SMALL", 503)
    run = experiment(model, nodes, **changes)
    assert estimate(run).peak == pytest.approx(allocated_peak(run), rel=0.25)


@on_backends("emulator")
@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.slow
def test_scratch_per_multiprocessor_is_not_scaled_with_the_graph(backend, count, monkeypatch):
    monkeypatch.setattr(_probe, "_SMALL", 251)
    monkeypatch.setattr(_probe, "_LARGE", 1021)
    run = experiment("adit-series", 100_000, count, hidden_channels=32)
    on_two = estimate(run).step
    with posing_as("H100"):
        assert on_two < estimate(run).step < 1.05 * on_two


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_estimated_and_draws_nothing(model, communities):
    run, state = Experiment(load_preset("cora", model), communities, "cpu"), torch.get_rng_state()
    assert check(run).startswith("about")
    assert torch.equal(torch.get_rng_state(), state)


def test_a_refusal_names_batches_that_fit(monkeypatch):
    settings = {"order": 3, "hidden_channels": 128}
    run = experiment("adit-series", 20_000, **settings)
    room = 0.6 * estimate(run).peak
    monkeypatch.setattr(_estimate, "available_bytes", lambda device: room)
    monkeypatch.setattr(_estimate, "used_bytes", lambda device: 0)
    with pytest.raises(MemoryError, match=r"needs about .* on cpu.*hidden_channels") as refusal:
        check(run)
    (nodes,) = re.findall(r"--batch-nodes (\d+)", str(refusal.value))
    assert check(experiment("adit-series", 20_000, batch_nodes=nodes, **settings))
    room /= 5  # now not even evaluation fits
    with pytest.raises(MemoryError, match="Options: a smaller model"):
        check(run)


def test_a_refusal_names_a_stated_limit_that_the_process_already_exceeds(monkeypatch):
    run = experiment("adit-series", 200)
    monkeypatch.setenv("FASTDIFF_MEMORY_GIB", "0.01")
    with pytest.raises(MemoryError, match=r"but 0\.01 GiB is available"):
        check(run)


def test_an_absurd_model_is_refused_before_it_is_built(tmp_path):
    with pytest.raises(MemoryError, match="training needs over"):
        settings = {"hidden_channels": 10**6}
        fit(*customers(60), target="churn", settings=settings, out=tmp_path / "run", **QUICK)
    assert not list(tmp_path.iterdir())


def test_a_baseline_that_outgrows_a_small_model_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(_estimate, "available_bytes", lambda device: 250_000)
    monkeypatch.setattr(_estimate, "used_bytes", lambda device: 0)
    options = QUICK | {"target": "churn", "epochs": 1, "settings": {"hidden_channels": 2}}
    fit(*customers(200), out=tmp_path / "alone", **options)
    with pytest.raises(MemoryError, match="baselines=False"):
        fit(*customers(200), out=tmp_path / "run", **options | {"baselines": True})
    assert not (tmp_path / "run").exists()
