"""The schedule of runs, with timers that return fixed times."""

from functools import partial

from fastdiff.bench.timing import MIN_RUNS, OURS, interleave


def schedule(costs, seconds, compiled=()):
    order = []

    def timer(name):
        order.append(name)
        return costs[name]

    first_runs = {name: cost for name, cost in costs.items() if name not in compiled}
    return interleave({name: partial(timer, name) for name in costs}, first_runs, seconds), order


def test_runs_alternate_until_the_time_is_spent():
    _, order = schedule({OURS: 1, "a": 2}, seconds=16)
    assert order == [OURS, "a"] * 5


def test_contenders_get_the_least_number_of_runs_whatever_the_budget():
    _, order = schedule({OURS: 50, "a": 10, "b": 11}, seconds=0)
    assert order == [OURS, "a", "b"] * MIN_RUNS


def test_a_far_slower_baseline_is_recorded_but_not_run_again():
    times, order = schedule({OURS: 1, "a": 2, "slow": 100}, seconds=9)
    assert "slow" not in order
    assert times["slow"] == [100]


def test_a_compiled_baseline_is_never_judged_by_its_warm_up():
    times, _ = schedule({OURS: 1, "a": 20, "compiled": 5}, seconds=0, compiled=["compiled"])
    assert times == {OURS: [1] * MIN_RUNS, "a": [20], "compiled": [5] * MIN_RUNS}
