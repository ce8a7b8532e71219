"""The one timer: interleaved runs within a time budget."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

import torch

OURS = "fastdiff"
MIN_RUNS, MAX_RUNS = 3, 200
CONTENDER = 1.25  # a baseline within this factor of the best one may yet win

Result = TypeVar("Result")


def time_once(run: Callable[[], Result], device: torch.device) -> tuple[float, Result]:
    def wait() -> None:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    wait()
    start = time.perf_counter()
    result = run()
    wait()
    return time.perf_counter() - start, result


def interleave(
    timers: Mapping[str, Callable[[], float]], first_runs: Mapping[str, float], seconds: float
) -> dict[str, list[float]]:
    """Times each implementation in turn, for MIN_RUNS rounds and then until `seconds` are spent.

    `first_runs` holds the warm-up times, except those that include compilation. A baseline that
    cannot win stops once it has used its share of the time; if its warm-up alone did that, the
    warm-up is its one recorded run.
    """
    times: dict[str, list[float]] = {name: [] for name in timers}

    def seen(name: str) -> list[float]:
        return times[name] + ([first_runs[name]] if name in first_runs else [])

    def is_beaten(name: str) -> bool:
        if name == OURS or sum(seen(name)) <= seconds / len(timers):
            return False
        best = min(min(seen(other)) for other in timers if other != OURS and seen(other))
        return min(seen(name)) > CONTENDER * best

    for round_ in range(MAX_RUNS):
        running = [name for name in timers if not is_beaten(name)]
        if round_ >= MIN_RUNS:
            spent = sum(map(sum, times.values()))
            if spent + sum(median(seen(name)) for name in running) > seconds:
                break
        for name in running:
            times[name].append(timers[name]())
    return {name: runs or seen(name) for name, runs in times.items()}
