import pytest

from fastdiff.accelerated._dispatch import LEAST_WORK


@pytest.fixture(autouse=True)
def small_graphs_are_served(monkeypatch):
    for device in LEAST_WORK:
        monkeypatch.setitem(LEAST_WORK, device, 0)
