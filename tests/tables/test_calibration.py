"""Probabilities, thresholds and intervals, against outputs whose truth is known."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import fbeta_score

from fastdiff.tables import Calibration, Target

NUMBER = Target("y", shift=10.0, scale=2.0)


def drawn(size, classes, seed, bias=0.0):
    """True logits, and labels that are drawn from them."""
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(size, classes, generator=generator).double()
    logits[:, 1] += bias
    return logits, logits.softmax(1).multinomial(1, generator=generator).double()


@pytest.mark.parametrize(("classes", "skew"), [(2, 1.5), (5, 0.0)])
def test_overconfident_outputs_get_their_true_probabilities_back(classes, skew):
    logits, y = drawn(6000, classes, 0)
    outputs = 3 * logits + skew * (torch.arange(classes) == 1)
    calibration = Calibration.fit([Target("y", [*"abcde"][:classes])], outputs, y)
    assert (outputs.softmax(1) - logits.softmax(1)).abs().max() > 0.3
    assert (calibration.values(outputs) - logits.softmax(1)).abs().max() < 0.03


def test_a_few_rows_that_are_all_right_do_not_make_a_model_certain():
    outputs, y = torch.tensor([[0.0, 1], [1, 0]] * 3), torch.tensor([[1.0], [0]] * 3)
    chances = Calibration.fit([Target("y", ["0", "1"])], outputs, y).values(outputs)
    assert 0.73 < chances.max() < 0.9


@pytest.mark.parametrize(("rare", "beta"), [(0, 1), (1, 2)])
def test_the_threshold_of_a_rare_class_comes_close_to_the_best_f_score(rare, beta):
    (outputs, y), (new, truth) = (drawn(n, 2, n, 3.5 - 7 * rare) for n in (400, 20000))
    calibration = Calibration.fit([Target("y", ["0", "1"])], outputs, y)
    said = calibration.with_thresholds(outputs, y, y, beta).decision_scores(new).argmax(1)
    is_rare, chances = truth[:, 0] == rare, new.softmax(1)[:, rare]
    score = partial(fbeta_score, beta=beta)
    best = max(score(is_rare, chances > threshold) for threshold in (0.05, 0.1, 0.15, 0.2, 0.3))
    assert score(is_rare, said == rare) > best - 0.03 > score(is_rare, chances > 0.5) + 0.1


def test_common_classes_get_no_threshold():
    outputs, y = drawn(400, 2, 0)
    calibration = Calibration.fit([Target("y", ["0", "1"])], outputs, y)
    assert calibration.with_thresholds(outputs, y, y, 2) == calibration


@pytest.mark.parametrize("size", [60, 150, 1000])
def test_intervals_cover_their_share_at_least_three_times_in_four(size):
    """Whatever the errors, the k-th smallest of n covers a share that is Beta(k, n + 1 - k)."""
    random = np.random.default_rng(0)
    difficulty, ranks = random.uniform(1, 9, size), random.permutation(size) + 1
    y = torch.from_numpy(10 + difficulty * ranks * random.choice([-1, 1], size))[:, None]
    calibration = Calibration.fit([NUMBER], torch.zeros(size, 1), y, difficulty=difficulty)
    rank = calibration.radii(0.9)["y"]
    coverage = stats.beta(rank, size + 1 - rank)
    assert coverage.sf(0.9) >= 0.75 and coverage.mean() < 0.94


def test_bounds_and_blanks_are_no_errors_and_too_few_errors_are_refused():
    y = torch.tensor([[11.0, torch.nan], [99, 1], [torch.nan, torch.nan], [7, torch.nan]])
    calibration = Calibration.fit([NUMBER], torch.zeros(4, 1), y)
    assert calibration.radii(0.6) == {"y": 3}
    with pytest.raises(ValueError, match="needs 9 validation labels, but the run kept 2"):
        calibration.radii(0.9)
