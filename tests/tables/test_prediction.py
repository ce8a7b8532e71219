import csv
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score

import fastdiff
from fastdiff.cli import main
from tests.tables.samples import ONE_NETWORK, QUICK, customers, shuffled, write_customers

STORED = Path(__file__).with_name("format_1")
OURS = ["churn_pred", "churn_prob_no", "churn_prob_yes", "churn_std", "in_domain", "error"]


@pytest.fixture
def february():
    return customers(150, seed=1)


def test_the_graph_helps_and_the_model_carries_over_to_another(churn_run, february):
    metrics = churn_run.metrics
    assert set(metrics["baselines"]) == {"adit-series", "trees", "mlp", "gcn"}
    blind = metrics["baselines"]["mlp"]["test"]["roc_auc"]["mean"]
    assert metrics["test"]["roc_auc"]["mean"] > blind + 0.1
    assert (churn_run.path / "curves.png").read_bytes().startswith(b"\x89PNG")
    frame = churn_run.predict(*february)
    assert list(frame.columns) == [*february[0].columns, *OURS]
    assert (frame["churn_pred"] == frame["churn"]).mean() > 0.85
    np.testing.assert_allclose(frame["churn_prob_no"] + frame["churn_prob_yes"], 1, atol=2e-6)
    assert frame["churn_std"].between(0, 0.5).all() and frame["churn_std"].any()


def test_train_prints_the_score_of_what_predict_writes(capsys):
    write_customers()
    files = ["--nodes", "n.csv", "--edges", "e.csv"]
    train = ["train", *files, "--target", "churn", "--epochs", "3", "--out", "run/"]
    assert main(train) == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = {row[0]: row[1:] for row in table if row}
    assert {"mlp", "gcn"} < set(rows)
    assert main(train) == 1
    assert "pass --overwrite" in capsys.readouterr().err
    assert main([*train, "--resume"]) == 0
    assert main(["predict", "run/", *files, "--out", "p.csv"]) == 0
    test = pd.read_csv("p.csv")[pd.read_csv("run/split.csv")["split"] == "test"]
    scores = [
        roc_auc_score(test["churn"], test["churn_prob_yes"]),
        average_precision_score(test["churn"] == "yes", test["churn_prob_yes"]),
        accuracy_score(test["churn"], test["churn_pred"]),
    ]
    assert rows["adit-series"][:3] == [f"{score:.4f}" for score in scores]
    assert main(["predict", "run/", *files, "--out", "n.csv"]) == 1
    assert main(["predict", "run/", "--molecules", "n.csv", "--out", "p.csv"]) == 1
    assert main(["train", "cora", *files]) == 1


def test_order_spelling_and_the_target_column_change_no_prediction(churn_run, february):
    nodes, edges = february
    expected = churn_run.predict(nodes, edges)[OURS]
    other = shuffled(nodes.drop(columns=["churn", "email"])).rename(columns=str.upper)
    flipped = shuffled(edges).rename(columns={"source": "to", "dest": "from"})
    frame = churn_run.predict(other, flipped)
    assert frame.index.equals(other.index)
    pd.testing.assert_frame_equal(frame[OURS].sort_index(), expected, check_exact=True)


def test_every_row_gets_a_prediction_or_an_error(churn_run, february):
    nodes, edges = february
    nodes = pd.concat([nodes, nodes.head(4)], ignore_index=True).astype(str).assign(error="mine")
    nodes.loc[151:, "id"] = "", "new", "dirty"
    nodes.loc[152, ["plan", "usage"]] = "platinum", ""
    nodes.loc[153, "usage"] = "lots"
    frame = churn_run.predict(nodes, edges)
    assert frame["error"].tolist()[150:153] == ["", "id is blank", ""]
    assert frame["error"][153].startswith("usage 'lots' is not a number")
    assert np.flatnonzero(frame["churn_pred"].isna()).tolist() == [151, 153]
    assert frame["churn_prob_yes"][150] == frame["churn_prob_yes"][0]
    assert (frame["error_input"] == "mine").all()
    assert "plan: unseen categories in 0.6% of rows ('platinum')" in frame.attrs["report"]
    for rows in (0, 1):
        assert churn_run.predict(nodes.head(rows), edges.head(0))["churn_pred"].count() == rows


def test_missing_columns_are_named(churn_run, february):
    with pytest.raises(ValueError, match="no column 'plan', 'usage'"):
        churn_run.predict(february[0][["id"]], february[1])
    with pytest.raises(ValueError, match="invalid rows: row 1: dest is blank"):
        churn_run.predict(february[0], february[1].assign(dest=""))


def test_the_run_remembers_what_means_missing(february):
    nodes, edges = february
    nodes.loc[:9, "usage"] = -999
    run = fastdiff.fit(
        nodes, edges, target="churn", missing="-999", out="run", epochs=1, **ONE_NETWORK
    )
    forms = [nodes, nodes.astype(str), nodes.replace(-999, np.nan)]
    first, *others = (run.predict(form, edges)["churn_prob_yes"] for form in forms)
    assert all(first.equals(other) for other in others)


def test_the_shift_is_reported(churn_run, february):
    nodes, edges = february
    report = churn_run.predict(nodes.assign(usage=nodes["usage"] + 30), edges).attrs["report"]
    assert "nodes 150 (200)" in report
    assert f"mean degree {2 * len(edges) / 150:.1f} (" in report
    assert f"usage: mean {nodes['usage'].mean() + 30:.6g}, was" in report


def test_a_tenth_of_the_rows_is_enough_to_show_a_shift():
    nodes, edges = customers(1500)
    run = fastdiff.fit(nodes, edges, target="churn", epochs=1, **ONE_NETWORK)
    more = nodes[:150].assign(id=range(150), usage=nodes["usage"] + 22)
    assert "usage: mean" in run.predict(pd.concat([nodes, more]), edges).attrs["report"]
    assert "no feature has moved" in run.predict(*customers(1500, seed=1)).attrs["report"]


def test_text_stays_text_in_a_spreadsheet(churn_run, february):
    nodes, edges = february[0].head(6), february[1].head(0)
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x", "-4.5", "007"]
    nodes = nodes.assign(**{"=note": texts})
    for name in ("p.csv", "p.xlsx", "p.parquet"):
        assert churn_run.predict(nodes, edges, out=name)["=note"].tolist() == texts
    rows = csv.DictReader(Path("p.csv").read_text().splitlines())
    assert [row["'=note"] for row in rows] == [*(f"'{text}" for text in texts[:4]), "-4.5", "007"]
    cells = openpyxl.load_workbook("p.xlsx").active["F"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(t, "s") for t in ["=note", *texts]]
    assert pd.read_parquet("p.parquet")["=note"].tolist() == texts


def test_parquet_takes_columns_of_any_type(churn_run, february):
    nodes, edges = february
    nodes["band"], nodes["rare"] = pd.cut(nodes["usage"], 3), pd.arrays.SparseArray(nodes.index % 2)
    churn_run.predict(nodes, edges, out="p.parquet")
    written = pd.read_parquet("p.parquet")
    assert written["band"].tolist() == [str(band) for band in nodes["band"]]
    assert written["rare"].tolist() == nodes["rare"].tolist()


@pytest.mark.parametrize(("source", "dest"), [(2, 1), (2, 3)])
def test_ends_chosen_by_place_are_read_there_again(february, source, dest):
    nodes, edges = february
    columns = {1: "u0", 2: "u0", 3: "u0"} | {source: edges["source"], dest: edges["dest"]}
    pd.DataFrame(columns).to_csv("e.csv", header=False, index=False)
    options = {"source": source, "dest": dest, "directed": True, "epochs": 2}
    run = fastdiff.fit(nodes, "e.csv", target="churn", out="run", **options, **ONE_NETWORK)
    assert run.predict(nodes, "e.csv").equals(run.predict(nodes, edges))


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("run.json", Path.unlink, "not a run folder: it has no run.json"),
        ("run.json", lambda path: path.write_text("{"), "damaged: cannot use run.json"),
        ("run.json", lambda path: path.write_text("[]"), "damaged: cannot use run.json"),
        ("run.json", lambda path: rewrite(path, model="mlp"), "damaged: cannot use run.json"),
        ("run.json", lambda path: rewrite(path, format=3), "has format 3.*upgrade"),
        ("encoding.json", Path.unlink, "damaged: encoding.json is missing"),
        ("encoding.json", lambda path: rewrite(path, directed=True), "changed since training"),
        ("weights.safetensors", flip_a_bit, "cannot use weights.safetensors"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(churn_run, name, harm, message):
    shutil.copytree(churn_run.path, "run")
    harm(Path("run", name))
    with pytest.raises((ValueError, OSError), match=message):
        fastdiff.load("run")


@pytest.mark.parametrize("kind", ["graph", "molecules"])
def test_a_stored_run_of_format_1_predicts_what_it_did(kind):
    """These folders are never written again: a change that fails here needs a new format."""
    inputs = {"edges": STORED / "edges.csv", "nodes": STORED / "graph.csv"}
    if kind == "molecules":
        pytest.importorskip("rdkit")
        inputs = {"molecules": STORED / "molecules.csv"}
    frame = fastdiff.load(STORED / kind).predict(**inputs)
    predicted = frame["churn_prob_yes" if kind == "graph" else "logS_pred"]
    np.testing.assert_allclose(predicted, frame["expected"].astype(float), rtol=1e-4)


def test_a_run_that_0_1_0_began_ends_as_it_would_have():
    """It was interrupted after three epochs. The losses are those of a whole run with 0.1.0."""
    shutil.copytree(STORED / "interrupted", "run")
    options = {"target": "churn", "ignore": "expected", "settings": {"hidden_channels": 4}}
    tables = STORED / "graph.csv", STORED / "edges.csv"
    for _ in ("interrupted", "finished"):
        fastdiff.fit(*tables, out="run", resume=True, epochs=6, **options, **QUICK)
    history = json.loads(Path("run/history.json").read_text())["seeds"]["0"]
    losses = [0.743715, 0.743543, 0.744224, 0.744296, 0.74958, 0.755707]
    assert [epoch["valid_loss"] for epoch in history] == pytest.approx(losses, abs=1e-5)


def test_a_run_does_not_replace_its_input(february):
    nodes, edges = february
    nodes.to_csv("split.csv", index=False)
    with pytest.raises(ValueError, match=r"would replace the input split\.csv"):
        fastdiff.fit("split.csv", edges, target="churn", out=".", overwrite=True, **QUICK)


def test_resuming_notices_other_units_and_class_names(february):
    nodes, edges = february
    fit = partial(fastdiff.fit, target="churn", out="run", resume=True, epochs=1, **ONE_NETWORK)
    assert fit(nodes, edges).metrics == fit(shuffled(nodes), edges).metrics
    for change in ({"usage": 4 * nodes["usage"]}, {"churn": nodes["churn"] + "!"}):
        with pytest.raises(FileExistsError, match="a finished run with other data"):
            fit(nodes.assign(**change), edges)


def test_rounding_is_no_feature():
    nodes, edges = customers(100)
    nodes["fee"] = np.where(nodes.index % 3, 4.99, np.nan)
    nodes["total"] = np.where(nodes.index % 2, 1.0, 1 - 1e-16)
    run = fastdiff.fit(nodes, edges, target="churn", epochs=2, **ONE_NETWORK)
    expected = run.predict(nodes, edges)["churn_prob_yes"]
    rounded = run.predict(nodes.astype({"fee": "float32"}).drop(columns="total"), edges)
    assert rounded["churn_prob_yes"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert "no feature has moved" in rounded.attrs["report"]
    in_cents = run.predict(nodes.assign(fee=100 * nodes["fee"]), edges)
    assert "fee: mean 499, was always 4.99" in in_cents.attrs["report"]
