"""Metrics of raw model outputs [N, C] against targets, computed on their device.

Targets are class indices [N], or a column per task [N, C] with NaN where unknown. A score of
several tasks is the mean of theirs, as in OGB. Each process of `group` passes its own rows,
perhaps none, and gets the score of all rows.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from fastdiff.distributed import ALONE, ProcessGroup

_AFFIRMATIVE = ("1", "yes", "y", "true", "t")


def accuracy(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    return fraction(logits.argmax(1) == y, group)


def macro_f1(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    """The mean F1 of the classes that occur or are predicted."""
    predicted, classes = logits.argmax(1), logits.size(1)
    hits = y[predicted == y].bincount(minlength=classes)
    sizes = y.bincount(minlength=classes) + predicted.bincount(minlength=classes)
    hits, sizes = group.total(torch.stack([hits, sizes]))
    return float((2 * hits / sizes)[sizes > 0].mean())


def roc_auc(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    """ROC-AUC of the softmax; beyond two classes, the mean one-versus-rest of those that occur."""
    present = _classes(y, group)
    if len(present) < 2:
        raise ValueError(f"ROC-AUC needs two classes, but every label of a split is {present}")
    if logits.size(1) == 2:
        # Ranks like the probability of class 1, which would round to 1 and tie.
        return _binary_auc(logits[:, 1] - logits[:, 0], y == 1, group)
    scores = _log_softmax(logits)
    return sum(_binary_auc(scores[:, label], y == label, group) for label in present) / len(present)


def pr_auc(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    """The average precision of class 1; beyond two classes, the mean of those that occur."""
    if logits.size(1) == 2:
        return _average_precision(logits[:, 1] - logits[:, 0], y == 1, group)
    scores = _log_softmax(logits)
    return fmean(_average_precision(scores[:, k], y == k, group) for k in _classes(y, group))


def rmse(output: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    unknown = y.isnan()
    errors = (output - y).square_().masked_fill_(unknown, 0)
    squares, counts = (group.total(terms.sum(0)).tolist() for terms in (errors, ~unknown))
    return fmean([(s / count) ** 0.5 for s, count in zip(squares, counts, strict=True) if count])


def label_accuracy(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    return fmean(fraction((a >= 0) == (b == 1), group) for a, b in _tasks(logits, y, group))


def label_macro_f1(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    return fmean(
        macro_f1(torch.stack([a < 0, a >= 0], 1).int(), b.long(), group)
        for a, b in _tasks(logits, y, group)
    )


def label_roc_auc(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    """Tasks with one class only are left out."""
    tasks = _tasks(logits, y, group)
    return fmean(_binary_auc(a, b == 1, group) for a, b in tasks if has_both_classes(b, group))


def label_pr_auc(logits: Tensor, y: Tensor, group: ProcessGroup = ALONE) -> float:
    """Tasks with one class only are left out."""
    tasks = ((a, b) for a, b in _tasks(logits, y, group) if has_both_classes(b, group))
    return fmean(_average_precision(a, b == 1, group) for a, b in tasks)


def positive_class(classes: Sequence[str], y: Tensor, group: ProcessGroup = ALONE) -> int:
    """Which of two classes precision and recall are about: 1, yes or true, else the rarer."""
    if classes[1].lower() in _AFFIRMATIVE:
        return 1
    return int(fraction(y == 1, group) <= 0.5)


def has_both_classes(y: Tensor, group: ProcessGroup = ALONE) -> bool:
    """Whether ROC-AUC is defined: the labels, or those of some task, differ."""
    if y.dim() == 1:
        return len(_classes(y, group)) > 1
    return bool(group.total(torch.stack([(y == 0).sum(0), (y == 1).sum(0)])).all(0).any())


def check_finite(output: Tensor, split: str, group: ProcessGroup = ALONE) -> Tensor:
    """Returns `output`. A NaN would outrank every number, and so pass for a prediction."""
    if count := group.count((~output.isfinite().all(1)).sum()):
        raise FloatingPointError(
            f"the {split} split has outputs that are not finite ({count:,}), so it has no score; "
            "check its features and the model's settings"
        )
    return output


def mean(values: Tensor, group: ProcessGroup = ALONE) -> Tensor:
    return group.mean(values.mean(), len(values))


def _log_softmax(logits: Tensor) -> Tensor:
    """Unlike torch's, it does not round confident predictions to 0, where they would tie."""
    top, where = logits.max(1, keepdim=True)
    shifted = logits - top
    return shifted - shifted.exp().scatter_(1, where, 0).sum(1, keepdim=True).log1p()


def fraction(flags: Tensor, group: ProcessGroup) -> float:
    return group.count(flags.sum()) / group.count(len(flags))


def _classes(y: Tensor, group: ProcessGroup) -> list[int]:
    return group.concatenate(y.unique()).unique().tolist()


def _tasks(output: Tensor, y: Tensor, group: ProcessGroup) -> Iterator[tuple[Tensor, Tensor]]:
    """The outputs and targets of each task that has any."""
    counts = group.total((~y.isnan()).sum(0)).tolist()
    for column, target, count in zip(output.T, y.T, counts, strict=True):
        if count:
            known = ~target.isnan()
            yield column[known], target[known]


def _binary_auc(score: Tensor, positive: Tensor, group: ProcessGroup) -> float:
    """The chance that a positive outscores a negative, a tie counting half.

    Each process compares its own negatives with everyone's positives.
    """
    positives, negatives = group.concatenate(score[positive]), score[~positive].sort().values
    below = torch.searchsorted(negatives, positives)
    up_to = torch.searchsorted(negatives, positives, right=True)
    return group.count((below + up_to).sum()) / (2 * len(positives) * group.count(len(negatives)))


def _average_precision(score: Tensor, positive: Tensor, group: ProcessGroup) -> float:
    """The mean, over the positives, of the precision among the rows that score at least as high."""
    positives = group.concatenate(score[positive]).sort().values
    hits = len(positives) - torch.searchsorted(positives, positives)
    found = group.total(len(score) - torch.searchsorted(score.sort().values, positives))
    return float((hits.cpu().numpy() / found.cpu().numpy()).mean())
