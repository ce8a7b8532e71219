"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from fastdiff.training._task import Scores, Task


@dataclass(frozen=True)
class Schedule:
    """Adam's settings and when to stop.

    `encoder_decay` is further weight decay on the model's first weight matrix.
    Training stops after `patience` epochs in which neither the validation score nor the
    validation loss has matched its best; 0 never stops early.
    """

    epochs: int = 500
    patience: int = 0
    lr: float = 0.01
    weight_decay: float = 0.0
    encoder_decay: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive = name in ("epochs", "lr")
            if not 0 <= value < math.inf or (positive and value == 0):
                expected = "positive" if positive else "zero or more"
                raise ValueError(f"{name} must be finite and {expected}, got {value}")


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    train_loss: float
    valid_loss: float
    valid_score: float


@dataclass(frozen=True)
class Result:
    """One seed: the weights (on the CPU) and scores of its first best epoch on validation."""

    seed: int
    best_epoch: int
    weights: dict[str, Tensor]
    scores: Scores
    history: list[Epoch]
    seconds: float


def train(
    build_model: Callable[[], Module],
    task: Task,
    schedule: Schedule,
    seed: int,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> Result:
    """Seed torch, build the model and train it. Test data is read once, after the selection."""
    start = time.perf_counter()
    torch.manual_seed(seed)
    model = build_model()
    optimizer = _adam(model, schedule)
    sign = 1 if task.higher_is_better else -1
    best_score, best_loss, last_progress = -math.inf, math.inf, 0
    history = []

    for number in range(1, schedule.epochs + 1):
        epoch = _run_epoch(number, model, task, optimizer)
        history.append(epoch)
        on_epoch(epoch)
        score = sign * epoch.valid_score
        if score >= best_score or epoch.valid_loss <= best_loss:
            last_progress = number
        best_loss = min(best_loss, epoch.valid_loss)
        if score > best_score:
            best_score, best_epoch = score, number
            weights = {name: value.clone() for name, value in model.state_dict().items()}
        if 0 < schedule.patience <= number - last_progress:
            break

    model.load_state_dict(weights)
    with torch.no_grad():
        scores = task.evaluate(model)
    weights = {name: value.cpu() for name, value in weights.items()}
    return Result(seed, best_epoch, weights, scores, history, time.perf_counter() - start)


def summarize(results: Sequence[Result]) -> dict[str, dict[str, dict[str, Any]]]:
    """Split -> metric -> the mean, sample deviation (0 for one run) and values of the runs."""

    def over_runs(split: str, metric: str) -> dict[str, Any]:
        runs = [result.scores[split][metric] for result in results]
        return {"mean": fmean(runs), "std": stdev(runs) if len(runs) > 1 else 0.0, "runs": runs}

    return {
        split: {metric: over_runs(split, metric) for metric in metrics}
        for split, metrics in results[0].scores.items()
    }


def _adam(model: Module, schedule: Schedule) -> torch.optim.Adam:
    encoder = next(weight for weight in model.parameters() if weight.dim() == 2)
    rest = [weight for weight in model.parameters() if weight is not encoder]
    groups: list[dict[str, Any]] = [
        {"params": [encoder], "weight_decay": schedule.weight_decay + schedule.encoder_decay},
        {"params": rest, "weight_decay": schedule.weight_decay},
    ]
    return torch.optim.Adam(groups, lr=schedule.lr, fused=True)


def _run_epoch(number: int, model: Module, task: Task, optimizer: torch.optim.Optimizer) -> Epoch:
    """Train on every batch, then validate. Leaves the model in evaluation mode."""
    model.train()
    losses = []
    for batch in task.batches():
        optimizer.zero_grad()
        loss = task.loss(model, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    model.eval()
    with torch.no_grad():
        epoch = Epoch(number, float(torch.stack(losses).mean()), *task.validate(model))
    if not math.isfinite(epoch.train_loss + epoch.valid_loss + epoch.valid_score):
        raise FloatingPointError(
            f"training diverged in epoch {number} (training loss {epoch.train_loss:.3g}, "
            f"validation loss {epoch.valid_loss:.3g}); lower lr or check the model's settings"
        )
    return epoch
