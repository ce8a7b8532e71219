"""Two and three processes compute what one does."""

from functools import cache

import pytest
import torch

from fastdiff.distributed import ALONE
from fastdiff.models import MODELS, SPLITTABLE
from tests.distributed.cases import (
    CASES,
    MAIN,
    layers_sums,
    on_emulated_gpu,
    on_unlike_processors,
    run_all_cases,
    step,
)
from tests.distributed.processes import in_process_group, launch, values
from tests.emulator.builder import build

TOLERANCE = {"float32": 1e-5, "float64": 1e-10}
MARKS = {2: (), 3: pytest.mark.slow}  # by the number of processes

alone = cache(lambda case: step(ALONE, *case))


@pytest.fixture(scope="module")
def launched():
    """Each number of processes is started once."""
    outcomes = cache(lambda size: launch(size, in_process_group, run_all_cases))
    return lambda size: values(outcomes(size))


@pytest.fixture(params=[pytest.param(size, marks=MARKS[size]) for size in CASES])
def processes(launched, request):
    return launched(request.param)


def assert_equal_to_one_process(processes, case):
    expected, tolerance = alone(case), TOLERANCE[case[2]]
    largest = max(float(g.abs().max()) for g in expected["gradients"].values() if g is not None)
    assert largest > 1e-3
    for found in (process[case] for process in processes):
        for name, scale in (("loss", 1), ("gradients", min(largest, 1)), ("buffers", 1)):
            torch.testing.assert_close(found[name], expected[name], rtol=0, atol=tolerance * scale)
        for name in ("validation", "scores"):
            torch.testing.assert_close(found[name], expected[name], rtol=0, atol=tolerance)
        torch.testing.assert_close(found, processes[0][case], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("size", "data", "model", "dtype"),
    [pytest.param(size, *case, marks=MARKS[size]) for size in CASES for case in CASES[size]],
)
def test_loss_gradients_and_scores_equal_those_of_one_process(launched, size, data, model, dtype):
    assert_equal_to_one_process(launched(size), (data, model, dtype))


def test_the_cuda_kernels_take_a_split_graph_in_the_emulator():
    build("_C")
    cases = [("directed", model, "float32") for model in (*MAIN, "hidnet-g3")]
    processes = values(launch(2, in_process_group, on_emulated_gpu, cases))
    for case in cases:
        assert_equal_to_one_process(processes, case)


def test_processes_on_unlike_processors_run_the_same_sweeps():
    cases = [("undirected", model, "float64") for model in ("inverse", "hidnet-steady")]
    processes = values(launch(2, in_process_group, on_unlike_processors, cases))
    for case in cases:
        assert_equal_to_one_process(processes, case)


def test_the_layers_rarer_forms_give_what_one_process_gets(processes):
    for process in processes:
        torch.testing.assert_close(process["layers"], layers_sums(ALONE))


def test_every_graph_is_dealt_once_and_every_process_has_one_in_each_step(processes):
    shares = [share for process in processes for share in process["graphs by step"]]
    assert all(shares) and len(shares) == 8 // len(processes) * len(processes)
    assert sorted(graph for share in shares for graph in share) == list(range(8))


def test_one_process_has_no_boundary_and_one_no_training_node(processes):
    assert processes[-1]["island"]["borrowed"] == 0
    assert len(processes) == 2 or processes[0]["island"]["borrowed"] > 0
    assert processes[0]["untrained"]["training nodes"] == 0


@pytest.mark.parametrize("model", sorted(MODELS.keys() - SPLITTABLE))
def test_a_split_graph_itself_refuses_what_would_see_only_a_part(processes, model):
    assert all("needs the whole graph" in process[model] for process in processes)


def test_dropout_differs_by_process_epoch_and_step_but_repeats(processes):
    draws = [process["draws"] for process in processes]
    assert all(first == again for first, _, again in draws)
    assert len({draw for own in draws for epoch in own for draw in epoch}) == 4 * len(processes)
    assert all(process["generator is untouched"] for process in processes)
