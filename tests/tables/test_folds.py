"""Cross-validation."""

import numpy as np
import pytest

import fastdiff
from fastdiff.tables import FoldSplitter
from fastdiff.tables.reading._split_columns import TEST, TRAIN, UNUSED, VALID
from tests.tables.samples import QUICK, customers

UNITS = np.arange(120)
LABELLED, GROUPS, RARE = UNITS % 7 > 0, UNITS // 4, UNITS % 20 == 1
WAYS = {
    "random": lambda splitter: splitter.at_random(),
    "stratified": lambda splitter: splitter.stratified(RARE * 1.0),
    "copies": lambda splitter: splitter.with_copies_together(GROUPS),
    "groups": lambda splitter: splitter.by_group(GROUPS, "groups"),
    "column": lambda splitter: splitter.as_given(UNITS % 3, "split"),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_labelled_row_is_tested_once(way):
    parts = np.stack([WAYS[way](FoldSplitter(LABELLED, 0.15, 0, fold, 5)) for fold in range(5)])
    assert ((parts == TEST).sum(0) == LABELLED).all()
    assert ((parts == UNUSED) == ~LABELLED).all()
    assert ((parts == TRAIN).sum(1) > 3 * (parts == VALID).sum(1)).all()
    assert (parts == VALID).any(1).all()
    if way == "stratified":
        assert ((parts == TEST) & RARE).any(1).all()
    if way in ("copies", "groups"):
        assert all(np.ptp(own[LABELLED & (g == GROUPS)]) == 0 for own in parts for g in range(30))


def test_folds_are_reported_and_leave_the_run_as_it_is(capsys):
    options = QUICK | {"target": "churn", "epochs": 5, "model": "gcn", "baselines": True}
    plain = fastdiff.fit(*customers(90), **options)
    run = fastdiff.fit(*customers(90), folds=3, **options | {"quiet": False})
    folds = run.metrics["folds"]
    scores = folds["baselines"]["mlp"]["test"]["roc_auc"]
    assert len(set(scores["runs"])) == 3 and set(folds["baselines"]) == {"trees", "mlp"}
    assert f"{np.mean(scores['runs']):.4f} ± {scores['std']:.4f}" in capsys.readouterr().out
    assert run.metrics["test"] == plain.metrics["test"]


def test_folds_are_refused_where_they_would_mislead():
    nodes, edges = customers(60)
    options = QUICK | {"target": "churn", "folds": 4}
    with pytest.raises(ValueError, match="would train on the future of day"):
        fastdiff.fit(nodes.assign(day=nodes.index), edges, time_column="day", **options)
    with pytest.raises(ValueError, match="needs as many values of plan, but there are 3"):
        fastdiff.fit(nodes, edges, group_column="plan", **options)
    with pytest.raises(ValueError, match="is for your own tables"):
        fastdiff.fit("cora", folds=3)
