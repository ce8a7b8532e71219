"""Evaluating each kind of run, and the commands that follow training."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fastdiff
from fastdiff.cli import main
from tests.docs import miniature
from tests.tables.page import Page
from tests.tables.samples import QUICK, assay, customers, write_customers
from tests.training.samples import make_dataset

STORED = Path(__file__).with_name("format_1")


def test_evaluate_scores_what_predict_writes(churn_run):
    nodes, edges = customers(150, seed=1)
    nodes.loc[:19, "churn"] = None
    scores, frame = churn_run.evaluate(nodes, edges), churn_run.predict(nodes, edges)[20:]
    truth, said, chances = frame["churn"] == "yes", frame["churn_pred"] == "yes", "churn_prob_yes"
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, frame[chances]),
        "pr_auc": metrics.average_precision_score(truth, frame[chances]),
        "accuracy": metrics.accuracy_score(truth, said),
        "macro_f1": metrics.f1_score(truth, said, average="macro"),
        "precision": metrics.precision_score(truth, said),
        "recall": metrics.recall_score(truth, said),
    }
    assert scores == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="no column 'churn'"):
        churn_run.evaluate(nodes.drop(columns="churn"), edges)
    with pytest.raises(ValueError, match="no valid row with a label"):
        churn_run.evaluate(nodes.assign(churn=""), edges)


def test_the_commands_run_and_the_test_part_has_the_score_of_training(churn_run, capsys):
    write_customers()
    given = [str(churn_run.path), "--nodes", "n.csv", "--edges", "e.csv"]
    assert main(["evaluate", *given]) == 0
    assert "140 of them have the id of a training row" in capsys.readouterr().out
    assert main(["evaluate", *given, "--part", "test", "--out", "s.json"]) == 0
    scores = json.loads(Path("s.json").read_text())
    for name in ("roc_auc", "pr_auc", "accuracy"):
        assert scores[name] == pytest.approx(churn_run.metrics["test"][name]["ensemble"])
    assert main(["embed", *given, "--out", "z.csv"]) == 0
    assert len(pd.read_csv("z.csv")) == 200
    assert main(["explain", *given, "--of", "u3", "--top", "1", "--out", "why.csv"]) == 0
    assert pd.read_csv("why.csv")["kind"].tolist() == ["feature", "neighbour"]
    capsys.readouterr()
    for wrong, message in [
        (["evaluate", "--out", str(churn_run.path / "metrics.json")], "is a file of the run"),
        (["predict", "--out", "p.csv", "--interval", "0.9"], "--interval is for regression"),
        (["predict", "--out", "p.csv", "--interval", "90"], "must be less than 1"),
        (["predict", "--out", "p.csv", "--top", "3"], "--task link"),
        (["explain", "--out", "p.csv", "--of", "nobody"], "'nobody', which n.csv lacks"),
    ]:
        assert main([wrong[0], *given, *wrong[1:]]) == 1
        assert message in capsys.readouterr().err


def test_a_rare_class_is_found_and_the_metric_selects():
    nodes, edges = customers(600)
    noise = np.random.default_rng(0).normal(size=600)
    nodes["fraud"] = (nodes["usage"] + 22 * noise > 88).astype(int)
    options = {"target": "fraud", "ignore": "churn", "epochs": 15, "model": "mlp"} | QUICK
    run = fastdiff.fit(nodes, edges, metric="pr_auc", **options)
    assert run.metrics["selection_metric"] == "pr_auc"
    best = run.history["valid_score"].max()
    assert run.metrics["valid"]["pr_auc"]["mean"] == pytest.approx(best)
    frame = run.predict(nodes, edges)
    assert frame["fraud_prob_1"].mean() == pytest.approx(nodes["fraud"].mean(), abs=0.04)
    assert run.evaluate(nodes, edges)["recall"] > 0.3 > (frame["fraud_prob_1"] > 0.5).mean() * 10
    with pytest.raises(ValueError, match="'rmse' is not a known metric"):
        fastdiff.fit(nodes, edges, metric="rmse", **options)


def test_a_run_of_format_1_says_what_it_cannot_give():
    run, tables = fastdiff.load(STORED / "graph"), (STORED / "graph.csv", STORED / "edges.csv")
    frame = run.predict(*tables)
    assert "in_domain" not in frame and "trained with fastdiff 0.1.0" in frame.attrs["report"]
    accuracy = (frame["churn_pred"] == frame["churn"]).mean()
    assert run.evaluate(*tables)["accuracy"] == pytest.approx(accuracy)
    assert len(run.embed(*tables)) == len(frame) and len(run.explain(*tables))
    with pytest.raises(ValueError, match=r"`interval=` needs a calibrated run.*train it again"):
        run.predict(*tables, interval=0.9)


def test_an_empty_table_has_nothing_to_evaluate(assay_run):
    with pytest.raises(ValueError, match="no valid row with a label"):
        assay_run.evaluate(molecules=assay()[:0])


def test_a_molecule_keeps_its_part_in_any_spelling(assay_run, capsys):
    from rdkit.Chem import CanonSmiles

    given = assay()
    respelled = given.assign(structure=given["structure"].map(CanonSmiles) + ".[Na+]")
    respelled.loc[len(given)] = ["oops", -400.0, 1]
    expected = assay_run.evaluate(molecules=given, part="test")
    assert assay_run.evaluate(molecules=respelled, part="test") == pytest.approx(expected)
    assay_run.evaluate(molecules=respelled)
    trained = (pd.read_csv(assay_run.path / "split.csv")["split"] == "train").sum()
    assert f"{trained} of them have the structure of a training row" in capsys.readouterr().out


def test_whole_graphs_and_edges_are_scored_embedded_and_explained():
    random, rows = np.random.default_rng(0), np.arange(120)
    nodes = pd.DataFrame({"id": rows, "g": rows // 4, "size": random.normal(size=120)})
    nodes["total"] = nodes.groupby("g")["size"].transform("sum") + random.normal(size=30).repeat(4)
    edges = pd.DataFrame({"source": rows, "dest": rows // 4 * 4})[rows % 4 > 0]
    run = fastdiff.fit(nodes, edges, target="total", graph="g", epochs=3, model="gcn", **QUICK)
    expected = run.metrics["test"]["rmse"]["mean"]
    assert run.evaluate(nodes, edges, part="test")["rmse"] == pytest.approx(expected, abs=1e-4)
    assert run.embed(nodes, edges)["g"].tolist() == [*range(30)]
    why = run.explain(nodes, edges, of=2)
    assert set(why["name"]) == {"size", "2/8", "2/9", "2/10", "2/11"}

    nodes, edges = nodes[["id", "size"]], edges.assign(cost=random.normal(size=90))
    edges["fee"] = edges["cost"] + random.normal(size=90)
    run = fastdiff.fit(nodes, edges, target="fee", epochs=3, model="gcn", **QUICK)
    expected = run.metrics["test"]["rmse"]["mean"]
    assert run.evaluate(nodes, edges, part="test")["rmse"] == pytest.approx(expected, abs=1e-4)
    turned = edges.assign(source=edges["dest"].map("{}.0".format), dest=edges["source"])
    assert run.evaluate(nodes, turned, part="test")["rmse"] == pytest.approx(expected, abs=1e-3)
    assert len(run.embed(nodes, edges)) == 120
    assert set(run.explain(nodes, edges, of=1)["name"]) <= {"size", "cost", "2", "3"}
    assert not run.predict(nodes, edges.assign(cost=99))["in_domain"].any()


def test_the_commands_take_a_named_data_sets_run(capsys):
    assert miniature.run(["train", "cora", "--model", "gcn", "--out", "run"]) == 0
    with pytest.MonkeyPatch.context() as patch:
        miniature.shrink(patch)
        assert main(["predict", "run", "--out", "p.csv"]) == 0
        assert main(["embed", "run", "cora", "--out", "z.csv"]) == 0
        assert main(["evaluate", "run", "--out", "s.json"]) == 0
        assert main(["explain", "run", "--out", "w.csv"]) == 1
        assert main(["predict", "run", "--nodes", "p.csv", "--out", "q.csv"]) == 1
    assert "so it knows no columns" in capsys.readouterr().err
    test = pd.read_csv("p.csv").query("split == 'test'")
    accuracy = fastdiff.load("run").metrics["test"]["accuracy"]["mean"]
    assert (test["y_pred"] == test["id"] % 3).mean() == pytest.approx(accuracy)
    assert json.loads(Path("s.json").read_text())["accuracy"] == pytest.approx(accuracy)
    assert test["in_domain"].mean() > 0.8 and len(pd.read_csv("z.csv")) == 60
    assert "Confusion matrix" in Page(Path("run")).text


@pytest.mark.parametrize("task", ["node-multilabel", "edge-regression", "graph-binary"])
def test_a_run_on_a_dataset_evaluates_to_its_scores_and_embeds(task):
    data = make_dataset(task)
    run = fastdiff.fit(data, model="gcn", epochs=3, **QUICK)
    metric, test = run.metrics["selection_metric"], data.tests["test"]
    expected = pytest.approx(run.metrics["test"][metric]["mean"], abs=1e-4)
    assert run.evaluate(data)[metric] == expected and run.evaluate(test)[metric] == expected
    assert len(run.embed(test)) == len(test.data.x if data.level == "edge" else test.y)
