"""An affine map of many rows."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff import _native
from fastdiff._tracing import is_tracing
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._kernels.low_rank import Factor, expand, summarize, with_ones


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` of checked [N, F] rows. Off the CPU, or traced, it is that."""
    on_cpu = not is_tracing() and x.is_cpu and not _native.is_cuda(x)
    if not on_cpu or x.dtype.itemsize == 2 or torch.is_autocast_enabled("cpu"):
        return functional.linear(x, weight, bias)
    return _Linear()(x, weight, bias)


class _Linear(Op):
    name = "linear"
    weights = 2

    def reference(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(x, weight, bias)

    def forward(
        self, needs: Sequence[bool], x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, None]:
        if bias is None:
            return expand(Factor(x), weight.T[None]), None
        return expand(with_ones(x), torch.cat([weight, bias[:, None]], 1).T[None]), None

    def backward(
        self,
        needs: Sequence[bool],
        grad: Tensor,
        saved: None,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
    ) -> Gradients:
        grad_x = expand(Factor(grad), weight[None]) if needs[0] else None
        if not any(needs[1:]):
            return grad_x, None, None
        both = summarize(Factor(x) if bias is None else with_ones(x), grad)[0]
        return grad_x, both[: x.shape[1]].T, None if bias is None else both[-1]
