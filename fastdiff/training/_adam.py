"""Adam, as torch's fused kernel alone. On a small model, `torch.optim` takes five times as long."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter


class Group(NamedTuple):
    parameters: list[Parameter]
    lr: float
    weight_decay: float


class Adam:
    """`torch.optim.Adam(groups, fused=True)`, to the bit."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self._parameters = [parameter for group in groups for parameter in group.parameters]
        self._steps = torch.zeros(len(self._parameters), device=self._parameters[0].device)
        self._state = {
            parameter: (torch.zeros_like(parameter), torch.zeros_like(parameter), step)
            for parameter, step in zip(self._parameters, self._steps, strict=True)
        }
        self._increments: dict[tuple[bool, ...], Tensor] = {}

    @property
    def state(self) -> dict[str, Tensor]:
        """By the parameter's number and torch's name."""
        return {
            f"{index}/{name}": value
            for index, values in enumerate(self._state.values())
            for name, value in zip(("exp_avg", "exp_avg_sq", "step"), values, strict=True)
        }

    def load(self, state: dict[str, Tensor]) -> None:
        """A parameter that has never had a gradient may be missing."""
        current = self.state
        for key, value in state.items():
            current[key].copy_(value)

    @torch.no_grad()
    def step(self) -> None:
        """Moves the parameters that have a gradient, and clears those."""
        moving = tuple(parameter.grad is not None for parameter in self._parameters)
        if moving not in self._increments:
            self._increments[moving] = self._steps.new_tensor(moving)
        self._steps += self._increments[moving]
        for group in self.groups:
            if not (moved := [p for p in group.parameters if p.grad is not None]):
                continue
            rows = [self._operands(parameter) for parameter in moved]
            weights, gradients, means, squares, steps = zip(*rows, strict=True)
            torch._fused_adam_(
                *(weights, gradients, means, squares, [], steps),
                lr=group.lr,
                beta1=0.9,
                beta2=0.999,
                weight_decay=group.weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        self.clear()

    def clear(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _operands(self, parameter: Parameter) -> tuple[Any, ...]:
        """The CPU's kernel would copy a matrix that is stored by columns, there and back."""
        mean, square, step = self._state[parameter]
        if parameter.dim() != 2 or parameter.is_contiguous():
            return parameter, parameter.grad, mean, square, step
        assert parameter.grad is not None
        return parameter.T, parameter.grad.T, mean.T, square.T, step
