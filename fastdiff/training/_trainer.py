"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from fastdiff import _native
from fastdiff._device import to_host
from fastdiff.distributed import Replicas
from fastdiff.nn import Linear
from fastdiff.ops.adit import PendingCheck, deferring_checks
from fastdiff.training._adam import Adam, Group
from fastdiff.training._average import WeightAverage
from fastdiff.training._capture import Captured
from fastdiff.training._checkpoint import Checkpoint, Snapshot, Tensors
from fastdiff.training._consistency import consistent_loss
from fastdiff.training._results import Epoch, Result
from fastdiff.training._savepoint import Savepoint, generator_states, set_generator_states
from fastdiff.training._schedule import Schedule
from fastdiff.training._task import Task
from fastdiff.training._threads import Threads, encoder_weight

_VALIDATION_LR = 0.01  # as in ADC


def train(
    build_model: Callable[[], Module],
    task: Task,
    schedule: Schedule,
    seed: int,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    checkpoint: Checkpoint | None = None,
    gives_up: Callable[[Sequence[Epoch]], bool] = lambda history: False,
) -> Result:
    """Seed torch, build the model and train it. Test data is read once, after the selection.

    With `checkpoint`, the seed continues from what that holds, and is written to it as it goes.
    `gives_up` may end it early, by its epochs so far.
    """
    snapshot = checkpoint.get(seed) if checkpoint else None
    if snapshot is None or snapshot.scores is None:
        trainer = Trainer(build_model, task, schedule, seed)
        if snapshot:
            trainer.restore(snapshot)
        while not (trainer.finished or gives_up(trainer.history)):
            epoch = trainer.advance()
            if checkpoint and checkpoint.due:
                checkpoint.put(seed, trainer.snapshot())
            on_epoch(epoch)
        snapshot = trainer.conclude()
        if checkpoint:
            checkpoint.put(seed, snapshot)

    assert snapshot.scores is not None
    history, weights = snapshot.history, snapshot.groups["best"]
    best = (max if task.higher_is_better else min)(history, key=lambda epoch: epoch.valid_score)
    return Result(seed, best.number, weights, snapshot.scores, history, snapshot.seconds)


class _Launched(NamedTuple):
    """Work that the device may still be doing."""

    results: tuple[Tensor, ...]
    checks: list[PendingCheck]


_Phase = Callable[[], _Launched]
_Phases = tuple[_Phase, _Phase]  # of an epoch: its steps, then its validation


class Trainer:
    """One seed's training, an epoch at a time, with all the state that the epochs share.

    On a GPU an epoch is asynchronous: it waits only once, for its scores and the Inverse's checks.
    If one of those fails, the epoch is undone and run again, with every solve checked at once.
    """

    def __init__(
        self, build_model: Callable[[], Module], task: Task, schedule: Schedule, seed: int
    ) -> None:
        torch.manual_seed(seed)
        self._seed, self._start = seed, time.perf_counter()
        self._task, self._schedule, self._model = task, schedule, build_model()
        if task.group.size == 1:
            _store_encoder_by_feature(self._model)
        if schedule.consistency and not task.classifies_nodes:
            raise ValueError("consistency needs targets that give each node one class; set it to 0")
        loss = partial(consistent_loss, task, schedule) if schedule.consistency else task.loss
        self._replicas = Replicas(self._model, loss, task.group)
        self.optimizer = _adam(self._model, schedule)
        self._device = next(self._model.parameters()).device
        self._average = WeightAverage(self._model, schedule.averaging)
        self._threads = Threads(self._model, task.group)
        self._history: list[Epoch] = []
        self._best: Tensors = {}
        self._best_score, self._best_loss, self._last_progress = -math.inf, math.inf, 0
        self._async_phases: _Phases | None = None
        state = self._model.state_dict(), self.optimizer.state, self._average.mean
        self._state = [tensor for group in state for tensor in group.values()]
        # Several processes wait for each other in every step.
        is_async = _native.is_cuda(self._state[0]) and task.group.size == 1
        self._async_from = 1 if is_async else math.inf
        solves = any(getattr(part, "solver", "") == "inverse" for part in self._model.modules())
        self._savepoint = Savepoint(self._state) if is_async and solves else None

    @property
    def history(self) -> Sequence[Epoch]:
        return self._history

    @property
    def finished(self) -> bool:
        done, schedule = len(self._history), self._schedule
        return done >= schedule.epochs or 0 < schedule.patience <= done - self._last_progress

    def advance(self) -> Epoch:
        number = len(self._history) + 1
        self._replicas.start_epoch(self._seed, number)
        with self._threads.by_size():
            epoch = self._async_epoch(number) if number >= self._async_from else None
            epoch = epoch or _run_epoch(number, self._phases(False), self._task, self._average)
            if self._record(epoch):
                self._best = {name: value.clone() for name, value in self._average.weights.items()}
        return epoch

    def conclude(self) -> Snapshot:
        self._async_phases = None  # frees the memory of its CUDA graphs
        self._model.load_state_dict(self._best)
        with torch.no_grad():
            scores = self._task.evaluate(self._model.eval())
        seconds = time.perf_counter() - self._start
        return Snapshot(self._history, seconds, {"best": _copied(self._best)}, scores)

    def snapshot(self) -> Snapshot:
        model, generators = self._model.state_dict(), generator_states(self._device)
        groups = {"model": model, "best": self._best, "random": generators}
        groups |= {"adam": self.optimizer.state, "average": self._average.mean}
        copies = {name: _copied(group) for name, group in groups.items()}
        return Snapshot(list(self._history), time.perf_counter() - self._start, copies)

    def restore(self, snapshot: Snapshot) -> None:
        self._start -= snapshot.seconds
        for epoch in snapshot.history:
            self._record(epoch)
        self._best = snapshot.groups["best"]
        for name, mean in snapshot.groups.get("average", {}).items():
            self._average.mean[name].copy_(mean)  # in its own layout, on which rounding can depend
        self._model.load_state_dict(snapshot.groups["model"])
        self.optimizer.load(snapshot.groups["adam"])
        set_generator_states(snapshot.groups["random"], self._device)

    def _async_epoch(self, number: int) -> Epoch | None:
        """None if it had to be undone."""
        self._async_phases = self._async_phases or self._phases(True)
        if self._savepoint is None:
            return _run_epoch(number, self._async_phases, self._task, self._average)
        self._savepoint.save()
        # An unchecked solve can cause any error later on. A true error recurs in the second try.
        with suppress(ArithmeticError, ValueError, torch.linalg.LinAlgError):
            return _run_epoch(number, self._async_phases, self._task, self._average)
        self._savepoint.restore()
        # Backing off exponentially, so that few epochs are ever run twice.
        self._async_phases, self._async_from = None, 2 * number + 1
        return None

    def _phases(self, is_async: bool) -> _Phases:
        task, schedule, defers = self._task, self._schedule, is_async and bool(self._savepoint)
        steps: _Phase = partial(
            _launch, defers, _steps, self._replicas, task, schedule, self.optimizer
        )
        validation: _Phase = partial(_launch, defers, _validation, self._model, task, schedule)
        if is_async:
            validation = Captured(validation, self._state)
            if not (schedule.batch_size or schedule.batch_nodes):  # batches change their shapes
                steps = Captured(steps, self._state)
        return steps, validation

    def _record(self, epoch: Epoch) -> bool:
        """Add an epoch to the history, and say whether it is the best so far."""
        self._history.append(epoch)
        score = epoch.valid_score if self._task.higher_is_better else -epoch.valid_score
        is_best = score > self._best_score
        if score >= self._best_score or epoch.valid_loss <= self._best_loss:
            self._last_progress = epoch.number
        self._best_score = max(self._best_score, score)
        self._best_loss = min(self._best_loss, epoch.valid_loss)
        return is_best


def _copied(tensors: Tensors) -> Tensors:
    return {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}


def _store_encoder_by_feature(model: Module) -> None:
    """Sparse and multi-hot features select whole rows of the weight's transpose.

    Stored that way, neither the weight nor its gradient is transposed in each step.
    """
    encoder = encoder_weight(model)
    if any(isinstance(part, Linear) and part.weight is encoder for part in model.modules()):
        encoder.data = encoder.data.T.contiguous().T


def _adam(model: Module, schedule: Schedule) -> Adam:
    encoder = encoder_weight(model)
    held_out = _validation_parameters(model)
    rest = [weight for weight in model.parameters() if weight not in {encoder, *held_out}]
    return Adam(
        [
            Group([encoder], schedule.lr, schedule.weight_decay + schedule.encoder_decay),
            Group(rest, schedule.lr, schedule.weight_decay),
            Group(held_out, _VALIDATION_LR, 0.0),
        ]
    )


def _validation_parameters(model: Module) -> list[Parameter]:
    """Those that step on the validation loss, and not on the training loss, as ADC's times do."""
    return [p for part in model.modules() for p in getattr(part, "validation_parameters", list)()]


def _step(optimizer: Adam, loss: Tensor, frozen: list[Parameter]) -> Tensor:
    """The `frozen` parameters lose their gradient, so Adam skips them."""
    loss.backward()
    for parameter in frozen:
        parameter.grad = None
    optimizer.step()
    return loss.detach()


def _steps(replicas: Replicas, task: Task, schedule: Schedule, optimizer: Adam) -> tuple[Tensor]:
    """Train on every batch. Returns the mean loss."""
    encoder, rest, held_out = (group.parameters for group in optimizer.groups)

    def step(batch: object, frozen: list[Parameter]) -> Tensor:
        with schedule.storage(encoder[0].device):
            loss = replicas.loss(batch)
        return _step(optimizer, loss, frozen)

    optimizer.clear()  # of a step that was cut short
    replicas.model.train()
    batches = task.batches(schedule.batch_size, batch_nodes=schedule.batch_nodes)
    losses = [step(batch, held_out) for batch in batches]
    for batch in task.batches(split="valid", batch_nodes=schedule.batch_nodes) if held_out else ():
        replicas.model.eval()
        step(batch, encoder + rest)
    return (torch.stack(losses).mean() if len(losses) > 1 else losses[0],)


def _validation(model: Module, task: Task, schedule: Schedule) -> tuple[Tensor, Tensor]:
    with torch.no_grad(), schedule.storage(next(model.parameters()).device):
        return task.validate(model.eval())


def _launch(defers: bool, work: Callable[..., tuple[Tensor, ...]], *arguments: object) -> _Launched:
    with deferring_checks(defers) as checks:
        return _Launched(work(*arguments), checks)


def _run_epoch(number: int, phases: _Phases, task: Task, average: WeightAverage) -> Epoch:
    steps, validation = phases
    trained = steps()
    with average.after_epoch(number):
        validated = validation()
    checks = trained.checks + validated.checks
    train_loss, valid_loss, predictions, *sums = to_host(
        [*trained.results, *validated.results, *(check.sums for check in checks)]
    )
    for check, check_sums in zip(checks, sums, strict=True):
        check.verify(check_sums)
    epoch = Epoch(number, float(train_loss), float(valid_loss), task.score(predictions))
    if not math.isfinite(epoch.train_loss + epoch.valid_loss + epoch.valid_score):
        raise FloatingPointError(
            f"training diverged in epoch {number} (training loss {epoch.train_loss:.3g}, "
            f"validation loss {epoch.valid_loss:.3g}); lower lr or check the model's settings"
        )
    return epoch
