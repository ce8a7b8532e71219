import pytest

import fastdiff
from fastdiff.training._request import Request
from tests.tables.samples import QUICK, customers

ABOUT_READING = {"test_list_columns", "test_pyg", "test_roles", "test_understanding"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def one_network_where_tables_are_only_read(request, monkeypatch):
    """The blend takes five times as long, and changes nothing about how a table is understood."""
    if request.path.stem in ABOUT_READING:
        monkeypatch.setattr(Request, "blends", False)


@pytest.fixture(scope="session")
def churn_run(tmp_path_factory):
    """Two seeds, with baselines. Tests must not change its folder."""
    out, options = tmp_path_factory.mktemp("churn"), QUICK | {"baselines": True}
    return fastdiff.fit(*customers(), target="churn", out=out, runs=2, epochs=30, **options)
