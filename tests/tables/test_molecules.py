from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

import fastdiff
from fastdiff.cli import main
from fastdiff.tables._molecules import molecule_dataset
from fastdiff.tables._options import Options
from fastdiff.tables._report import Report
from fastdiff.training import Reporter
from tests.tables.samples import ONE_NETWORK, QUICK, SILENT, assay

murcko = pytest.importorskip("rdkit.Chem.Scaffolds.MurckoScaffold")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    table = assay()
    table.loc[::4, "logS"] = table.loc[1::4, "active"] = np.nan
    table.loc[len(table)], table.loc[len(table)] = ("C", -250, 0), ("[Na+].[Cl-]", None, 0)
    out, settings = (
        tmp_path_factory.mktemp("assay"),
        {"batch_size": 16, "num_layers": 1, "lr": 0.01},
    )
    return fastdiff.fit(molecules=table, target="*", out=out, epochs=15, settings=settings, **QUICK)


def test_mixed_targets_with_blanks_are_learned_in_their_own_units(run):
    frame = run.predict(molecules=assay())
    assert (frame["logS_pred"] - frame["logS"]).abs().mean() < 50
    assert (frame["active_pred"] == frame["active"]).mean() > 0.9
    held_out = pd.read_csv(run.path / "split.csv")["split"][:90] == "test"
    errors = (frame["logS_pred"] - frame["logS"])[held_out & (frame.index % 4 > 0)]
    assert run.metrics["test"]["rmse:logS"]["mean"] == pytest.approx(
        (errors**2).mean() ** 0.5, 1e-3
    )


def test_no_scaffold_is_in_two_parts(run):
    split = pd.read_csv(run.path / "split.csv")[:90]
    scaffolds = split["structure"].map(murcko.MurckoScaffoldSmiles)
    assert (split["split"].groupby(scaffolds).nunique() == 1).all()
    assert split["split"].nunique() == 3


def test_a_prediction_does_not_depend_on_the_other_rows(run):
    smiles = pd.DataFrame({"SMILES": ["C", "[Na+].[Cl-]", "C" * 200, *assay()["structure"][:62]]})
    together = run.predict(molecules=smiles)
    assert together["logS_pred"].count() == 65
    pd.testing.assert_frame_equal(run.predict(molecules=smiles[::-1])[::-1], together, rtol=0)
    for row in (0, 1, 2, 64):
        alone = run.predict(molecules=smiles.iloc[[row]])
        pd.testing.assert_frame_equal(alone, together.iloc[[row]], check_exact=True)


def test_unparsable_rows_stop_training_but_not_prediction(run, capsys):
    lines = assay()[::4].to_csv(index=False).splitlines()
    lines[3:3] = ["C1CC,-1,0", "", ",-2,1"]
    Path("assay.csv").write_text("\n".join(lines))
    train = ["train", "--molecules", "assay.csv", "--target=logS", "--epochs=1", "--out=run"]
    assert main(train) == 1
    message = capsys.readouterr().err
    assert "line 4: structure 'C1CC' is not valid SMILES; line 6: structure is blank" in message
    assert not Path("run").exists()
    assert main([*train, "--skip-invalid", "--model=adit-series", "--no-baselines"]) == 0
    assert main(["predict", "run", "--molecules", "assay.csv", "--out", "p.csv"]) == 0
    frame = pd.read_csv("p.csv")
    assert len(frame) == len(lines) - 2
    assert np.flatnonzero(frame["logS_pred"].isna()).tolist() == [2, 3]
    assert np.flatnonzero(frame["error"].notna()).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bare.txt", "CCO\nc1ccccc1\n"),
        ("named.smi", "CCO ethanol\nc1ccccc1 benzene\n"),
        ("other.csv", "Candidates\n\nstock;compound\nN;CCO\nN;c1ccccc1\n"),
    ],
)
def test_the_smiles_are_found(run, name, text):
    Path(name).write_text(text)
    expected = run.predict(molecules=pd.DataFrame({"smiles": ["CCO", "c1ccccc1"]}))
    assert run.predict(molecules=name)["logS_pred"].equals(expected["logS_pred"])


@pytest.mark.parametrize(("name", "first"), [("list.smi", "unknown"), ("list.csv", "C1CC")])
def test_an_invalid_first_molecule_is_no_header(run, name, first):
    Path(name).write_text(f"{first}\nCCO\nCCN\n")
    assert (run.predict(molecules=name)["error"] != "").tolist() == [True, False, False]


def test_the_other_cells_tell_a_first_row_from_a_header(run):
    rows = "\nCCO,CHEMBL2,1.5\nCCN,CHEMBL30,2.25\n"
    Path("bare.csv").write_text(f"unknown,CHEMBL1,-0.5{rows}")
    assert (run.predict(molecules="bare.csv")["error"] != "").tolist() == [True, False, False]
    Path("headed.csv").write_text(f"compound,id,2024{rows}")
    frame = run.predict(molecules="headed.csv")
    assert frame["error"].tolist() == ["", ""]
    assert "line 1 taken as the header" in frame.attrs["report"]


def test_the_command_fails_if_no_row_is_scored(run):
    Path("bad.csv").write_text("smiles\nC1CC\n")
    assert main(["predict", str(run.path), "--molecules=bad.csv", "--out=p.csv"]) == 1
    assert "not valid SMILES" in Path("p.csv").read_text()


@pytest.mark.parametrize("split", ["scaffold", "random"])
def test_two_spellings_of_a_molecule_stay_together(split):
    smiles = [text for size in range(1, 31) for text in ("C" * size + "O", "O" + "C" * size)]
    table = pd.DataFrame({"smiles": smiles, "y": np.arange(60) / 7})
    options = Options.parse({"target": "y", "split": split})
    parts = molecule_dataset(table, options, 0, SILENT).rows["split"].tolist()
    assert parts[::2] == parts[1::2]


def test_lists_and_bytes_are_carried_to_the_output(run):
    columns = {"smiles": ["CCO", "C"], "tags": [[1, 2], [3]], "blob": [b"\xff", b"a"]}
    pd.DataFrame(columns).to_parquet("in.parquet")
    for name in ("p.xlsx", "p.parquet"):
        run.predict(molecules="in.parquet", out=name)
    assert pd.read_excel("p.xlsx")["tags"].tolist() == ["[1, 2]", "[3]"]
    assert pyarrow.parquet.read_table("p.parquet", columns=list(columns)).to_pydict() == columns


def test_two_columns_of_smiles_need_a_choice(run):
    table = pd.DataFrame({"reactant": ["CCO"], "product": ["CC=O"]})
    with pytest.raises(ValueError, match="in reactant, product; choose one with `smiles_column=`"):
        run.predict(molecules=table)
    assert run.predict(molecules=table, smiles_column="product")["error"].tolist() == [""]


def test_a_column_of_smiles_is_chosen_by_its_place(run):
    Path("two.csv").write_text("CCO,CC=O,2\nCCCO,CCC=O,1\n")
    with pytest.raises(ValueError, match="has SMILES in 1, 2; choose"):
        run.predict(molecules="two.csv")
    frame = run.predict(molecules="two.csv", smiles_column=2)
    expected = run.predict(molecules=pd.DataFrame({"smiles": ["CC=O", "CCC=O"]}))
    assert frame["logS_pred"].equals(expected["logS_pred"])


def test_a_star_passes_over_an_unnamed_index():
    assay().to_csv("assay.csv")
    dataset = molecule_dataset("assay.csv", Options.parse({"target": "*"}), 0, SILENT)
    assert [target.name for target in dataset.encoding.targets] == ["logS", "active"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("some-names.smi", "# list\nCCO\nCCN a\n\nCCC b\nCCF c\n"),
        ("long-names.smi", "CCO ethanol\nCCN ethyl amine\nCCC small molecule\nCCF 1,2 x\n"),
        ("tabs.smi", "CCO\nCCN\tethyl amine\t1\nCCC\tb\t2\nCCF\tc\t3\n"),
        ("headed.smi", "Stock\nSMILES name\nCCO a\nCCN b\nCCC c\nCCF d\n"),
        ("commas.smi", "CCO,a\nCCN,b\nCCC,c\nCCF,d\n"),
        ("named-alike.smi", "CCO smiles_1\nCCN smiles_2\nCCC smiles_3\nCCF smiles_4\n"),
        ("prefixed.smi", "rdkit_smiles id\nCCO a\nCCN b\nCCC c\nCCF d\n"),
        ("bars.smi", "CCO|a\nCCN|b\nCCC|c\nCCF|d\n"),
        ("quoted.smi", '"CCO"\t"a"\n"CCN"\t"b"\n"CCC"\t"c"\n"CCF"\t"d"\n'),
        ("extended.csv", "smiles\nCCO\nCCN |$;;$|\nCCC |c:1|\nCCF |&1:1|\n"),
    ],
)
def test_no_molecule_is_taken_for_a_title(run, name, text):
    Path(name).write_text(text)
    assert [smiles[:3] for smiles in run.predict(molecules=name).iloc[:, 0]] == [
        "CCO",
        "CCN",
        "CCC",
        "CCF",
    ]


def test_a_name_does_not_stand_in_for_a_blank_molecule(run):
    Path("new.smi").write_text("CCO\tethanol\n\tNO\nCCN\tamine\n")
    assert run.predict(molecules="new.smi")["logS_pred"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(("header", "target"), [("", "2"), ("#smiles active batch\n", "active")])
def test_a_short_line_leaves_the_other_columns_apart(header, target, capsys):
    rows = [f"{smiles} {i % 2} {i % 3}" for i, smiles in enumerate(assay()["structure"])]
    rows[5] = rows[5][:-2]
    Path("assay.smi").write_text(header + "\n".join(rows))
    dataset = molecule_dataset(
        "assay.smi", Options.parse({"target": target}), 0, Report(Reporter().say)
    )
    assert list(dataset.encoding.targets[0].classes) == ["0", "1"]
    assert f"few cells on line {6 + bool(header)}" in " ".join(capsys.readouterr().out.split())


def test_a_prediction_does_not_depend_on_the_spelling(run):
    alanine = ["C[C@H](N)C(=O)O", "N[C@@H](C)C(=O)O", "OC(=O)[C@H](C)N", "C[C@@H](N)C(=O)O"]
    *same, mirrored = run.predict(molecules=pd.DataFrame({"smiles": alanine}))["logS_pred"]
    assert len(set(same)) == 1 and mirrored != same[0]


def test_a_column_without_a_name_is_found_again_by_its_content():
    assay()[["structure", "logS"]].to_csv("bare.csv", header=False, index=False)
    run = fastdiff.fit(molecules="bare.csv", target="2", out="run", epochs=1, **ONE_NETWORK)
    assay()[:3].to_csv("indexed.csv")
    assert run.predict(molecules="indexed.csv")["error"].tolist() == [""] * 3
