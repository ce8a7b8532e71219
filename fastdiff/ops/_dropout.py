"""Dropout whose mask is a hash of a seed, so it is neither drawn entry by entry nor stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff._tracing import is_tracing
from fastdiff.kernels.activation import drop
from fastdiff.ops._checks import check_floats, check_rate
from fastdiff.ops._function import Gradients, Op, Saved


def dropout(x: Tensor, rate: float) -> Tensor:
    """`torch.nn.functional.dropout` of [N, F] rows in training. Traced code runs torch's."""
    check_floats("dropout", "x", x, "N", "F")
    if is_tracing():  # where the rate may be symbolic, and so cannot be checked
        return functional.dropout(x, rate)
    return _Dropout(check_rate("dropout", "the rate", rate))(x)


@dataclass
class _Dropout(Op):
    rate: float
    name = "dropout"
    _seed: Tensor | None = None  # of the kernel's mask, which second derivatives must use too

    def reference(self, x: Tensor) -> Tensor:
        if self._seed is None:
            return functional.dropout(x, self.rate)
        return x * drop(x.new_ones(x.shape), self.rate, self._seed)

    def forward(self, needs: Sequence[bool], x: Tensor) -> tuple[Tensor, Saved]:
        self._seed = torch.randint(2**62, (1,), device=x.device)
        return drop(x, self.rate, self._seed), (self._seed,)

    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor) -> Gradients:
        return [drop(grad, self.rate, *saved)]
