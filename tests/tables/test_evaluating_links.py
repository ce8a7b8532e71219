"""In a random graph nothing tells links from non-links, so a fair ROC-AUC is a half."""

import numpy as np
import pandas as pd
import pytest

import fastdiff


def random_pairs(seed):
    ends = np.random.default_rng(seed).integers(400, size=(2000, 2))
    return pd.DataFrame(ends[ends[:, 0] != ends[:, 1]], columns=["source", "dest"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {"model": "gcn", "epochs": 2, "baselines": False, "quiet": True}
    out = tmp_path_factory.mktemp("links")
    return fastdiff.fit(edges=random_pairs(0), task="link", out=out, **options)


def test_drawn_non_links_are_scored_as_the_links_are(run):
    scores = run.evaluate(edges=random_pairs(0), quiet=True)
    assert scores["roc_auc"] == pytest.approx(0.5, abs=0.04)


def test_given_non_links_are_scored_as_the_links_are(run):
    pairs = pd.concat([random_pairs(0).assign(link=1), random_pairs(1).assign(link=0)])
    scores = run.evaluate(edges=random_pairs(0), pairs=pairs, quiet=True)
    assert scores["roc_auc"] == pytest.approx(0.5, abs=0.04)
