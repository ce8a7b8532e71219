"""Molecules as assays report them: with conditions, bounds, units, salts and isotopes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fastdiff
from fastdiff.chem import standardized
from fastdiff.distributed import ALONE
from fastdiff.tables import Target
from fastdiff.tables._molecules import molecule_dataset
from fastdiff.tables._options import Options
from fastdiff.training._objectives import column_losses, columns_objective
from tests.tables.samples import QUICK, SILENT, assay

pytest.importorskip("rdkit")

TABLE = assay()[::3][["structure"]].reset_index(drop=True)
VALUES, IS_BOUND = np.minimum(np.arange(30) * 3.5 + 1, 80), np.arange(30) > 22
SIGNS = np.where(IS_BOUND, ">", "=")
SMALL = {"settings": {"batch_size": 16, "num_layers": 1, "lr": 0.02}, "out": "run"} | QUICK


def labels(table, target, **options):
    options = Options.parse({"target": target} | options)
    splits = molecule_dataset(table, options, 0, SILENT).splits.values()
    return torch.cat([split.y for split in splits]).nan_to_num()


def test_a_bound_may_be_in_the_cell_or_in_a_column():
    cells = [f"> {v}" if is_bound else v for v, is_bound in zip(VALUES, IS_BOUND, strict=True)]
    expected = labels(TABLE.assign(y=cells), "y")
    assert expected[expected[:, 1] == 1, 0].tolist() == [80] * 7
    assert labels(TABLE.assign(y=[f"{cell} nM" for cell in cells]), "y").equal(expected)
    for target, relation in (("Standard Value", "Standard Relation"), ("IC50", "qualifier")):
        table = TABLE.assign(**{target: VALUES, relation: [f"'{sign}'" for sign in SIGNS]})
        assert labels(table, target).equal(expected)
        assert labels(table, target, ignore=relation).shape == (30, 1)


def test_the_bounds_of_a_negative_logarithm_are_reversed_or_asked_for():
    table = TABLE.assign(value=VALUES, relation=SIGNS, pIC50=-np.log10(VALUES))
    assert labels(table, "pIC50")[:, 1].sum() == -7
    with pytest.raises(ValueError, match="rename it to pIC50_relation"):
        labels(table := table.drop(columns="value"), "pIC50")
    assert labels(table.rename(columns={"relation": "pIC50_relation"}), "pIC50")[:, 1].sum() == 7


def test_only_the_wrong_side_of_a_bound_costs():
    y = torch.tensor([[5, 1], [5, 1], [5, -1], [5, -1], [5, np.nan]])
    output = torch.tensor([[9.0], [3], [9], [3], [9]])
    assert column_losses([Target("y")], output, y).flatten().tolist() == [0, 4, 16, 0, 16]


def test_the_best_constant_has_an_r2_of_zero_despite_bounds():
    y = torch.tensor([[1, np.nan], [3, np.nan], [0, 1], [-50, 1], [90, -1], [8, 1]]).double()

    def r2(constant):
        output = torch.full((6, 1), constant).double()
        return columns_objective([Target("y")]).scores(output, y, ALONE)["r2"]

    assert r2(4.0) == pytest.approx(0, abs=1e-9)  # the mean of 1, 3 and 8
    assert r2(5.0) == pytest.approx(1 - 29 / 26)


def test_mixed_units_are_refused():
    units = np.where(IS_BOUND, "ug.mL-1", "nM")
    table = TABLE.assign(**{"Standard Value": VALUES, "Standard Units": units, "pKi": VALUES / 9})
    in_cells = TABLE.assign(y=[f"{v} {unit}" for v, unit in zip(VALUES, units, strict=True)])
    for frame, target in ((table, "Standard Value"), (in_cells, "y")):
        with pytest.raises(ValueError, match=r"mixes the units nM \(23 rows\), ug.mL-1 \(7 rows\)"):
            labels(frame, target)
    assert len(labels(table, "pKi")) == len(
        labels(table, "Standard Value", ignore="Standard Units")
    )


def test_a_condition_is_an_input_when_it_is_named():
    table = pd.concat(
        [TABLE.assign(kelvin=t, y=t / 10 + TABLE.index / 99) for t in (280, 300, 320)]
    )
    run = fastdiff.fit(molecules=table, target="y", features="kelvin", epochs=10, **SMALL)
    new = pd.DataFrame({"smiles": "OCC1CCC1", "kelvin": [285, 315, "warm"]})
    frame = run.predict(molecules=new, quiet=True)
    assert frame["y_pred"][1] - frame["y_pred"][0] == pytest.approx(3, abs=1)
    assert "is not a number" in frame["error"][2]


@pytest.mark.parametrize(
    ("smiles", "parent"),
    [
        ("[2H]C([2H])([2H])C(=O)C([2H])([2H])[2H]", "CC(C)=O"),
        ("[Na+].CC(=O)[O-]", "CC(=O)O"),
        ("Cl.C[NH2+]C", "CNC"),
        ("C[C@H]([2H])O", "CCO"),
        ("C[C@H](N)[13CH2]O", "C[C@H](N)CO"),
        ("C[N+](C)(C)C", "C[N+](C)(C)C"),
    ],
)
def test_standardization(smiles, parent):
    assert standardized(smiles) == parent


def test_prediction_standardizes_and_keeps_every_row():
    table = TABLE.assign(y=VALUES, relation=SIGNS)
    run = fastdiff.fit(molecules=[table[:9], table[9:]], target="y", epochs=1, **SMALL)
    Path("a.csv").write_text("smiles\nCC(C)=O\n\n[2H]C([2H])([2H])C(=O)C([2H])([2H])[2H]\n\n")
    Path("b.txt").write_text("CC(C)=O.O wet acetone\nCCO ethanol\n")
    found = run.predict(molecules=["a.csv", "b.txt"], quiet=True)["y_pred"]
    assert found.isna().tolist() == [False, True, False, False, False]
    assert found[0] == found[2] == found[3] != found[4]
