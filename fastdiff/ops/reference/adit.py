"""ADiT's layer in all its forms."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.graph import Operator
from fastdiff.ops.reference import Multiply
from fastdiff.ops.reference.advective_solve import advect, advective_solve
from fastdiff.ops.reference.linear_attention import attend, factors, recall, summary
from fastdiff.ops.reference.spmm import multiply
from fastdiff.ops.reference.system import System


class Form(NamedTuple):
    name: str  # "standard", "molecule", "ham", or "attention" for that alone
    solver: str
    heads: int
    order: int = 0
    gamma: float = 0.0
    attends: bool = True

    @property
    def terms(self) -> int:
        """How many matrices as wide as x the output map reads."""
        if self.name == "ham":
            return self.heads * self.attends + self.order + 1
        is_spread = self.name == "standard" and self.solver != "inverse"
        return self.heads * (self.order + 1 if is_spread else 1)

    @property
    def scale(self) -> float:
        """Of the output map's result."""
        return 1.0 if self.name == "ham" else 1 / self.heads


class Inputs(NamedTuple):
    """Queries and keys are given as [N, H d], or as affine maps of x. The source m is given, or
    gathered from `edge_attr`. Without an output map, the result is all terms side by side."""

    x: Tensor
    q: Tensor | None = None
    k: Tensor | None = None
    source: Tensor | None = None
    edge_attr: Tensor | None = None
    query_weight: Tensor | None = None
    query_bias: Tensor | None = None
    key_weight: Tensor | None = None
    key_bias: Tensor | None = None
    out_weight: Tensor | None = None
    out_bias: Tensor | None = None
    edge_map: Tensor | None = None
    summaries: Tensor | None = None  # remembered: `summary` for each head and step, as rows
    beta: Tensor | None = None  # [1], if it is learned
    values: Tensor | None = None  # of the adjacency, if they are learned
    mixture: Tensor | None = None  # for the kernels' check of a residual

    def without(self, *names: str) -> "Inputs":
        return Inputs._make(None if name in names else t for name, t in self._asdict().items())

    def to(self, dtype: torch.dtype) -> "Inputs":
        return Inputs._make(t if t is None else t.to(dtype) for t in self)


ROW_INPUTS = Inputs._fields[:5]
ATTENTION_INPUTS = ("q", "k", "query_weight", "query_bias", "key_weight", "key_bias", "summaries")


class _Parts:
    """What the forms are made of. Terms are [N, H, F], or [N, 1, F] while all heads share them."""

    def __init__(
        self, form: Form, inputs: Inputs, system: System, edges: Operator | None, sparse: Multiply
    ) -> None:
        x = inputs.x
        self.form, self.system, self.sparse, self.x = form, system, sparse, x[:, None]
        self.values = system.adjacency.values if inputs.values is None else inputs.values
        self.beta = system.beta if inputs.beta is None else inputs.beta.to(x.dtype)
        self.share = 1 - self.beta if system.is_convex else 1.0

        def mapped(rows: Tensor | None, weight: Tensor | None, bias: Tensor | None) -> Tensor:
            rows = x if rows is None else rows
            if weight is None:
                return rows
            return functional.linear(rows, weight.to(x), None if bias is None else bias.to(x))

        self.inputs = inputs
        self.mapped, self.m = mapped, x.new_zeros(()) if inputs.source is None else inputs.source
        if edges is not None and inputs.edge_attr is not None:
            gathered = sparse(edges.with_values(self.values), inputs.edge_attr, False)
            self.m = mapped(gathered, inputs.edge_map, None)
        self.m = self.m[:, None] if self.m.dim() else self.m
        self.q: Any = None
        self.k: Any = None
        if form.attends:
            self.q = mapped(inputs.q, inputs.query_weight, inputs.query_bias)
            self.q = self.q.unflatten(1, (form.heads, -1))
        if form.attends and inputs.summaries is None:
            self.k = mapped(inputs.k, inputs.key_weight, inputs.key_bias).view_as(self.q)

    def advect(self, z: Tensor) -> Tensor:
        return advect(self.system, self.sparse, self.values, z)

    def attention(self, summaries: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """z -> C z, by the queries and keys at the time of the call."""
        q, segments = self.q, self.system.segments
        if q is None:
            return lambda z: z.new_zeros(())
        if summaries is not None:
            steps = iter(summaries.to(q).unflatten(0, (q.shape[1], -1, q.shape[2] + 1)).unbind(1))
            return lambda _: recall(self.q, next(steps))
        factored = cache(partial(factors, segments=segments))
        return lambda z: attend(*factored(self.q, self.k), z.expand(-1, q.shape[1], -1), segments)

    def project(self, z: Tensor) -> None:
        """Each head takes its queries and keys from its own state."""

        def per_head(weight: Any, bias: Any) -> Tensor:
            heads = z.shape[1]
            own = weight.to(z).unflatten(0, (heads, -1))
            return torch.einsum("nhf,hdf->nhd", z, own) + bias.to(z).view(heads, -1)

        self.q = per_head(self.inputs.query_weight, self.inputs.query_bias)
        if self.inputs.summaries is None:
            self.k = per_head(self.inputs.key_weight, self.inputs.key_bias)

    def series(self, attended: Callable[[Tensor], Tensor]) -> list[Tensor]:
        form, beta, m, terms = self.form, self.beta, self.m, [self.x]
        for step in range(form.order):
            if step and form.solver == "nonlinear" and form.attends:
                self.project(terms[-1])
            z = terms[-1] + m if form.name == "standard" else terms[-1]
            if form.name == "standard":
                terms.append(attended(z) + beta * self.advect(z))
            elif form.name == "molecule":
                terms.append(self.share * attended(z) + beta * (self.advect(z) + m))
            else:
                terms.append(self.advect(z) + m)
        if form.name in ("standard", "molecule"):
            terms = [z.expand(-1, form.heads, -1) for z in terms]
            return [torch.stack(terms, 2) if form.name == "standard" else sum(terms[1:], terms[0])]
        return [
            *([attended(self.x)] if form.attends else []),
            *(terms if form.name == "ham" else []),
        ]

    def inverse(self, summaries: Tensor | None) -> Tensor:
        is_standard, q = self.form.name == "standard", self.q
        b = self.x + self.m if is_standard else self.x
        if summaries is not None:
            b, q = b + self.share * self.attention(summaries)(b), None
        z = advective_solve(self.system, self.sparse, b, self.values, self.beta, q, self.k)
        return (z if is_standard else z + self.m).expand(-1, self.form.heads, -1)


def adit(
    form: Form, inputs: Inputs, system: System, edges: Operator | None, sparse: Multiply | None
) -> Tensor:
    """`edges` gathers the edge features, and `sparse` may stand in for the plain sparse product."""
    parts = _Parts(form, inputs, system, edges, sparse or multiply)
    if form.solver == "inverse":
        terms = [parts.inverse(inputs.summaries)]
    else:
        terms = parts.series(parts.attention(inputs.summaries))
    out = torch.cat([z.flatten(1) for z in terms], 1)
    if inputs.out_weight is None:
        return out
    return form.scale * parts.mapped(out, inputs.out_weight, inputs.out_bias)


def summaries(
    form: Form,
    system: System,
    edges: Operator | None,
    sparse: Multiply,
    solution: Tensor | None,
    inputs: Inputs,
) -> Tensor:
    """Of all that attention is applied to: the Inverse's `solution`, or the steps of a series."""
    parts, found = _Parts(form, inputs, system, edges, sparse), []

    def attended(z: Tensor) -> Tensor:
        found.append(summary(parts.k, z.expand(-1, form.heads, -1), system.segments))
        return recall(parts.q, found[-1])

    parts.series(attended) if solution is None else attended(solution.view_as(parts.k))
    return torch.stack(found, 1).flatten(0, 2)
