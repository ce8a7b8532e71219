"""Vectors, lists of tokens and text as features."""

import numpy as np
import pandas as pd
import pytest

import fastdiff
from tests.tables.samples import ONE_NETWORK, customers, read_tables

NODES, EDGES = customers(60)
NODES = NODES[["id", "churn"]]
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(60, 3)).round(4)
INDICES = [sorted(RANDOM.choice(range(100, 120), 1 + n % 5, False).tolist()) for n in range(60)]


def read(cells, **options):
    NODES.assign(f=list(cells)).to_csv("n.csv", index=False)
    return read_tables("n.csv", EDGES, target="churn", **options)


def joined(rows, sign):
    return [sign.join(map(str, row)) for row in rows]


@pytest.mark.parametrize(
    "cells",
    [
        VECTORS.tolist(),
        VECTORS,
        [*map(tuple, VECTORS.tolist())],
        *(joined(VECTORS, sign) for sign in (",", ", ", " ", ";", "|")),
        *([cell.replace(".", ",") for cell in joined(VECTORS, sign)] for sign in "; "),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_a_vector_is_its_numbers(cells):
    wide = pd.concat([NODES, pd.DataFrame(VECTORS).add_prefix("f")], axis=1)
    assert read(cells)[0].fingerprint == read_tables(wide, EDGES, target="churn")[0].fingerprint


def test_parquet_lists_are_like_written_ones():
    for cells in (list(VECTORS), INDICES):
        NODES.assign(f=cells).to_parquet("n.parquet")
        assert (
            read_tables("n.parquet", EDGES, target="churn")[0].fingerprint
            == read(cells)[0].fingerprint
        )


@pytest.mark.parametrize("sign", [",", "|", ";", " "])
def test_lists_of_indices_are_tokens(sign):
    assert "f (20 tokens)" in read(joined(INDICES, sign))[1]


@pytest.mark.parametrize("spell", ["|".join, ", ".join, str])
def test_lists_of_words_are_tokens(spell):
    genres = [["Action", "Film Noir"], ["action"], ["Film Noir", "Drama", "Action"], ["Drama"]] * 15
    (tokens,) = read(map(spell, genres))[0].encoding.node_features.columns
    assert tokens.terms == ["action", "drama", "film noir"]


def test_thousands_stay_numbers_and_a_doubt_is_settled_by_the_named_flags():
    assert "1 numeric: f" in read(f"{n:,}" for n in RANDOM.integers(10**7, size=60))[1]
    doubtful = joined((row[::-1] for row in INDICES), ",")
    with pytest.raises(ValueError, match="--categorical f for lists, or --decimal point"):
        read(doubtful)
    assert "f (20 tokens)" in read(doubtful, categorical="f")[1]
    assert "1 numeric: f" in read(doubtful, decimal="point")[1]


def test_any_cells_are_read_or_refused_by_their_column():
    generator = np.random.default_rng(0)
    signs = ["1", "20", "0.5", "a", ",", ", ", " ", "|", ";", "[", "]", "'", "(", ")", "nan", "-"]
    cases = [[[[1], [2, 3]]] * 60, [{"a": 1}] * 60]
    for _ in range(25):
        own = generator.choice(signs, 4)
        cases.append(["".join(generator.choice(own, generator.integers(8))) for _ in range(60)])
    for cells in cases:
        try:
            dataset = read_tables(NODES.assign(cells=cells), EDGES, target="churn")[0]
            assert dataset.train.data.x.isfinite().all()
        except ValueError as error:
            assert "cells" in str(error)


def test_a_broken_vector_names_its_cause():
    with pytest.raises(ValueError, match=r"line 2: f .* is not a vector of 3 numbers"):
        read([[0.5, 1.5], *VECTORS[1:].tolist()])
    with pytest.raises(ValueError, match="was cut short"):
        read(RANDOM.normal(size=(60, 1001)))


@pytest.mark.parametrize(
    "spell",
    [
        lambda n, bad: f"on day {n} the service was {'awful' if bad else 'fine'}",
        lambda n, bad: f"t{n % 7}|{'late' if bad else 'kind'}",
        lambda n, bad: str([n % 7 / 2, bad + n / 99]),
    ],
)
def test_each_kind_is_learned_from_and_predicted_with(spell):
    nodes = NODES.assign(churn=np.arange(60) % 2)
    nodes["f"] = [*map(spell, range(60), nodes["churn"])]
    fastdiff.fit(nodes, EDGES[:2], target="churn", out="run", epochs=40, **ONE_NETWORK)
    nodes.loc[0, "f"] = None
    frame = fastdiff.load("run").predict(nodes[::-1], EDGES[:2], quiet=True)
    assert (frame["churn_pred"] == frame["churn"]).mean() > 0.9
