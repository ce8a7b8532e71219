"""The general diffusion framework of HiD-Net's paper."""

from collections.abc import Callable, Sequence, Sized
from numbers import Real

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from fastdiff._tracing import is_tracing, untraced
from fastdiff.graph import Graph, Operator, check_count
from fastdiff.nn._graph_layer import GraphLayer, GraphLike, layer_inputs
from fastdiff.nn._hooks import is_unmodified
from fastdiff.ops import (
    Scores,
    check_norm,
    check_number,
    dmp,
    edge_attention,
    edge_softmax,
    spmm,
    warn_if_unstable,
)

_GAT_SLOPE = 0.2

Coefficient = float | Sequence[float] | Tensor | Callable[[Tensor, Tensor, Tensor], Tensor]


class Diffusion(GraphLayer):
    """Euler steps of Eq. 6 in "A Generalized Neural Diffusion Framework on Graphs".

        X <- X + dt (alpha (x - X) + beta (F - I) X)

    starting from X = x. alpha weighs fidelity to x and beta diffusion, and the diffusivity F has an
    entry per edge and self-loop. With numbers as coefficients and the default F, all steps are one
    native call that keeps nothing for the backward pass. Otherwise memory grows with `steps`.

    [N, F] -> [N, F]

    Args:
        alpha: A number; or one per step, as a sequence or a [steps] tensor, which may be a
            `Parameter`; or a function or module of (x, X, F X) that gives one per node, [N, 1].
        beta: The same. To tie it to a learned alpha use functions, since the tensor `1 - alpha`
            would keep its first value, and is refused.
        dt: The step size.
        steps: The number of steps.
        diffusivity: None makes F the normalized adjacency with self-loops. Otherwise a function or
            module of (X, u, v), such as `GATDiffusivity`, that scores each pair in which node u[i]
            gathers from node v[i]. F is the softmax of each node's scores, weighted by the edge
            weights and recomputed in every step.
        norm: The normalization of the constant diffusivity: "sym", "row" or None.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> Diffusion(alpha=0.2, beta=0.8, steps=4)(x, edge_index).shape
        torch.Size([5, 8])
    """

    def __init__(
        self,
        alpha: Coefficient = 0.1,
        beta: Coefficient = 0.9,
        dt: float = 1.0,
        steps: int = 10,
        *,
        diffusivity: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
        norm: str | None = "sym",
    ) -> None:
        super().__init__()
        check_norm("Diffusion", norm)
        if check_number("Diffusion", "dt", dt) <= 0:
            raise ValueError(f"Diffusion: dt must be positive, got {dt}")
        if not (diffusivity is None or callable(diffusivity)):
            raise TypeError(f"Diffusion: diffusivity must be None or callable, got {diffusivity!r}")
        self.dt, self.steps = dt, check_count("Diffusion", "steps", steps, 0)
        self.alpha, self.beta = _checked("alpha", alpha, steps), _checked("beta", beta, steps)
        self.diffusivity, self.norm = diffusivity, norm
        self._start = {name: p.tolist() for name, p in self.named_parameters(recurse=False)}

    def reset_parameters(self) -> None:
        for name, values in self._start.items():
            parameter = self.get_parameter(name).detach()
            parameter.copy_(parameter.new_tensor(values))
        for child in self.children():
            if callable(reset := getattr(child, "reset_parameters", None)):
                reset()

    def extra_repr(self) -> str:
        return f"dt={self.dt}, steps={self.steps}, norm={self.norm!r}"

    def forward(
        self,
        x: Tensor | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        x, graph = layer_inputs("Diffusion", x, edge_index, edge_weight, batch)
        graph = self._masked(graph)
        if (
            self.diffusivity is None
            and isinstance(self.alpha, float)
            and isinstance(self.beta, float)
        ):
            if self.norm == "sym":
                return dmp(x, graph, self.alpha, self.beta, 0.0, self.dt, self.steps)
            if self.norm == "row" and self.steps and not is_tracing():
                warn_if_unstable("Diffusion", self.alpha, self.beta, 0.0, self.dt)
        z = x if self.steps else x.clone()
        for step in range(self.steps):
            diffused = self._diffuse(z, graph)
            alpha, beta = (
                self.dt * _value(name, getattr(self, name), step, x, z, diffused)
                for name in ("alpha", "beta")
            )
            z = z + alpha * (x - z) + beta * (diffused - z)
        return z

    def _diffuse(self, z: Tensor, graph: Graph) -> Tensor:
        if self.diffusivity is None:
            return spmm(z, graph, self.norm, self_loops=True)
        return self._attend(z, graph)

    @untraced
    def _attend(self, z: Tensor, graph: Graph) -> Tensor:
        edges = graph.adjacency(None, True, z.dtype)
        weights = edge_softmax(edges.pattern, self._scores(z, edges)._replace(prior=edges.values))
        return edge_attention(edges.pattern, weights, z)

    def _scores(self, z: Tensor, edges: Operator) -> Scores:
        diffusivity = self.diffusivity
        assert diffusivity is not None
        if isinstance(diffusivity, GATDiffusivity) and is_unmodified(diffusivity, GATDiffusivity):
            own, other = diffusivity._node_scores(z)
            return Scores(own[:, None], other[:, None], slope=_GAT_SLOPE)
        rows, columns = edges.pattern.rows.long(), edges.pattern.columns.long()
        scores = diffusivity(z, rows, columns)
        if scores.shape != rows.shape:
            raise ValueError(
                f"Diffusion: diffusivity must give one score per pair, [{len(rows)}], "
                f"got {list(scores.shape)}"
            )
        return Scores(edge=scores[:, None].to(z.dtype))


class GATDiffusivity(torch.nn.Module):
    """GAT's score of node u gathering from node v: LeakyReLU(a . x_u + b . x_v), with slope 0.2.

    `weight` is [2, channels], a above b.

    Args:
        channels: The width of the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> Diffusion(steps=2, diffusivity=GATDiffusivity(8))(x, edge_index).shape
        torch.Size([5, 8])
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        channels = check_count("GATDiffusivity", "channels", channels, 1)
        self.weight = torch.nn.Parameter(torch.empty(2, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.weight)

    def forward(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        own, other = self._node_scores(x)
        return functional.leaky_relu(own.index_select(0, u) + other.index_select(0, v), _GAT_SLOPE)

    def _node_scores(self, x: Tensor) -> Tensor:
        if x.shape[1] != self.weight.shape[1]:
            raise ValueError(
                f"GATDiffusivity: x has {x.shape[1]} columns, expected {self.weight.shape[1]}"
            )
        return self.weight @ x.T


def _checked(name: str, coefficient: Coefficient, steps: int) -> Coefficient:
    if callable(coefficient):
        return coefficient
    if isinstance(coefficient, Real | str) or not isinstance(coefficient, Sized):
        return check_number("Diffusion", name, coefficient)  # type: ignore[arg-type]
    shape = list(coefficient.shape) if isinstance(coefficient, Tensor) else [len(coefficient)]
    if shape != [steps]:
        raise ValueError(f"Diffusion: {name} must have one value per step, [{steps}], got {shape}")
    if isinstance(coefficient, Tensor):
        if coefficient.grad_fn is not None:
            raise ValueError(
                f"Diffusion: {name} was computed from a parameter, and would not follow it in "
                "training; pass a Parameter of its own, or a function"
            )
        return coefficient
    return [check_number("Diffusion", f"{name}[{k}]", c) for k, c in enumerate(coefficient)]


def _value(name: str, coefficient: Coefficient, step: int, *state: Tensor) -> Tensor | float:
    if not callable(coefficient):
        return coefficient if isinstance(coefficient, float | int) else coefficient[step]
    value, nodes = coefficient(*state), state[0].shape[0]
    if value.shape != (nodes, 1):
        raise ValueError(
            f"Diffusion: {name} must give one value per node, [{nodes}, 1], got {list(value.shape)}"
        )
    return value
