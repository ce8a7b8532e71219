import pytest

import fastdiff
from tests.tables.samples import QUICK, assay, communities, customers


@pytest.fixture(autouse=True)
def _in_every_test(scratch_folder, no_curves):
    pass


@pytest.fixture(scope="session")
def churn_run(tmp_path_factory):
    """Two seeds, with baselines. Tests must not change its folder."""
    out, options = tmp_path_factory.mktemp("churn"), QUICK | {"baselines": True}
    return fastdiff.fit(*customers(), target="churn", out=out, runs=2, epochs=30, **options)


@pytest.fixture(scope="session")
def assay_run(tmp_path_factory):
    pytest.importorskip("rdkit")
    out = tmp_path_factory.mktemp("assay")
    options = {"target": ["logS", "active"], "split": "random", "settings": {"batch_size": 16}}
    return fastdiff.fit(
        molecules=assay(), out=out, epochs=25, model="adit-series", **options, **QUICK
    )


@pytest.fixture(scope="session")
def friends():
    return communities(120, 0.5, 0.005, count=6)[1]


@pytest.fixture(scope="session")
def link_run(friends, tmp_path_factory):
    out = tmp_path_factory.mktemp("links")
    return fastdiff.fit(edges=friends, task="link", out=out, epochs=6, **QUICK)
