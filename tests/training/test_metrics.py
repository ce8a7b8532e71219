import pytest
import torch
from sklearn import metrics

from fastdiff.training._metrics import (
    accuracy,
    label_accuracy,
    label_macro_f1,
    label_pr_auc,
    label_roc_auc,
    macro_f1,
    pr_auc,
    rmse,
    roc_auc,
)


def sample(classes, seed):
    """Informative logits with many ties."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(classes, (200,), generator=generator)
    logits = torch.randint(3, (200, classes), generator=generator) + torch.eye(classes)[y]
    return logits.double(), y


@pytest.mark.parametrize("seed", range(3))
def test_class_metrics_equal_scikit_learn(seed):
    logits, y = sample(5, seed)
    logits += torch.rand(logits.shape, generator=torch.Generator().manual_seed(seed))
    predicted = logits.argmax(1)
    assert accuracy(logits, y) == pytest.approx(metrics.accuracy_score(y, predicted))
    assert macro_f1(logits, y) == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    expected = metrics.roc_auc_score(y, logits.softmax(1), multi_class="ovr")
    assert roc_auc(logits, y) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1, 1000])
def test_binary_auc_counts_ties_half_and_survives_a_saturated_softmax(scale):
    logits, y = sample(2, 0)
    expected = metrics.roc_auc_score(y, logits[:, 1] - logits[:, 0])
    assert roc_auc(scale * logits.float(), y) == pytest.approx(expected)


def test_the_auc_of_many_classes_survives_a_saturated_softmax():
    logits, y = sample(3, 0)
    logits = (8 * (logits + torch.rand(logits.shape))).float()
    expected = metrics.roc_auc_score(y, logits.double().softmax(1), multi_class="ovr")
    assert roc_auc(logits, y) == pytest.approx(expected)


def test_pr_auc_equals_scikit_learn_with_ties_many_classes_and_unknown_labels():
    logits, y = sample(2, 0)
    expected = metrics.average_precision_score(y, logits[:, 1] - logits[:, 0])
    assert pr_auc(logits, y) == pytest.approx(expected)
    logits, y = sample(4, 1)
    logits += torch.rand(logits.shape, generator=torch.Generator().manual_seed(0))
    flags = torch.eye(4)[y]
    expected = metrics.average_precision_score(flags, logits.softmax(1))
    assert pr_auc(logits, y) == pytest.approx(expected)
    flags[:50] = torch.nan
    expected = metrics.average_precision_score(flags[50:], logits[50:])
    assert label_pr_auc(logits, flags) == pytest.approx(expected)


def test_classes_that_never_occur_are_left_out():
    logits, y = torch.eye(4)[[0, 0, 1, 1]], torch.tensor([0, 0, 1, 1])
    assert macro_f1(logits, y) == roc_auc(logits, y) == 1


def test_auc_of_one_class_is_refused():
    with pytest.raises(ValueError, match="needs two classes"):
        roc_auc(torch.eye(2), torch.tensor([1, 1]))


def test_rmse_equals_scikit_learn():
    output, y = torch.randn(2, 50, 1, generator=torch.Generator().manual_seed(0))
    assert rmse(output, y) == pytest.approx(metrics.root_mean_squared_error(y, output))


def sample_tasks(tasks):
    """Tied logits and missing labels; task 0 has one class only."""
    y = torch.randint(2, (80, tasks)).double()
    logits = (y + torch.randn(y.shape)).round()
    y[:, 0] = 1
    return logits, y.masked_fill(torch.rand(y.shape) < 0.3, torch.nan)


@pytest.mark.parametrize(
    ("metric", "name"), [(label_roc_auc, "rocauc"), (rmse, "rmse")], ids=["auc", "rmse"]
)
def test_scores_of_many_tasks_equal_ogbs(metric, name, ogb):
    logits, y = sample_tasks(27)
    evaluator = ogb("graphproppred").Evaluator("ogbg-molsider")
    evaluator.eval_metric = name
    (expected,) = evaluator.eval({"y_true": y, "y_pred": logits}).values()
    assert metric(logits, y) == pytest.approx(expected)


def test_accuracy_equals_ogbs(ogb):
    logits, y = sample(40, 0)
    answers = {"y_true": y[:, None], "y_pred": logits.argmax(1, keepdim=True)}
    assert accuracy(logits, y) == ogb("nodeproppred").Evaluator("ogbn-arxiv").eval(answers)["acc"]


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        (label_accuracy, metrics.accuracy_score),
        (label_macro_f1, lambda y, predicted: metrics.f1_score(y, predicted, average="macro")),
    ],
)
def test_a_label_is_predicted_from_a_logit_of_zero(metric, oracle):
    logits, y = sample_tasks(4)
    y[:, 3] = torch.nan
    known = ~y.isnan()
    scores = [oracle(y[known[:, t], t], logits[known[:, t], t] >= 0) for t in range(3)]
    assert metric(logits, y) == pytest.approx(sum(scores) / 3)
