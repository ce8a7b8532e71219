import pytest
import torch
from sklearn import metrics

from fastdiff.training._metrics import accuracy, macro_f1, rmse, roc_auc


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


def test_classes_that_never_occur_are_left_out():
    logits, y = torch.eye(4)[[0, 0, 1, 1]], torch.tensor([0, 0, 1, 1])
    assert macro_f1(logits, y) == roc_auc(logits, y) == 1


def test_auc_of_one_class_is_refused():
    with pytest.raises(ValueError, match="needs two classes"):
        roc_auc(torch.eye(2), torch.tensor([1, 1]))


def test_rmse_equals_scikit_learn():
    output, y = torch.randn(2, 50, 1, generator=torch.Generator().manual_seed(0))
    assert rmse(output, y) == pytest.approx(metrics.root_mean_squared_error(y, output))
