"""One call of the layer: its plan, its two native passes, and the Inverse's ways out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph, Operator
from fastdiff.kernels.steps import Context
from fastdiff.ops._batching import in_batch_order
from fastdiff.ops._function import in_supported_type
from fastdiff.ops._library import registered
from fastdiff.ops._solvers.system import Stalled, System, in_float64_if_sharp
from fastdiff.ops._spmm import multiply
from fastdiff.ops._step_op import StepOp
from fastdiff.ops.adit.judge import Cancelled, check, mixture
from fastdiff.ops.adit.plan import Path, announce, plan
from fastdiff.ops.adit.program import write_layer
from fastdiff.ops.adit.terms import ADJACENCY, INCIDENCE
from fastdiff.ops.reference import adit as reference
from fastdiff.ops.reference.adit import ROW_INPUTS, Form, Inputs

_SUMMARIES = "adit_summaries"  # a solve for remembered attention, which is no call of the layer


def adit(
    name: str, form: Form, inputs: Inputs, graph: Graph, beta: float, theta: float, norm: str | None
) -> Tensor:
    """The layer of checked arguments, which the profiler shows under `name`."""
    if inputs.beta is not None:
        beta = float(inputs.beta.detach())
    elif form.name == "molecule" and beta == 1:
        form = form._replace(attends=False)
    if form.solver != "inverse" and not form.order:
        inputs = inputs.without("source", "edge_attr", "edge_map")
    if inputs.edge_attr is not None:  # whose type may differ under autocast
        inputs = inputs._replace(edge_attr=inputs.edge_attr.to(inputs.x.dtype))
    if not form.attends:
        inputs = inputs.without(*reference.ATTENTION_INPUTS)

    def run(graph: Graph, *tensors: Any) -> Tensor:
        own = Inputs(*tensors)
        system, incidence = _system(form, own, graph, beta, theta, norm)
        if system.adjacency.learned:
            own = own._replace(values=system.adjacency.values)
        if form.solver == "inverse":
            own = own._replace(
                mixture=mixture(own.x.shape[1], system.adjacency.values.dtype, own.x.device)
            )
        return _first_that_stands(_Layer(name, plan(form, own, system), system, incidence), own)

    def in_order(graph: Graph, x: Tensor, q: Any, k: Any, source: Any) -> Tensor:
        own = inputs._replace(x=x, q=q, k=k, source=source)
        return in_float64_if_sharp(partial(run, graph), *own)

    return in_batch_order(in_order, graph, inputs.x, inputs.q, inputs.k, inputs.source)


def _system(
    form: Form, inputs: Inputs, graph: Graph, beta: float, theta: float, norm: str | None
) -> tuple[System, Operator | None]:
    dtype = inputs.x.dtype
    adjacency = graph.adjacency(norm, False, dtype)
    system = System(adjacency, graph.segments, beta, theta, form.gamma, form.name == "molecule")
    return system, None if inputs.edge_attr is None else graph.edge_adjacency(norm, dtype)


def _first_that_stands(layer: "_Layer", inputs: Inputs) -> Tensor:
    path = layer.path
    try:
        if not path.is_native or not inputs.x.shape[1]:
            sparse = None if path.backend == _native.REFERENCE else multiply
            out = in_supported_type(partial(layer.reference, sparse=sparse), *inputs, half=False)
        else:
            out = layer(*inputs)
    except Cancelled:
        return _first_that_stands(replace(layer, path=path._replace(implicit=False)), inputs)
    except Stalled:
        if not path.is_native:
            raise
        return _first_that_stands(replace(layer, path=path._replace(sweeps=None)), inputs)
    if layer.name != _SUMMARIES:
        announce(path)
    return out


@dataclass(frozen=True)
class _Layer(StepOp):
    name: str
    path: Path
    system: System
    incidence: Operator | None
    names, weights = Inputs._fields, len(Inputs._fields) - len(ROW_INPUTS)
    write = staticmethod(write_layer)

    @property
    def form(self) -> tuple[Form, bool]:  # type: ignore[override]
        return self.path.form, self.path.implicit

    @property
    def _operators(self) -> list[Operator]:
        return [self.system.adjacency, *([self.incidence] if self.incidence else [])]

    def reference(self, *tensors: Any, sparse: Any = None) -> Tensor:
        return reference.adit(self.path.form, Inputs(*tensors), self.system, self.incidence, sparse)

    def context(self, rows: int) -> Context:
        path, system = self.path, self.system
        numbers = system.beta, system.theta
        return Context(path.graphs, system.segments, self._operators, path.sweeps or (), numbers)

    def finish(self, results: dict[str, Tensor]) -> None:
        if "checks" in results:
            check(self.system, results["checks"], self.path.graphs.block_nodes)
        for matrix, operator in zip((ADJACENCY, INCIDENCE), self._operators, strict=False):
            if (stored := results.get(f"entries_{matrix}")) is not None:
                grad = results.setdefault("grad_values", torch.zeros_like(stored))
                grad.index_add_(0, operator.pattern.entries().positions, stored)


def _shape(x: Tensor, out_weight: Tensor | None, **given: Any) -> tuple[int, int]:
    form = Form(
        *(given[name] for name in ("form", "solver", "heads", "order", "gamma", "diffusion"))
    )
    return x.shape[0], form.terms * x.shape[1] if out_weight is None else out_weight.shape[0]


@registered("adit_layer", _shape)
def adit_layer(
    x: Tensor,
    q: Tensor | None,
    k: Tensor | None,
    source: Tensor | None,
    edge_attr: Tensor | None,
    query_weight: Tensor | None,
    query_bias: Tensor | None,
    key_weight: Tensor | None,
    key_bias: Tensor | None,
    out_weight: Tensor | None,
    out_bias: Tensor | None,
    edge_map: Tensor | None,
    summaries: Tensor | None,
    learned_beta: Tensor | None,
    graph: Graph,
    form: str,
    solver: str,
    heads: int,
    order: int,
    gamma: float,
    diffusion: bool,
    beta: float,
    theta: float,
    norm: str | None,
) -> Tensor:
    """`adit` with its arguments spread out, as a registered op needs them."""
    maps = query_weight, query_bias, key_weight, key_bias, out_weight, out_bias, edge_map
    inputs = Inputs(x, q, k, source, edge_attr, *maps, summaries, learned_beta)
    own = Form(form, solver, heads, order, gamma, diffusion)
    return adit("adit_layer", own, inputs, graph, beta, theta, norm)


@torch.no_grad()
def summaries_of(
    form: Form, inputs: Inputs, graph: Graph, beta: float, theta: float, norm: str | None
) -> Tensor:
    """What attention takes from one graph's nodes, as `Inputs.summaries`."""
    if graph.segments.count > 1 or graph.grouped is not None:
        raise ValueError("remember_attention: expected one graph, got a batch of several")
    if inputs.beta is not None:
        beta = float(inputs.beta)
    dtype = _native.accumulator(inputs.x.dtype)
    inputs = Inputs._make(t if t is None else t.to(dtype) for t in inputs)
    inputs = inputs.without("out_weight", "out_bias")
    solution = None
    if form.solver == "inverse":
        solved = inputs.without("source", "edge_attr") if form.name == "molecule" else inputs
        solution = adit(_SUMMARIES, form, solved, graph, beta, theta, norm)
    system, incidence = _system(form, inputs, graph, beta, theta, norm)
    compute = partial(reference.summaries, form, system, incidence, multiply, solution)
    return in_supported_type(lambda *tensors: compute(Inputs(*tensors)), *inputs)
