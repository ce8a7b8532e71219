"""Two and three processes against one."""

from functools import cache

import pytest
import torch

from fastdiff.distributed import ALONE
from fastdiff.models._registry import MODELS, SPLITTABLE
from tests.distributed.cases import CASES, step, survey
from tests.distributed.processes import in_team, launch, values

TOLERANCE = {"float32": 1e-5, "float64": 1e-10}

alone = cache(lambda case: step(ALONE, *case))


@pytest.fixture(scope="module", params=[2, 3])
def processes(request):
    return values(launch(request.param, in_team, survey))


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_loss_gradients_and_scores_equal_those_of_one_process(processes, case):
    expected, tolerance = alone(case), TOLERANCE[case[2]]
    largest = max(float(g.abs().max()) for g in expected["gradients"].values() if g is not None)
    assert largest > 1e-3
    for found in (process[case] for process in processes):
        for name, scale in (("loss", 1), ("gradients", min(largest, 1)), ("buffers", 1)):
            torch.testing.assert_close(found[name], expected[name], rtol=0, atol=tolerance * scale)
        for name in ("validation", "scores"):
            torch.testing.assert_close(found[name], expected[name], rtol=0, atol=tolerance)
        torch.testing.assert_close(found, processes[0][case], rtol=0, atol=0)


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
