"""The cases of `fastdiff bench` under pytest-benchmark, with one table per case."""

import pytest

from fastdiff._device import resolve_device
from fastdiff.bench.graphs import Source
from fastdiff.bench.runner import require_equal, warm_up
from fastdiff.bench.timing import MAX_RUNS, MIN_RUNS, OURS, time_once


@pytest.fixture(scope="session")
def our_results():
    """Those of the latest case only, since each can take hundreds of megabytes."""
    return {}


def test_speed(benchmark, pytestconfig, our_results, case, name):
    options = pytestconfig.option
    device = resolve_device(options.device)
    data = case.graph(Source(options.dataset, scale=options.scale)).clone().to(device)
    run, seconds, result = warm_up(case, name, data)
    if case not in our_results:
        our_results.clear()
        our_results[case] = result if name == OURS else warm_up(case, OURS, data)[2]
    if name != OURS:
        require_equal(case, name, result, our_results[case])
    del result

    benchmark.group = f"{case.title} ({data.label})"
    rounds = min(max(MIN_RUNS, int(float(options.benchmark_max_time) / seconds)), MAX_RUNS)
    benchmark.pedantic(lambda: time_once(run, device)[0], rounds=rounds)
