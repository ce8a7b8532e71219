"""A run on one graph predicts with that graph's attention."""

import json

import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import fastdiff
from fastdiff.cli import main
from tests.tables.samples import ONE_NETWORK, QUICK, customers, write_customers


def movement(run, nodes, edges):
    """How far rows without any edge move the probabilities of the others."""
    strangers = nodes.assign(id=nodes["id"] + "!", usage=nodes["usage"] + 40)
    before, after = (
        run.predict(table, edges).filter(like="_prob_").to_numpy()
        for table in (nodes, pd.concat([nodes, strangers]))
    )
    return abs(after[: len(before)] - before).max()


@pytest.mark.parametrize("model", ["adit-series", "adit-inverse", "adit-two-hop"])
@pytest.mark.parametrize(
    "task",
    [{"target": "churn"}, {"target": "calls"}, {"task": "link"}],
    ids=["nodes", "edges", "links"],
)
def test_unrelated_rows_move_no_prediction(task, model):
    nodes, edges = customers(100)
    edges["calls"] = edges.index % 2
    options = task | QUICK | {"model": model, "epochs": 8, "settings": {"num_layers": 2}}
    assert movement(fastdiff.fit(nodes, edges, **options), nodes, edges) <= 1e-6
    assert movement(fastdiff.fit(nodes, edges, attention="input", **options), nodes, edges) > 1e-4


def test_the_scores_on_a_grown_graph_are_those_of_the_predictions():
    nodes, edges = customers(200)
    nodes = nodes.assign(day=nodes.index, usage=nodes["usage"] + 30 * (nodes.index >= 140))
    options = QUICK | {"model": "adit-series", "epochs": 10}
    run = fastdiff.fit(nodes, edges, target="churn", time_column="day", **options)
    history = pd.read_json(run.path / "history.json")["seeds"].iloc[0]
    selected = history[run.metrics["best_epochs"][0] - 1]["valid_loss"]
    assert selected == pytest.approx(run.metrics["valid"]["loss"]["mean"])
    scaling = json.loads((run.path / "calibration.json").read_text())["targets"]["churn"]
    for part, start, end in (("valid", 140, 170), ("test", 170, 200)):
        frame = run.predict(nodes[:end], edges)[start:]
        uncalibrated = (logit(frame["churn_prob_yes"]) - scaling["bias"]) / scaling["slope"]
        loss = log_loss(frame["churn"] == "yes", expit(uncalibrated))
        assert run.metrics[part]["loss"]["mean"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.slow
def test_the_flag_chooses_and_the_report_tells(capsys):
    write_customers(40)
    files = ["--nodes", "n.csv", "--edges", "e.csv"]
    train = ["train", *files, "--target=churn", "--epochs=1", "--out=run", "--no-baselines"]
    for flags, told in (([], "remembered from training"), (["--attention=input"], "within the")):
        assert main([*train, "--overwrite", *flags]) == 0
        assert main(["predict", "run", *files, "--out=p.csv"]) == 0
        assert f"attention   {told}" in capsys.readouterr().out
    assert main([*train, "--resume"]) == 1
    assert "attention=input (now remembered)" in capsys.readouterr().err


def test_many_graphs_attend_within_each():
    graphs = [[frame.assign(city=n) for frame in customers(20, n)] for n in range(7)]
    nodes, edges = (pd.concat(frames) for frames in zip(*graphs, strict=True))
    options = ONE_NETWORK | {"target": "churn", "graph": "city", "epochs": 1}
    report = fastdiff.fit(nodes, edges, **options).predict(nodes, edges).attrs["report"]
    assert "within the input" in report
    with pytest.raises(ValueError, match="'remembered' needs one training graph"):
        fastdiff.fit(nodes, edges, attention="remembered", **options)
