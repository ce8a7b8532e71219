"""One call of the layer: its two native passes, and what follows if the Inverse fails its check."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph, Operator
from fastdiff.kernels.steps import Context, Tape
from fastdiff.ops._function import in_batch_order, in_supported_type
from fastdiff.ops._library import registered
from fastdiff.ops._spmm import multiply
from fastdiff.ops._step_op import StepOp
from fastdiff.ops.adit import series
from fastdiff.ops.adit.checks import QueriesCancel, check, mixture
from fastdiff.ops.adit.inverse import inverse
from fastdiff.ops.adit.layer import Layer
from fastdiff.ops.adit.plan import Path, plan, record_path
from fastdiff.ops.adit.terms import ADJACENCY, INCIDENCE
from fastdiff.ops.reference import adit as reference
from fastdiff.ops.reference.adit import ROW_INPUTS, Form, Inputs
from fastdiff.ops.reference.system import Stalled, System, TooSharp

_SUMMARIES = "adit_summaries"  # names the solve in `summaries_of`, whose path is not recorded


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

    def run(graph: Graph, *rows: Any) -> Tensor:
        own = Inputs(*rows, *inputs[len(rows) :])
        with suppress(TooSharp):
            return _run(name, form, own, graph, beta, theta, norm)
        _warn_of_float64(graph.device)
        return _run(name, form, own.to(torch.float64), graph, beta, theta, norm).to(own.x.dtype)

    return in_batch_order(run, graph, inputs.x, inputs.q, inputs.k, inputs.source)


def _warn_of_float64(device: torch.device) -> None:
    if _native.widest(device) != torch.float64:
        raise torch.linalg.LinAlgError(
            "ADiT-Inverse needs float64, as attention is too sharp for float32, and "
            f"{device} has none; use the CPU"
        )
    message = "ADiT-Inverse runs in float64, more slowly, as attention is too sharp for float32"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _system(
    form: Form, inputs: Inputs, graph: Graph, beta: float, theta: float, norm: str | None
) -> tuple[System, Operator | None]:
    dtype = inputs.x.dtype
    adjacency = graph.adjacency(norm, False, dtype)
    system = System(adjacency, graph.segments, beta, theta, form.gamma, form.name == "molecule")
    return system, None if inputs.edge_attr is None else graph.edge_adjacency(norm, dtype)


def _run(
    name: str, form: Form, inputs: Inputs, graph: Graph, beta: float, theta: float, norm: str | None
) -> Tensor:
    """On the planned path. If the Inverse fails its check there, on a slower and safer one."""
    system, incidence = _system(form, inputs, graph, beta, theta, norm)
    adjacency, x = system.adjacency, inputs.x
    if adjacency.learned:
        inputs = inputs._replace(values=adjacency.values)
    if form.solver == "inverse":
        inputs = inputs._replace(mixture=mixture(x.shape[1], adjacency.values.dtype, x.device))
    path, out = plan(form, inputs, system), None
    while out is None and path.is_native and x.shape[1]:
        try:
            out = _Call(name, path, system, incidence)(*inputs)
        except QueriesCancel:
            path = path._replace(implicit=False)
        except Stalled:
            path = path._replace(sweeps=None)
    if out is None:
        sparse = multiply if path.has_kernels else None
        formula = partial(_Call(name, path, system, incidence).reference, sparse=sparse)
        out = in_supported_type(formula, *inputs, half=False)
    if name != _SUMMARIES:
        record_path(path)
    return out


@dataclass
class _Call(StepOp):
    name: str
    path: Path
    system: System
    incidence: Operator | None
    names, weights = Inputs._fields, len(Inputs._fields) - len(ROW_INPUTS)

    @staticmethod
    def write(t: Tape, form: Form, implicit: bool) -> None:
        write_form = inverse if form.solver == "inverse" else series.FORMS[form.name]
        write_form(Layer(t, form, implicit))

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
        sweeps, beta_theta = path.sweeps or (), (system.beta, system.theta)
        return Context(path.graphs, system.segments, self._operators, sweeps, beta_theta)

    def after_forward(self, results: dict[str, Tensor]) -> None:
        if "checks" in results:
            check(self.system, results["checks"], self.path.graphs.block_nodes)

    def after_backward(self, results: dict[str, Tensor]) -> None:
        """The gradient of learned values, from the order in which each matrix stores them."""
        for matrix, operator in zip((ADJACENCY, INCIDENCE), self._operators, strict=False):
            if (stored := results.get(f"entries_{matrix}")) is not None:
                grad = results.setdefault("grad_values", torch.zeros_like(stored))
                grad.index_add_(0, operator.pattern.entries().positions, stored)


def _shape(x: Tensor, out_weight: Tensor | None, **given: Any) -> tuple[int, int]:
    fields = "form", "solver", "heads", "order", "gamma", "diffusion"
    form = Form(*(given[name] for name in fields))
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
    inputs = inputs.without("out_weight", "out_bias").to(_native.accumulator(inputs.x.dtype))
    solution = None
    if form.solver == "inverse":
        solved = inputs.without("source", "edge_attr") if form.name == "molecule" else inputs
        solution = adit(_SUMMARIES, form, solved, graph, beta, theta, norm)
    system, incidence = _system(form, inputs, graph, beta, theta, norm)
    compute = partial(reference.summaries, form, system, incidence, multiply, solution)
    return in_supported_type(lambda *tensors: compute(Inputs(*tensors)), *inputs)
