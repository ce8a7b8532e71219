"""An affine map of many rows."""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff import _native
from fastdiff._tracing import is_tracing
from fastdiff.kernels.steps import Context, Graphs, Tape
from fastdiff.ops._step_op import StepOp

_TALL = 1 << 13


def stored_type(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The type of a linear map's result, which autocast may change."""
    casts = device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if casts and dtype != torch.float64 else dtype


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` of checked [N, F] rows. Traced or on a GPU, torch runs it."""
    on_cpu = not is_tracing() and _native.on_cpu_kernels(x)
    dtype = stored_type(x.dtype, x.device)
    # This includes bfloat16 rows, which torch multiplies slowly on most processors.
    has_kernel = dtype != torch.float16 and weight.dtype == _native.accumulator(dtype)
    if not (on_cpu and has_kernel and weight.numel()):
        return functional.linear(x, weight, bias)
    return _Linear()(x.to(dtype), weight, bias)


def tall_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` on many rows, and torch's on few, where our call costs more than it saves."""
    return (linear if len(x) >= _TALL else functional.linear)(x, weight, bias)


class _Linear(StepOp):
    name, names, weights = "linear", ("x", "weight", "bias"), 2

    def reference(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(x.to(weight.dtype), weight, bias).to(x.dtype)

    def context(self, rows: int) -> Context:
        return Context(Graphs.whole(rows))

    @staticmethod
    def write(t: Tape) -> None:
        weight = t.input("weight")
        t.affine(t.output(weight.height), t.input("x"), weight, t.optional("bias"))
