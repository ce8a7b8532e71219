"""DMP with a normalized flux."""

from typing import NamedTuple

from torch import Tensor

from fastdiff import _native
from fastdiff.graph._operator import Operator


class FluxOperators(NamedTuple):
    smooth: Operator
    spread: Operator
    difference: Operator


class FluxSettings(NamedTuple):
    alpha: float
    beta: float
    gamma: float
    steps: int


def _arguments(
    operators: FluxOperators, transposed: bool, x: Tensor, buffers: int, steps: int
) -> tuple[tuple[object, ...], tuple[Tensor, ...]]:
    for operator in operators:
        operator.pattern.count_work(steps * x.shape[1])
    matrices = tuple(operator.sparse(transposed).with_scratch(x.shape[1]) for operator in operators)
    dtypes = (x.dtype, _native.accumulator(x.dtype), x.dtype, x.dtype)[:buffers]
    return matrices, (x, *(_native.empty(x, x.shape, dtype) for dtype in dtypes))


def flux(
    operators: FluxOperators, x: Tensor, settings: FluxSettings, keep_divisors: bool
) -> tuple[Tensor, Tensor | None]:
    """The result, and the [steps, N] divisors that are all the backward pass needs."""
    matrices, buffers = _arguments(operators, False, x, 3, settings.steps)
    shape = (settings.steps, x.shape[0])
    divisors = _native.empty(x, shape, _native.accumulator(x.dtype)) if keep_divisors else None
    _native.extension.flux(_native.target(x), matrices, buffers, divisors, settings)
    return buffers[1], divisors


def flux_backward(
    operators: FluxOperators, grad: Tensor, settings: FluxSettings, divisors: Tensor
) -> Tensor:
    matrices, buffers = _arguments(operators, True, grad, 4, settings.steps)
    row_sums = operators.difference.row_sums
    _native.extension.flux_backward(
        _native.target(grad), matrices, buffers, divisors, settings, row_sums
    )
    return buffers[1]


def differences(operator: Operator, x: Tensor) -> Tensor:
    """g_u = sum_v A_uv (x_v - x_u), which a step leaves behind in its first scratch buffer."""
    matrices, buffers = _arguments(FluxOperators(operator, operator, operator), False, x, 3, 1)
    _native.extension.flux(_native.target(x), matrices, buffers, None, FluxSettings(0, 0, 0, 1))
    return buffers[2]
