"""When to trust a prediction: intervals, unusual rows and the nearest training molecule."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fastdiff
from fastdiff.tables import TrainingMolecules
from tests.tables.samples import QUICK, assay, customers, ids


def test_intervals_cover_new_rows():
    def sample(seed):
        nodes, edges = customers(1000, seed)
        noise = np.random.default_rng(seed).standard_t(3, 1000)
        return nodes.assign(spend=nodes["usage"] / 5 + noise), edges

    run = fastdiff.fit(*sample(0), target="spend", epochs=10, model="mlp", **QUICK)
    frame = run.predict(*sample(1), interval=0.9)
    covered = frame["spend"].between(frame["spend_low"], frame["spend_high"]).mean()
    assert 0.85 < covered < 0.95
    assert run.evaluate(*sample(1), interval=0.9)["coverage"] == pytest.approx(covered)


@pytest.mark.slow
def test_intervals_widen_on_a_graph_whose_labels_the_blend_does_not_know():
    def sample(seed):
        """Rings of ten nodes share a value, which only a known label can tell."""
        random, rows = np.random.default_rng(seed), np.arange(1000)
        value = random.normal(size=100).repeat(10) + random.normal(size=1000) / 10
        names = np.array(ids(rows + 1000 * seed))
        edges = pd.DataFrame({"source": names, "dest": names[rows // 10 * 10 + (rows + 1) % 10]})
        return pd.DataFrame({"id": names, "noise": random.normal(size=1000), "y": value}), edges

    run = fastdiff.fit(*sample(0), target="y", epochs=3, **QUICK)
    known, new = (run.predict(*sample(seed), interval=0.9) for seed in (0, 1))
    assert (new["y_high"] - new["y_low"])[0] > 2 * (known["y_high"] - known["y_low"])[0]
    assert new["y"].between(new["y_low"], new["y_high"]).mean() > 0.8
    why = run.explain(*sample(0), of="u5", top=1)
    assert why["prediction"][0] == known["y_pred"][5] and "whole blend" in why.attrs["report"]

    both = [
        pd.concat(tables, ignore_index=True) for tables in zip(sample(0), sample(1), strict=True)
    ]
    beside, columns = run.predict(*both, interval=0.9), ["y_pred", "y_low", "y_high"]
    np.testing.assert_allclose(beside[columns], pd.concat([known, new])[columns], atol=1e-4)
    covered = beside["y"].between(beside["y_low"], beside["y_high"]).mean()
    assert run.evaluate(*both, interval=0.9)["coverage"] == pytest.approx(covered, abs=1e-3)
    assert run.explain(*both, of="u1005", top=1)["prediction"][0] == beside["y_pred"][1005]


def test_rows_unlike_the_training_data_are_marked(churn_run):
    nodes, edges = customers(200, seed=1)
    assert churn_run.predict(nodes, edges)["in_domain"].mean() > 0.95
    nodes.loc[0, "usage"], nodes.loc[1, "plan"], nodes.loc[3, "id"] = 120, "platinum", ""
    hub = pd.DataFrame({"source": "u2", "dest": ids(range(100, 200))})
    marks = churn_run.predict(nodes, pd.concat([edges, hub]))["in_domain"]
    assert not marks[:3].any() and marks[3] is pd.NA and marks[4:].mean() > 0.95


def test_a_combination_of_usual_values_can_be_unusual():
    nodes, edges = customers(300)
    nodes["bill"] = 2 * nodes["usage"] + np.random.default_rng(0).normal(size=300)
    run = fastdiff.fit(nodes, edges, target="churn", epochs=1, model="mlp", **QUICK)
    nodes.loc[:1, ["usage", "bill"]] = [[65, 130], [65, 90]]
    assert run.predict(nodes, edges)["in_domain"][:2].tolist() == [True, False]


@pytest.mark.parametrize("density", [0.02, 0.4])
def test_the_nearest_fingerprint_is_that_of_a_plain_search(density):
    random = np.random.default_rng(0)
    known, new = (random.random((n, 2048)) < density * random.random((n, 1)) for n in (70, 30))
    known[:, 0] = True
    new[:3] = known[known.sum(1).argsort()[-3:]]
    library = TrainingMolecules.from_bytes(TrainingMolecules.of(ids(range(70)), known).to_bytes())
    names, similarities = library.nearest(new)
    expected = 1 - metrics.pairwise_distances(new, known, metric="jaccard")
    np.testing.assert_allclose(similarities, expected.max(1))
    np.testing.assert_allclose(expected[range(30), [int(n[1:]) for n in names]], expected.max(1))


def test_a_molecule_gets_its_nearest_training_molecule(assay_run):
    from rdkit import Chem, DataStructs
    from rdkit.Chem import rdFingerprintGenerator

    split = pd.read_csv(assay_run.path / "split.csv")
    trained = split["structure"][split["split"] == "train"].tolist()
    new = [trained[0], "OCCCCCc1ccccc1", "FC(F)(F)S(=O)(=O)N(Br)P", "oops"]
    frame = assay_run.predict(molecules=pd.DataFrame({"structure": new}), interval=0.8)
    widths = frame["logS_high"] - frame["logS_low"]
    assert widths[2] > 2 * widths[0]
    assert frame["in_domain"].tolist() == [True, True, False, pd.NA]
    assert frame["nearest_smiles"][0] == Chem.CanonSmiles(trained[0])
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprint
    first, *others = (morgan(Chem.MolFromSmiles(smiles)) for smiles in [new[1], *trained])
    best = max(DataStructs.BulkTanimotoSimilarity(first, others))
    assert frame["nearest_similarity"][1] == pytest.approx(best, abs=1e-4)


def test_a_run_predicts_without_the_files_that_hold_molecules(assay_run):
    shutil.copytree(assay_run.path, "run")
    for name in ("training-molecules.parquet", "split.csv"):
        Path("run", name).unlink()
    assert not any(b"c1ccncc1" in path.read_bytes() for path in Path("run").iterdir())
    frame = fastdiff.load("run").predict(molecules=assay(), interval=0.8)
    assert frame["logS"].between(frame["logS_low"], frame["logS_high"]).mean() > 0.7
    assert frame["logS_pred"].equals(assay_run.predict(molecules=assay())["logS_pred"])
    assert "in_domain" not in frame and "parquet is gone" in frame.attrs["report"]
