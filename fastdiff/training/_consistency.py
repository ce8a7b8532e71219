"""The consistency loss of Feng et al. (2020), by which nodes without a label teach too."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from fastdiff.training._graphs import Batch, with_extras
from fastdiff.training._schedule import Schedule
from fastdiff.training._task import Task


def consistent_loss(
    task: Task, schedule: Schedule, model: Module, batch: tuple[Batch, Tensor]
) -> Tensor:
    """The task's loss over the views, plus their weighted disagreement on all nodes."""
    inputs, y = batch
    views = _views(model, replace(inputs, index=None, extras=None), schedule.views)
    labelled = views if inputs.index is None else views.index_select(0, inputs.index)
    losses = [task.mean_loss(with_extras(model, z, inputs.extras), y) for z in labelled.unbind(1)]
    widths = [target.width for target in task.objective.targets] or [views.shape[2]]
    parts = [disagreement(part, schedule.temperature) for part in views.split(widths, 2)]
    spread = torch.stack(parts).mean()
    if task.group.size > 1:
        spread = task.group.mean(spread, len(views))
    return torch.stack(losses).mean() + schedule.consistency * spread


def disagreement(logits: Tensor, temperature: float) -> Tensor:
    """The mean squared distance of each view's probabilities from the views' sharpened mean.

    That is p^(1 / temperature), scaled to sum 1, and gets no gradient. [N, views, classes] -> []
    """
    # With the classes first, a softmax runs along whole rows of nodes, which is much faster.
    probabilities = logits.permute(2, 1, 0).contiguous().softmax(0)
    mean = probabilities.detach().mean(1, keepdim=True)
    return (probabilities - (mean.log() / temperature).softmax(0)).square().sum(0).mean()


def _views(model: Module, batch: Batch, count: int) -> Tensor:
    """[N, count, outputs], each view under its own dropout masks."""
    if not getattr(model, "draws_views", False):
        return torch.stack([batch.predict(model) for _ in range(count)], 1)
    side_by_side: Any = partial(model, views=count)
    return batch.predict(side_by_side).unflatten(1, (count, -1))
