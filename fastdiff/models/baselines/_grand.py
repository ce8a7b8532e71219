"""Graph neural diffusion (Chamberlain et al., 2021) and GRAND++ (Thorpe et al., 2022)."""

import math

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.utils import scatter

from fastdiff._tracing import untraced
from fastdiff.graph import Graph, Operator, check_choice
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._heat import poisson, poisson_length
from fastdiff.nn import Activation, Linear
from fastdiff.ops import (
    Features,
    Scores,
    check_number,
    edge_products,
    edge_softmax,
    multiply,
)

_FIXED_STEP = ("euler", "rk4")
_METHODS = ("series", *_FIXED_STEP, "dopri5")


class GRAND(Baseline):
    """Graph neural diffusion (Chamberlain et al., 2021), between two affine maps.

        dZ/dt = sigmoid(a) (P - I) Z + b Z(0)

    P is scaled dot-product attention on Z(0), over a node's edges and itself, and averaged over the
    heads. The numbers a and b are learned.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of Z, a multiple of `heads`.
        out_channels: The width of the output.
        time: How long to integrate.
        heads: The number of heads.
        method: "series" solves the linear form exactly. "euler", "rk4" and "dopri5", which the
            authors use, are torchdiffeq's.
        step_size: The step of "euler" and "rk4".
        nonlinear: Recompute P from Z(t), which needs one of torchdiffeq's methods.
        dropout: The rate of dropout before the last map.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GRAND(8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    has_irregular_cost = True  # its solver takes many steps

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        time: float = 4.0,
        heads: int = 4,
        method: str = "series",
        step_size: float = 1.0,
        nonlinear: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout)
        check_choice(self._name, "method", method, _METHODS)
        if nonlinear and method == "series":
            raise ValueError(f"{self._name}: nonlinear needs the method euler, rk4 or dopri5")
        self.time, self.heads = self._positive("time", time), self._heads(heads, hidden_channels)
        self.method, self.nonlinear = method, nonlinear
        self.step_size = self._positive("step_size", step_size)
        self.encoder = Linear(in_channels, hidden_channels)
        self.lin_query = Linear(hidden_channels, hidden_channels)
        self.lin_key = Linear(hidden_channels, hidden_channels)
        self.activation = Activation(hidden_channels, False, dropout)
        self.decoder = Linear(hidden_channels, out_channels)
        self.rate_logit = Parameter(torch.zeros(()))  # a
        self.fidelity = Parameter(torch.zeros(()))  # b

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        z = self.encoder(x)
        return self._decode(z, graph, self.rate_logit.sigmoid(), self.fidelity * z)

    def _decode(self, start: Tensor, graph: Graph, rate: Tensor, source: Tensor) -> Tensor:
        """The prediction from dZ/dt = rate (P - I) Z + source."""
        solve = self._sum_series if self.method == "series" or not len(start) else self._integrate
        return self.decoder(self.activation(solve(start, graph, rate, source)))

    def _attention(self, z: Tensor, graph: Graph) -> Operator:
        q, k = (lin(z).chunk(self.heads, 1) for lin in (self.lin_query, self.lin_key))
        edges = graph.adjacency(None, True, q[0].dtype)
        products = torch.stack([edge_products(edges, *head) for head in zip(q, k, strict=True)], 1)
        scores = Scores(edge=products / math.sqrt(q[0].shape[1]), prior=edges.values)
        return edges.with_values(edge_softmax(edges.pattern, scores).mean(1))

    def _sum_series(self, start: Tensor, graph: Graph, rate: Tensor, source: Tensor) -> Tensor:
        """Z(T) = sum_k P^k (p_k Z(0) + (p_(k+1) + p_(k+2) + ...) source / rate).

        p is the Poisson distribution of mean rate T. All terms are positive, so nothing cancels.
        """
        attention, mean = self._attention(start, graph), rate * self.time
        if not mean.item() > 0:
            raise FloatingPointError(f"{self._name}: training diverged; lower lr")
        weights = poisson(mean, poisson_length(mean.item(), start.dtype) + 1)
        tails = weights.flip(0).cumsum(0)[:-1] / rate
        z = None
        for weight, tail in zip(weights.flip(0)[1:], tails, strict=True):
            term = weight * start if z is None else multiply(attention, z).addcmul(weight, start)
            z = term.addcmul(tail, source)
        assert z is not None
        return z

    def _integrate(self, start: Tensor, graph: Graph, rate: Tensor, source: Tensor) -> Tensor:
        from torchdiffeq import odeint

        fixed = None if self.nonlinear else self._attention(start, graph)

        def velocity(_: Tensor, z: Tensor) -> Tensor:
            return rate * (multiply(fixed or self._attention(z, graph), z) - z) + source

        times = rate.new_tensor([0, self.time])
        options = {"step_size": self.step_size} if self.method in _FIXED_STEP else None
        try:
            return odeint(
                velocity, start, times, rtol=1e-4, atol=1e-6, method=self.method, options=options
            )[-1]
        except AssertionError as error:  # how torchdiffeq reports a step that underflows
            raise FloatingPointError(f"{self._name}: {self.method} failed: {error}") from None


class GRANDPlusPlus(GRAND):
    """GRAND with a source at the training nodes (Thorpe et al., 2022).

        dZ/dt = (P - I) Z + source (Z(0) - its mean over the graph's training nodes)

    The source acts only at the `training_nodes` that a call names. P is that of `GRAND`.

    [N, in_channels] -> [N, out_channels]

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of Z, a multiple of `heads`.
        out_channels: The width of the output.
        source: The strength of the source.
        time: How long to integrate.
        heads: The number of heads.
        method: "series" solves the linear form exactly. "euler", "rk4" and "dopri5", which the
            authors use, are torchdiffeq's.
        step_size: The step of "euler" and "rk4".
        nonlinear: Recompute P from Z(t), which needs one of torchdiffeq's methods.
        dropout: The rate of dropout before the last map.
        input_dropout: The rate of dropout on the features.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> GRANDPlusPlus(8, 16, 3)(x, edge_index, training_nodes=torch.tensor([0, 1])).shape
        torch.Size([5, 3])
    """

    reads_training_nodes = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        source: float = 0.1,
        time: float = 4.0,
        heads: int = 4,
        method: str = "series",
        step_size: float = 1.0,
        nonlinear: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(
            in_channels,
            hidden_channels,
            out_channels,
            time=time,
            heads=heads,
            method=method,
            step_size=step_size,
            nonlinear=nonlinear,
            dropout=dropout,
            input_dropout=input_dropout,
        )
        del self.rate_logit, self.fidelity
        self.source = check_number(self._name, "source", source)

    @untraced
    def forward(  # type: ignore[override]
        self, x: Features, graph: Graph | Tensor, *, training_nodes: Tensor | None = None
    ) -> Tensor:
        x, graph = self._inputs(x, graph, None)
        z = self.encoder(x)
        source = torch.zeros_like(z)
        if training_nodes is not None:
            known = z.index_select(0, training_nodes)
            batch = graph.tensors.batch
            owners = torch.zeros_like(training_nodes) if batch is None else batch[training_nodes]
            centred = known - scatter(known, owners, reduce="mean").index_select(0, owners)
            source = source.index_copy(0, training_nodes, self.source * centred)
        return self._decode(z, graph, self.encoder.weight.new_ones(()), source)
