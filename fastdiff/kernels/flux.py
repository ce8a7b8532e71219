"""DMP with a normalized flux. `FluxArgs` in csrc/common/args.h has the equations."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import NodeOrder, Operator, Sparse
from fastdiff.kernels.program import local_order, move_rows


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
    operators: FluxOperators, transposed: bool, x: Tensor, order: NodeOrder | None
) -> tuple[tuple[Sparse, ...], tuple[Tensor, ...]]:
    """The matrices, and the input, output and scratch. The backward pass is `transposed`."""
    matrices = tuple(
        operator.sparse(transposed, order is not None).with_scratch(x.shape[1])
        for operator in operators
    )
    if order is not None:
        # New pages are slow to touch, so three buffers share one allocation. The backward pass
        # needs a fourth, and takes the moved input, which it reads only in its first sweep.
        x = move_rows(order, x, _native.empty_like(x))
        out, scratch, last = _native.empty(x, (3, *x.shape))
        return matrices, (x, out, scratch, x, last) if transposed else (x, out, scratch, last)
    dtypes = (x.dtype, _native.accumulator(x.dtype), x.dtype, x.dtype)[: 3 + transposed]
    return matrices, (x, *(_native.empty(x, x.shape, dtype) for dtype in dtypes))


def _result(buffers: tuple[Tensor, ...], order: NodeOrder | None) -> Tensor:
    return buffers[1] if order is None else move_rows(order, buffers[1], buffers[0], back=True)


def flux(
    operators: FluxOperators, x: Tensor, settings: FluxSettings, keep_divisors: bool
) -> tuple[Tensor, tuple[Tensor | None, Tensor | None]]:
    """The result, and for the backward pass its divisors and whether they are in the node order.

    The order may be found between the passes. The flag is a tensor, so that activation
    checkpointing recomputes it with the divisors.
    """
    order = local_order(operators.smooth, x, 3 * settings.steps, x.shape[1])
    matrices, buffers = _arguments(operators, False, x, order)
    shape = (settings.steps, x.shape[0])
    divisors = _native.empty(x, shape, _native.accumulator(x.dtype)) if keep_divisors else None
    _native.extension.flux(_native.target(x), matrices, buffers, divisors, settings)
    in_order = None if _native.is_cuda(x) else torch.tensor(order is not None, device="cpu")
    return _result(buffers, order), (divisors, in_order)


def flux_backward(
    operators: FluxOperators,
    grad: Tensor,
    settings: FluxSettings,
    divisors: Tensor,
    in_order: Tensor | None,
) -> Tensor:
    order = local_order(operators.smooth, grad, 3 * settings.steps, grad.shape[1])
    matrices, buffers = _arguments(operators, True, grad, order)
    row_sums = operators.difference.row_sums
    if order is not None:
        row_sums = row_sums.index_select(0, order.nodes)
        divisors = divisors if in_order else divisors.index_select(1, order.nodes)
    _native.extension.flux_backward(
        _native.target(grad), matrices, buffers, divisors, settings, row_sums
    )
    return _result(buffers, order)


def differences(operator: Operator, x: Tensor) -> Tensor:
    """g_u = sum_v A_uv (x_v - x_u), which a step leaves behind in its first scratch buffer."""
    matrices, buffers = _arguments(FluxOperators(operator, operator, operator), False, x, None)
    _native.extension.flux(_native.target(x), matrices, buffers, None, FluxSettings(0, 0, 0, 1))
    return buffers[2]
