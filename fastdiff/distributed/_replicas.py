"""One copy of a model in each process, trained as if there were only one."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module, Parameter, ParameterList
from torch.nn.parallel import DistributedDataParallel

from fastdiff.distributed._process_group import ProcessGroup
from fastdiff.graph import Total
from fastdiff.nn import Activation

# All gradients fit one bucket, so every process exchanges them after the ops' own exchanges.
_BUCKET_MIB = 1 << 14


class Replicas:
    """`loss(model, batch)` whose backward pass averages the gradients of all processes.

    Batch norm takes its statistics over all of them, and each draws its own dropout masks.
    """

    def __init__(
        self, model: Module, loss: Callable[[Module, Any], Tensor], group: ProcessGroup
    ) -> None:
        self.model, self._group, self._device = model, group, next(model.parameters()).device
        self._seeds = random.Random(group.rank)
        self._loss: Callable[[Any], Tensor] = partial(loss, model)
        if group.size > 1:
            _share_statistics(model, group)
            for weight in model.parameters():  # DDP compares strides, even of an axis of length 1
                weight.register_hook(partial(torch.clone, memory_format=torch.contiguous_format))
            self._loss = DistributedDataParallel(
                _Loss(model, self._loss),
                bucket_cap_mb=_BUCKET_MIB,
                find_unused_parameters=True,
            )

    def start_epoch(self, seed: int, epoch: int) -> None:
        """Seeds the dropout masks from these two numbers, so no checkpoint stores them."""
        self._seeds.seed(f"{seed} {epoch} {self._group.rank}")

    def loss(self, batch: Any) -> Tensor:
        if self._group.size == 1:
            return self._loss(batch)
        # Outside this call the generator stays the same in all processes, and orders the batches.
        gpus = [self._device.index] if self._device.type == "cuda" else []
        with torch.random.fork_rng(gpus):
            for generator in (torch.cuda.default_generators[gpu] for gpu in gpus):
                generator.manual_seed(self._seeds.getrandbits(63))
            torch.default_generator.manual_seed(self._seeds.getrandbits(63))
            return self._loss(batch)


class _Loss(Module):
    """The module that DDP wraps. It has the weights but no buffers, which need no exchange."""

    def __init__(self, model: Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.weights, self._loss = ParameterList(model.parameters()), loss
        # Some settings leave weights unused, so DDP must look for them. It warns if it finds none.
        self.unused = Parameter(next(model.parameters()).new_zeros(1))

    def forward(self, batch: Any) -> Tensor:
        return self._loss(batch)


def _share_statistics(module: Module, group: ProcessGroup) -> None:
    if isinstance(module, Activation):
        module.group = group
        return
    for name, child in module.named_children():
        if isinstance(child, BatchNorm1d):
            setattr(module, name, _SharedBatchNorm(child, group))
        else:
            _share_statistics(child, group)


class _SharedBatchNorm(BatchNorm1d):
    """torch's SyncBatchNorm runs on GPUs only."""

    def __init__(self, norm: BatchNorm1d, group: ProcessGroup) -> None:
        vars(self).update(vars(norm), _group=group)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        assert isinstance(self._group, ProcessGroup) and self.num_batches_tracked is not None
        rows = self._group.count(len(x))
        mean = Total.apply(self._group, x.sum(0)) / rows
        variance = Total.apply(self._group, (x - mean).square().sum(0)) / rows
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * (rows / (rows - 1)), self.momentum)
        self.num_batches_tracked += 1
        return torch.addcmul(self.bias, x - mean, self.weight * (variance + self.eps).rsqrt())
