"""The splits, scalers and categories that scikit-learn fits."""

import numpy as np
import pandas as pd

from fastdiff.tables._features import MAX_CATEGORIES, Encoder
from fastdiff.tables._splitter import Splitter


def test_each_part_has_its_share_of_each_class_even_beside_a_class_of_one():
    strata = np.repeat([0, 1, 2, 3, np.nan], [600, 300, 99, 1, 10])
    parts = Splitter(~np.isnan(strata), 0.15, seed=0).stratified(strata)
    assert (parts[-10:] == -1).all()
    for part, share in enumerate([0.7, 0.15, 0.15]):
        counts = np.bincount(strata[parts == part].astype(int), minlength=4)
        np.testing.assert_allclose(counts, share * np.array([600, 300, 99, 1]), atol=1)


def test_columns_with_and_without_blanks_get_their_own_mean_and_deviation():
    random = np.random.default_rng(0)
    values = {name: random.normal(10 * n, n, 50) for n, name in enumerate("abc", start=1)}
    values["b"][::4] = np.nan
    for column in Encoder.fit(values, np.ones(50, bool)).columns:
        expected = np.nanmean(values[column.name]), np.nanstd(values[column.name])
        np.testing.assert_allclose((column.shift, column.scale), expected)


def test_the_commonest_categories_are_kept_and_of_equals_the_first():
    names = [f"c{number:03}" for number in range(300)]
    keys = pd.Series([*names, *names, "c299", "once"])
    (column,) = Encoder.fit({"kind": keys}, np.ones(len(keys), bool)).columns
    assert column.vocabulary == [*names[: MAX_CATEGORIES - 1], "c299"]
