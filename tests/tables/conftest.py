import pytest

import fastdiff
from tests.tables.samples import QUICK, customers


@pytest.fixture(autouse=True)
def _in_every_test(scratch_folder, no_curves):
    pass


@pytest.fixture(scope="session")
def churn_run(tmp_path_factory):
    """Two seeds, with baselines. Tests must not change its folder."""
    out, options = tmp_path_factory.mktemp("churn"), QUICK | {"baselines": True}
    return fastdiff.fit(*customers(), target="churn", out=out, runs=2, epochs=30, **options)
