"""An op whose two passes come from one function that writes on a tape."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from torch import Tensor

from fastdiff import _native
from fastdiff.kernels.steps.builder import Variant
from fastdiff.kernels.steps.executor import Context, run
from fastdiff.kernels.steps.schedule import Passes, compile_passes
from fastdiff.kernels.steps.tape import Shape, Tape
from fastdiff.ops._function import Gradients, Op, Saved


@lru_cache(maxsize=256)
def _compiled(
    write: Callable[..., None],
    form: tuple[Hashable, ...],
    variant: Variant,
    shapes: tuple[Shape, ...],
    wanted: tuple[str, ...],
) -> Passes:
    tape = Tape(variant, shapes, wanted)
    write(tape, *form)
    return compile_passes(tape)


class StepOp(Op):
    """`write(tape, *form)` finds the inputs under their `names`, and fills the tensor `out`.

    All inputs but the last `weights` have a row per node or edge. The steps are cached, so `write`
    may depend on nothing but its arguments.
    """

    names: tuple[str, ...]
    write: Callable[..., None]
    form: tuple[Hashable, ...] = ()

    @abstractmethod
    def context(self, rows: int) -> Context: ...

    def after_forward(self, results: dict[str, Tensor]) -> None:
        """May check the forward pass's results."""

    def after_backward(self, results: dict[str, Tensor]) -> None:
        """May add to the gradients, which are named `grad_NAME`."""

    def forward(self, needs: Sequence[bool], *inputs: Any) -> tuple[Tensor, Saved]:
        like, tall = inputs[0], len(inputs) - self.weights
        tensors, shapes, nodes = {}, [], like.shape[0]
        for place, (name, tensor) in enumerate(zip(self.names, inputs, strict=True)):
            if tensor is not None:
                shape = tensor.shape
                rows = None if place < tall else shape[0] if len(shape) > 1 else 1
                tensors[name] = tensor
                shapes.append((name, rows, shape[-1], tensor.dtype))
        wanted = tuple(compress(self.names, needs))
        self._context = context = self.context(nodes)
        variant = context.graphs.variant(like)
        self._passes = passes = _compiled(self.write, self.form, variant, tuple(shapes), wanted)
        results = {
            name: _native.empty(like, (nodes, width), dtype)
            for name, (width, dtype) in passes.results.items()
        }
        kept = [context.allocate(like, arena) for arena in passes.kept]
        run(passes.forward, context, tensors | results, kept, like)
        self.after_forward(results)
        out = results["out"]
        return out, (out if "out" in passes.backward.slots else None, *kept)

    def backward(self, needs: Sequence[bool], grad: Tensor, saved: Any, *inputs: Any) -> Gradients:
        (out, *kept), context, schedule = saved, self._context, self._passes.backward
        tensors = dict(zip(self.names, inputs, strict=True))
        results = {
            f"grad_{name}": _native.empty_like(tensor)
            for name, tensor in tensors.items()
            if f"grad_{name}" in schedule.slots
        }
        for number, operator in enumerate(context.operators):
            if f"entries_{2 * number}" in schedule.slots:
                results[f"entries_{2 * number}"] = _native.zeros_like(operator.values)
        run(schedule, context, tensors | results | {"grad": grad, "out": out}, kept, grad)
        self.after_backward(results)
        return [results.get(f"grad_{name}") for name in self.names]
