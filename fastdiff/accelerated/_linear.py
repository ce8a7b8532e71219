"""The linear maps and sums around a layer's sparse product."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch_geometric import nn as pyg

from fastdiff.accelerated._dispatch import is_dense_tensor
from fastdiff.nn import is_unmodified
from fastdiff.ops import tall_linear

Propagate = Callable[[Tensor], Tensor]  # a product with a sparse matrix


def autocasts(x: Tensor) -> bool:
    return torch.is_autocast_enabled(x.device.type)


def are_linear_operands(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether `tall_linear`, which checks nothing, may take these."""
    return (
        is_dense_tensor(x)
        and is_dense_tensor(weight)
        and x.dim() == 2
        and (x.shape[1:], x.device) == (weight.shape[1:], weight.device)
        and (x.dtype == weight.dtype or (autocasts(x) and x.is_floating_point()))
        and (bias is None or (bias.dtype, bias.device) == (weight.dtype, weight.device))
        and (bias is None or bias.shape == weight.shape[:1])
    )


def is_replaceable(lin: Any, x: Tensor) -> bool:
    """Whether `tall_linear` may stand in for `lin`. A lazy one has a hook, and so is called."""
    is_linear = is_unmodified(lin, pyg.Linear) or is_unmodified(lin, torch.nn.Linear)
    return is_linear and are_linear_operands(x, lin.weight, lin.bias)


def apply_linear(lin: Any, x: Tensor) -> Tensor:
    return tall_linear(x, lin.weight, lin.bias) if is_replaceable(lin, x) else lin(x)


class LinearMaps(TorchFunctionMode):
    """Within it, `functional.linear` runs on our kernels, as in GIN's MLP."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        if function is functional.linear and not named and are_linear_operands(*arguments):
            return tall_linear(*arguments)
        return function(*arguments, **named or {})


def propagate_and_map(propagate: Propagate, x: Tensor, lin: Any) -> Tensor:
    """lin(propagate(x)), safe to change in place even if a hook has kept lin's result."""
    if is_replaceable(lin, x):
        return in_cheaper_order(propagate, x, lin.weight, lin.bias)
    return lin(propagate(x)).clone()


def in_cheaper_order(
    propagate: Propagate, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """propagate(x) weight^T + bias, ordered so that both passes propagate the fewest columns."""
    learns = torch.is_grad_enabled()
    columns_before = weight.shape[1] * (1 + (learns and x.requires_grad))
    if columns_before <= weight.shape[0] * (1 + learns) or autocasts(x):
        return tall_linear(propagate(x), weight, bias)
    return plus(propagate(tall_linear(x, weight)), bias)


def plus(out: Tensor, term: Tensor | None, factor: Tensor | None = None) -> Tensor:
    """out + factor term, in the memory of `out` if that can hold it."""
    if term is None:
        return out
    fits = term.shape in (out.shape, out.shape[1:]) and out.dtype == term.dtype
    if factor is None:
        return out.add_(term) if fits else out + term
    return out.addcmul_(term, factor) if fits and factor.dtype == out.dtype else out + factor * term
