"""`--quick` thins grids of parameters, and loses no value unless a test is marked slow."""

import pytest

from tests.quick import quick

SUITE = """
import pytest

def test_plain(): ...

@pytest.mark.slow
def test_slow(): ...

@pytest.mark.slow(keep=2)
@pytest.mark.parametrize("preset", range(9))
def test_sampled(preset): ...

@pytest.mark.parametrize("a, b", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_rows(a, b): ...

@pytest.mark.parametrize("backend", ["avx2", "emulator", "cuda"])
@pytest.mark.parametrize("norm", ["sym", "row"])
@pytest.mark.parametrize("width", range(5))
def test_grid(backend, norm, width): ...
"""


@pytest.fixture
def kept(pytester):
    pytester.makeini("[pytest]\nmarkers = slow")
    return quick(pytester.getitems(SUITE))


def test_only_grids_and_slow_tests_are_thinned(kept):
    names = [item.originalname for item in kept if item.originalname != "test_grid"]
    assert names == ["test_plain", *["test_sampled"] * 2, *["test_rows"] * 4]


def test_every_value_runs_without_a_gpu(kept):
    grid = [item.callspec.params for item in kept if item.originalname == "test_grid"]
    run = [case for case in grid if case["backend"] != "cuda"]
    assert sorted(case["width"] for case in run) == [0, 1, 2, 3, 4]
    assert {case["norm"] for case in run} == {"sym", "row"}
    assert {case["backend"] for case in run} == {"avx2", "emulator"}
