"""The ops as `torch.ops.fastdiff.*`, which is how `torch.compile` and `torch.export` see them.

An eager call skips the dispatcher, which would cost more than a small graph's kernels. What the
native passes keep for each other depends on the data, so it cannot pass through a traced graph: the
registered backward op repeats the forward pass.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard

from fastdiff._streams import follow_builds
from fastdiff._tracing import Function, is_tracing, untraced
from fastdiff.graph import Graph, Tensors

# In a schema, the graph comes first and as its tensors.
_GRAPH = "Tensor edge_index, Tensor nodes, Tensor? edge_weight, Tensor? batch, str flow"
_GRAPH_ARGUMENTS = 5
# The ops cannot be in Inductor's CUDA graphs: they may wait for the device while they prepare a
# `Graph`, and they find its caches by the address of its edges, which a CUDA graph would copy.
_TAGS = (torch.Tag.cudagraph_unsafe,)
_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    bool: "bool",
    float: "float",
    int: "int",
    int | None: "int?",
    str: "str",
    str | None: "str?",
}


def registered(name: str, shape: Callable[..., Sequence[int]]) -> Callable[[Function], Function]:
    """Makes a function of a `graph`, tensors and plain values traceable.

    `shape` takes the arguments by name. The result has the type of the first argument.
    """

    def decorate(function: Function) -> Function:
        parameters = dict(inspect.signature(function).parameters)
        position = list(parameters).index("graph")
        del parameters["graph"]
        op, eager = _define(name, function, list(parameters.values()), shape), untraced(function)

        @wraps(function)
        def call(*args: Any, **named: Any) -> Tensor:
            graph: Any = args[position] if len(args) > position else named.get("graph")
            if not is_tracing():
                if isinstance(graph, Graph):  # else the function refuses it
                    follow_builds(graph.device)
                return function(*args, **named)
            if graph.is_masked:  # an explainer's mask is not among the graph's tensors
                return eager(*args, **named)
            named.pop("graph", None)
            others = args[:position] + args[position + 1 :]
            return op(*graph.tensors, graph.flow, *others, **named)

        return cast(Function, call)

    return decorate


def _define(
    name: str,
    function: Callable[..., Tensor],
    parameters: list[inspect.Parameter],
    shape: Callable[..., Sequence[int]],
) -> Any:
    def by_name(values: Sequence[Any]) -> dict[str, Any]:
        """The dispatcher drops trailing arguments that equal their defaults."""
        own = values[_GRAPH_ARGUMENTS:]
        return {p.name: own[i] if i < len(own) else p.default for i, p in enumerate(parameters)}

    def run(*values: Any) -> Tensor:
        *tensors, flow = values[:_GRAPH_ARGUMENTS]
        graph = Graph._from_tensors(Tensors(*tensors), flow)
        follow_builds(graph.device)
        return function(graph=graph, **by_name(values)).contiguous()

    def run_backward(grad: Tensor, wanted: list[int], *values: Any) -> list[Tensor]:
        with _recording():
            inputs = [t.detach() if isinstance(t, Tensor) else t for t in values]
            leaves = [inputs[i].requires_grad_() for i in wanted]
            found = torch.autograd.grad(run(*inputs), leaves, grad, materialize_grads=True)
        return [t.clone(memory_format=torch.contiguous_format) for t in found]  # no aliases

    declared = [f"{_TYPES[p.annotation]} {p.name}" for p in parameters]
    defaults = ["" if p.default is p.empty else f"={p.default!r}" for p in parameters]
    forward = torch.library.custom_op(
        f"fastdiff::{name}",
        run,
        mutates_args=(),
        tags=_TAGS,
        schema=f"({_GRAPH}, {', '.join(map(str.__add__, declared, defaults))}) -> Tensor",
    )
    backward = torch.library.custom_op(
        f"fastdiff::{name}_backward",
        run_backward,
        mutates_args=(),
        tags=_TAGS,
        schema=f"(Tensor grad, int[] wanted, {_GRAPH}, {', '.join(declared)}) -> Tensor[]",
    )
    forward.register_fake(
        lambda *values: values[_GRAPH_ARGUMENTS].new_empty(
            shape(nodes=values[1], **by_name(values))
        )
    )
    backward.register_fake(
        lambda _, wanted, *values: [values[i].new_empty(values[i].shape) for i in wanted]
    )

    def differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values = [c if t is None else t for t, c in zip(ctx.saved_tensors, ctx.plain, strict=True)]
        wanted = [i for i, need in enumerate(ctx.needs_input_grad) if need]
        found = iter(backward(grad, wanted, *values))
        return tuple(next(found) if need else None for need in ctx.needs_input_grad)

    forward.register_autograd(differentiate, setup_context=_keep_inputs)
    return getattr(torch.ops.fastdiff, name).default


def _keep_inputs(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.plain = [None if isinstance(value, Tensor) else value for value in inputs]
    ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in inputs))


@contextmanager
def _recording() -> Iterator[None]:
    """Turns autograd back on inside an op, which the dispatcher calls below it."""
    with (
        _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
        _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield


def like_x(x: Tensor, **_: Any) -> Sequence[int]:
    return x.shape


def x_per_head(q: Tensor, x: Tensor, **_: Any) -> Sequence[int]:
    return *q.shape[:2], x.shape[1]
