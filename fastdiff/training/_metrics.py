"""Metrics of raw model outputs [N, C] against targets, computed on their device.

Targets are class indices [N], or a column per task [N, C] with NaN where unknown. A score of
several tasks is the mean of theirs, as in OGB.
"""

from collections.abc import Iterator
from statistics import fmean

import torch
from torch import Tensor


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def macro_f1(logits: Tensor, y: Tensor) -> float:
    """The mean F1 of the classes that occur or are predicted."""
    predicted, classes = logits.argmax(1), logits.size(1)
    hits = y[predicted == y].bincount(minlength=classes)
    sizes = y.bincount(minlength=classes) + predicted.bincount(minlength=classes)
    return float((2 * hits / sizes)[sizes > 0].mean())


def roc_auc(logits: Tensor, y: Tensor) -> float:
    """ROC-AUC of the softmax; beyond two classes, the mean one-versus-rest of those that occur."""
    present = y.unique().tolist()
    if len(present) < 2:
        raise ValueError(f"ROC-AUC needs two classes, but every label of a split is {present}")
    if logits.size(1) == 2:
        # Ranks like the probability of class 1, which would round to 1 and tie.
        return _binary_auc(logits[:, 1] - logits[:, 0], y == 1)
    scores = logits.log_softmax(1)
    return sum(_binary_auc(scores[:, label], y == label) for label in present) / len(present)


def rmse(output: Tensor, y: Tensor) -> float:
    return fmean(float((a - b).square().mean().sqrt()) for a, b in _tasks(output, y))


def label_accuracy(logits: Tensor, y: Tensor) -> float:
    return fmean(int(((a >= 0) == (b == 1)).sum()) / len(b) for a, b in _tasks(logits, y))


def label_macro_f1(logits: Tensor, y: Tensor) -> float:
    return fmean(
        macro_f1(torch.stack([a < 0, a >= 0], 1).int(), b.long()) for a, b in _tasks(logits, y)
    )


def label_roc_auc(logits: Tensor, y: Tensor) -> float:
    """Tasks with one class only are left out."""
    return fmean(_binary_auc(a, b == 1) for a, b in _tasks(logits, y) if has_both_classes(b))


def has_both_classes(y: Tensor) -> bool:
    """Whether ROC-AUC is defined: the labels, or those of some task, differ."""
    if y.dim() == 1:
        return bool((y != y[0]).any())
    return bool(((y == 0).any(0) & (y == 1).any(0)).any())


def _tasks(output: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The outputs and targets of each task that has any."""
    for column, target in zip(output.T, y.T, strict=True):
        known = ~target.isnan()
        if known.any():
            yield column[known], target[known]


def _binary_auc(score: Tensor, positive: Tensor) -> float:
    """The chance that a positive outscores a negative, a tie counting half."""
    positives, negatives = score[positive], score[~positive].sort().values
    below = torch.searchsorted(negatives, positives)
    up_to = torch.searchsorted(negatives, positives, right=True)
    return int((below + up_to).sum()) / (2 * len(positives) * len(negatives))
