"""What all ops share: the choice of kernel or reference, and the bridge to autograd."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

from fastdiff import _native
from fastdiff._tracing import refuse_batched, refuse_transforms

Gradients = Sequence[Tensor | None]


def adjacent_columns(tensor: Tensor) -> Tensor:
    """The kernels take any row stride, but a last axis without gaps."""
    refuse_batched(tensor)
    if tensor.dim() < 2 or tensor.stride(-1) == 1 or tensor.shape[-1] <= 1:
        return tensor.resolve_neg()
    return _native.empty_like(tensor).copy_(tensor)


def labelled(name: str) -> AbstractContextManager[Any]:
    """Names a region in `torch.profiler`, at no cost when nothing is profiling."""
    return profiler.record_function(name) if profiler._is_profiler_enabled else nullcontext()


def exact_types(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast would change the types of the small matrices behind the kernels' pointers."""
    active = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if active else nullcontext()


def in_supported_type(compute: Callable[..., Tensor], *inputs: Any, half: bool = True) -> Tensor:
    """Calls compute(*inputs), in float32 if the first input is 16-bit and no kernel reads that."""
    if forward_ad._current_level >= 0:  # the kernels would drop the tangents without a word
        raise NotImplementedError("fastdiff's ops have no forward-mode derivatives")
    refuse_transforms()
    dtype, device = inputs[0].dtype, inputs[0].device
    with exact_types(device):
        if dtype.itemsize > 2 or (half and _native.reads(dtype, device)):
            return compute(*inputs)
        return compute(*(t if t is None else t.float() for t in inputs)).to(dtype)


class Op(ABC):
    """One call of an op: its settings, its plain formula and its two native passes.

    The inputs are tensors or None, and the first one sets the device and the result's type.
    """

    name: str
    half = True  # whether 16-bit storage is accurate enough
    weights = 0  # how many of the last inputs are small matrices, which may have any strides

    @abstractmethod
    def reference(self, *inputs: Any) -> Tensor: ...

    @abstractmethod
    def forward(self, needs: Sequence[bool], *inputs: Any) -> tuple[Tensor, Any]:
        """The result, and nested tuples for `backward`. `needs` marks the inputs to derive by."""

    @abstractmethod
    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, *inputs: Any) -> Gradients:
        """A gradient or None per input."""

    def __call__(self, *inputs: Tensor | None) -> Tensor:
        with labelled(f"fastdiff::{self.name}"):
            return in_supported_type(self._run, *inputs, half=self.half)

    def _run(self, *inputs: Any) -> Tensor:
        if not _native.has_kernels(inputs[0].device):
            return self.reference(*inputs)
        rows = len(inputs) - self.weights
        inputs = (*(t if t is None else adjacent_columns(t) for t in inputs[:rows]), *inputs[rows:])
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs):
            return _Native.apply(self, *inputs)
        return self.forward((False,) * len(inputs), *inputs)[0]


# torch's pytrees could replace the next two functions, but cost a tenth of a small layer's time.
def _without_tensors(saved: Any, kept: list[Tensor]) -> Any:
    """Moves the tensors to `kept`, and leaves their class in their place."""
    if isinstance(saved, Tensor):
        kept.append(saved)
        return Tensor
    if isinstance(saved, list | tuple):
        return _like(saved, [_without_tensors(part, kept) for part in saved])
    return saved


def _with_tensors(skeleton: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(skeleton, list | tuple):
        return _like(skeleton, [_with_tensors(part, tensors) for part in skeleton])
    return next(tensors) if skeleton is Tensor else skeleton


def _like(sequence: Any, parts: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(parts)


class _Native(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, *inputs: Tensor | None) -> Tensor:
        out, saved = op.forward(ctx.needs_input_grad[1:], *inputs)
        kept: list[Tensor] = []
        ctx.op, ctx.skeleton = op, _without_tensors(saved, kept)
        ctx.save_for_backward(*inputs, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        op, needs, tensors = ctx.op, ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, rest = tensors[: len(needs)], tensors[len(needs) :]
        with labelled(f"fastdiff::{op.name}_backward"), exact_types(grad.device):
            if torch.is_grad_enabled():
                return None, *_differentiable_gradients(op, needs, grad, inputs)
            saved = _with_tensors(ctx.skeleton, iter(rest))
            return None, *op.backward(needs, adjacent_columns(grad), saved, *inputs)


def _differentiable_gradients(
    op: Op, needs: Sequence[bool], grad: Tensor, inputs: Sequence[Any]
) -> Gradients:
    """For `create_graph=True`: the native backward passes have no derivative of their own."""
    # Aliases keep apart inputs that are the same tensor, or were computed from one another.
    aliases = [t.view_as(t) if need else t for t, need in zip(inputs, needs, strict=True)]
    wanted = [t for t, need in zip(aliases, needs, strict=True) if need]
    out = in_supported_type(op.reference, *aliases, half=False)
    if not out.requires_grad:  # it depends on none of them, as a series of order 0 on its keys
        return [None] * len(needs)
    found = iter(torch.autograd.grad(out, wanted, grad, create_graph=True, allow_unused=True))
    return [next(found) if need else None for need in needs]
