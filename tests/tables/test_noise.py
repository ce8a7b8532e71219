"""On pure noise, every task and split scores at chance."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import fastdiff
from tests.tables.samples import ONE_NETWORK, QUICK

NODES, EDGES = 600, 1800
DEGREES = {
    "uniform": lambda random: random.integers(NODES, size=(2, EDGES)),
    "regular": lambda random: random.permutation(np.arange(2 * EDGES) % NODES).reshape(2, -1),
    "three each": lambda random: [np.arange(EDGES) // 3, NODES + random.integers(120, size=EDGES)],
    "hubs": lambda random: (NODES * random.random((2, EDGES)) ** 3).astype(int),
    "sparse": lambda random: random.integers(4 * NODES, size=(2, EDGES)),
}
ROWS = {
    "once": lambda rows: rows,
    "mirrored": lambda rows: pd.concat(
        [rows, rows.rename(columns={"source": "dest", "dest": "source"})]
    ),
    "repeated": lambda rows: pd.concat([rows, rows]),
}
SPLITS = [None, "split_column", "group_column", "time_column"]
# Each task meets each split with each form of rows, and the degrees and the direction take turns.
CASES = list(product(["link", "edge", "node"], SPLITS, ROWS))


def with_split(rows, split, random):
    if split is None:
        return rows, {}
    drawn = random.integers(20, size=len(rows))
    names = np.array(["train"] * 12 + ["valid"] * 3 + ["test"] * 5)
    return rows.assign(c=names[drawn] if split == "split_column" else drawn), {split: "c"}


def assert_at_chance(run, units):
    """Within four standard errors of the ROC-AUC of so many independent coin flips."""
    assert abs(run.metrics["test"]["roc_auc"]["mean"] - 0.5) < 4 / np.sqrt(3 * units)


@pytest.mark.parametrize("seed", range(len(CASES)), ids=[str(case) for case in CASES])
@pytest.mark.slow(keep=3)
def test_a_graph_of_noise(seed):
    (task, split, rows), random = CASES[seed], np.random.default_rng(seed)
    source, dest = [*DEGREES.values()][seed % len(DEGREES)](random)
    nodes, edges = None, pd.DataFrame({"source": source, "dest": dest})
    options = {"task": "link"} if task == "link" else {"target": "y"}
    if task == "edge":
        edges["y"] = random.integers(2, size=EDGES)
    edges = ROWS[rows](edges)
    if task == "node":
        nodes = pd.DataFrame({"id": np.union1d(source, dest)})
        nodes["y"] = random.integers(2, size=len(nodes))
        nodes, how = with_split(nodes, split, random)
        nodes = pd.concat([nodes] * (1 + (rows == "repeated")))
    else:
        edges, how = with_split(edges, split, random)
    run = fastdiff.fit(nodes, edges, directed=seed % 2 == 1, epochs=6, **options, **how, **QUICK)
    tested = pd.read_csv(run.path / "split.csv").query("split == 'test'").iloc[:, :-2]
    assert_at_chance(run, len(np.unique(np.sort(tested, 1), axis=0)))


@pytest.mark.parametrize("degrees", DEGREES)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.slow(keep=2)
def test_degrees_give_no_link_away(degrees, directed):
    source, dest = DEGREES[degrees](np.random.default_rng(0))
    edges = pd.DataFrame({"source": source, "dest": dest})
    run = fastdiff.fit(edges=edges, task="link", directed=directed, epochs=6, **QUICK)
    assert_at_chance(run, 0.3 * EDGES)


@pytest.mark.parametrize("split", SPLITS)
def test_a_molecule_is_in_one_part_however_it_is_spelled(split):
    pytest.importorskip("rdkit")
    chains, random = ["C" * length for length in range(2, 42)], np.random.default_rng(0)
    rows = pd.DataFrame({"smiles": [f"O{c}" for c in chains] + [f"{c}O" for c in chains]})
    rows, how = with_split(rows.assign(y=np.tile(random.normal(size=40), 2)), split, random)
    run = fastdiff.fit(molecules=rows, target="y", epochs=1, **how, **ONE_NETWORK)
    parts = pd.read_csv(run.path / "split.csv")["split"]
    assert (parts.groupby(parts.index % 40).nunique() == 1).all()
