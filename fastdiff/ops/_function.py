"""What all ops share: the choice of kernel or reference, and the bridge to autograd."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

from fastdiff import _native
from fastdiff._tracing import refuse_batched, refuse_transforms
from fastdiff.graph import Graph

Saved = Sequence[Tensor | None]
Gradients = Sequence[Tensor | None]


def adjacent_columns(tensor: Tensor) -> Tensor:
    """A copy, if the last axis has gaps. The kernels take any stride between rows."""
    refuse_batched(tensor)
    if tensor.dim() < 2 or tensor.stride(-1) == 1 or tensor.shape[-1] <= 1:
        return tensor.resolve_neg()
    return _native.empty_like(tensor).copy_(tensor)


def profiled(name: str) -> AbstractContextManager[Any]:
    """Names a region in `torch.profiler`, at no cost when nothing is profiling."""
    return profiler.record_function(name) if profiler._is_profiler_enabled else nullcontext()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast would change the types of the small matrices behind the kernels' pointers."""
    active = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if active else nullcontext()


def in_supported_type(compute: Callable[..., Tensor], *inputs: Any, half: bool = True) -> Tensor:
    """Calls compute(*inputs), in float32 if the first input is 16-bit and no kernel reads that."""
    if forward_ad._current_level >= 0:  # the kernels would drop the tangents without a word
        raise NotImplementedError("fastdiff's ops have no forward-mode derivatives")
    refuse_transforms()
    dtype, device = inputs[0].dtype, inputs[0].device
    with without_autocast(device):
        if dtype.itemsize > 2 or (half and _native.reads(dtype, device)):
            return compute(*inputs)
        return compute(*(t if t is None else t.float() for t in inputs)).to(dtype)


def in_batch_order(compute: Callable[..., Tensor], graph: Graph, *rows: Tensor | None) -> Tensor:
    """compute(graph, *rows) with each graph's nodes consecutive, returned in the caller's order."""
    grouped = graph.grouped
    if grouped is None:
        return compute(graph, *rows)
    ordered = (t if t is None else t.index_select(0, grouped.nodes) for t in rows)
    return compute(grouped.graph, *ordered).index_select(0, grouped.places)


class Op(ABC):
    """One call of an op: its settings, its plain formula and its two native passes.

    The inputs are tensors or None, and the first one sets the device and the result's type. An
    instance serves one call, so `forward` may leave anything but tensors on it for `backward`.
    """

    name: str
    half = True  # whether 16-bit storage is accurate enough
    weights = 0  # how many of the last inputs are small matrices, which may have any strides

    @abstractmethod
    def reference(self, *inputs: Any) -> Tensor: ...

    @abstractmethod
    def forward(self, needs: Sequence[bool], *inputs: Any) -> tuple[Tensor, Saved]:
        """The result, and the tensors to save. `needs` marks the inputs that need a gradient."""

    @abstractmethod
    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, *inputs: Any) -> Gradients:
        """A gradient or None per input."""

    def __call__(self, *inputs: Tensor | None) -> Tensor:
        with profiled(f"fastdiff::{self.name}"):
            return in_supported_type(self._run, *inputs, half=self.half)

    def _run(self, *inputs: Any) -> Tensor:
        if not _native.has_kernels(inputs[0].device):
            return self.reference(*inputs)
        rows = len(inputs) - self.weights
        inputs = (*(t if t is None else adjacent_columns(t) for t in inputs[:rows]), *inputs[rows:])
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs):
            return _Native.apply(self, *inputs)
        return self.forward((False,) * len(inputs), *inputs)[0]


class _Native(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, *inputs: Tensor | None) -> Tensor:
        out, saved = op.forward(ctx.needs_input_grad[1:], *inputs)
        ctx.op = op
        ctx.save_for_backward(*inputs, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        op, needs, tensors = ctx.op, ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, saved = tensors[: len(needs)], tensors[len(needs) :]
        with profiled(f"fastdiff::{op.name}_backward"), without_autocast(grad.device):
            if torch.is_grad_enabled():
                return None, *_differentiable_gradients(op, needs, grad, inputs)
            return None, *op.backward(needs, adjacent_columns(grad), saved, *inputs)


def _differentiable_gradients(
    op: Op, needs: Sequence[bool], grad: Tensor, inputs: Sequence[Any]
) -> Gradients:
    """For `create_graph=True`: the native backward passes have no derivative of their own."""
    # Aliases keep apart inputs that are the same tensor, or were computed from one another.
    aliases = [t.view_as(t) if need else t for t, need in zip(inputs, needs, strict=True)]
    wanted = [t for t, need in zip(aliases, needs, strict=True) if need]
    out = in_supported_type(op.reference, *aliases, half=False)
    if not out.requires_grad:  # as when only the keys of a series of order 0 need a gradient
        return [None] * len(needs)
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=True, allow_unused=True))
    return [next(found) if need else None for need in needs]
