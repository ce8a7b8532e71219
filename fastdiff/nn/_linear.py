"""A linear layer on our kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff._tracing import is_tracing, untraced
from fastdiff.nn._hooks import is_unmodified
from fastdiff.ops import (
    Features,
    SparseFeatures,
    check_floats,
    check_like_x,
    check_shape,
    check_width,
    linear,
    multiply,
    stored_type,
)

_sparse_product = untraced(multiply)
# In multiply-adds. Below this, our kernels save less than a call through Python costs.
_LEAST_WORK = 1 << 23


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` for [N, F] node features, dense or sparse."""

    def forward(self, x: Features) -> Tensor:
        check_operands("Linear", x, self)
        return affine(x, self.weight, self.bias)


def affine(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x weight^T + bias, of checked arguments."""
    dtype = stored_type(x.dtype, x.device)
    if isinstance(x, Tensor):
        is_small = not is_tracing() and x.shape[0] * weight.numel() < _LEAST_WORK
        if is_small and dtype == weight.dtype:
            return functional.linear(x, weight, bias)
        return linear(x, weight, bias)
    out = _sparse_product(x.operator, weight.T.to(dtype))
    return out if bias is None else out + bias.to(dtype)


def check_input(where: str, x: Features, first: torch.nn.Linear) -> None:
    """Whether x suits a module that starts by calling the layer `first`.

    A hook may only create the weight during that call, and a wrapper may have none. Then only x
    itself is checked here.
    """
    if isinstance(first, Linear) and is_unmodified(first, type(first)):
        check_operands(where, x, first)
    elif not isinstance(x, SparseFeatures):
        check_floats(where, "x", x, "N", "F")


def check_operands(where: str, x: Features, layer: torch.nn.Linear) -> None:
    """Whether `affine` may take x and the layer's weights as they are now."""
    weight = layer.weight
    if not isinstance(x, SparseFeatures):
        check_floats(where, "x", x, "N", str(layer.in_features))
    check_width(where, "x", x.shape[1], weight.shape[1])
    check_weights(where, x, weight, layer.bias)


def check_weights(where: str, x: Any, weight: Tensor, bias: Tensor | None) -> None:
    check_like_x(where, "the weight", weight, x, weight=True)
    if bias is not None:
        check_like_x(where, "the bias", bias, x, weight=True)
        check_shape(where, "the bias", bias, weight.shape[0])
