"""Metrics of raw model outputs [N, C] against targets, computed on their device."""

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
    return float((output - y).square().mean().sqrt())


def _binary_auc(score: Tensor, positive: Tensor) -> float:
    """The chance that a positive outscores a negative, a tie counting half."""
    positives, negatives = score[positive], score[~positive].sort().values
    below = torch.searchsorted(negatives, positives)
    up_to = torch.searchsorted(negatives, positives, right=True)
    return int((below + up_to).sum()) / (2 * len(positives) * len(negatives))
