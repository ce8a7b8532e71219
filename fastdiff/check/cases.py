"""Every op, on graphs chosen so that between them each kernel runs in each of its forms."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from fastdiff import ops
from fastdiff.graph import Graph
from fastdiff.nn import Activation, ADiTConv
from fastdiff.ops import Scores, dropout, edge_attention, edge_softmax, pool

_HEADS = 2
_DRAWS = 1 << 14  # the share of them that dropout keeps has a deviation of 0.004


class Sample(NamedTuple):
    """A batch of random graphs, in each of which the first node is linked to and from most."""

    sizes: tuple[int, ...]
    width: int

    def edges(self, random: torch.Generator) -> Tensor:
        parts, first = [], 0
        for size in self.sizes:
            edges = torch.randint(size, (2, 5 * size), generator=random)
            edges[0, :size] = edges[1, -size:] = 0
            parts.append(edges + first)
            first += size
        return torch.cat(parts, 1)

    def batch(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.sizes))


SAMPLES = (
    Sample((1100,), 40),  # too large for a dense solve
    Sample((300,), 128),  # the widest rows on the tensor cores
    Sample((230, 1, 140), 19),  # rows that are not aligned
    Sample((1, 9, 2, 30, 17), 136),  # dense blocks, and rows wider than a warp
)


class Problem(NamedTuple):
    """Draws a case's inputs, whose gradients are all compared."""

    graph: Graph
    width: int
    draw: Callable[..., Tensor]  # standard normal, of the shape given
    weighted: Callable[[], Graph]  # the same graph with learned edge weights

    def rows(self, *shape: int) -> Tensor:
        return self.draw(self.graph.num_nodes, *shape, self.width)

    def attention(self) -> tuple[Tensor, Tensor, Tensor, Graph]:
        return self.rows(_HEADS), self.rows(_HEADS), self.rows(), self.graph


def _dmp(flux: str, p: Problem) -> Tensor:
    return ops.dmp(p.rows(), p.graph, alpha=0.2, beta=0.7, gamma=0.3, steps=2, flux=flux)


def _call(layer: torch.nn.Module, p: Problem, *arguments: object) -> Tensor:
    """A weight and its bias are one input: on its own, the keys' bias gradient all but cancels."""
    weights = {}
    for prefix, child in layer.named_children():
        weight, bias = child.parameters()
        both = p.draw(weight.numel() + bias.numel()) / 8
        weights[f"{prefix}.weight"] = both[: weight.numel()].view(weight.shape)
        weights[f"{prefix}.bias"] = both[weight.numel() :]
    return functional_call(layer.to(p.graph.device), weights, arguments)


def _conv(solver: str, p: Problem) -> Tensor:
    return _call(ADiTConv(p.width, _HEADS, solver, order=2), p, p.rows(), p.graph)


def _edge_features(p: Problem) -> Tensor:
    edge_attr = p.draw(p.graph.num_edges, p.width)
    return ops.advective_series(*p.attention(), beta=0.5, order=1, edge_attr=edge_attr)


def _edge_attention(p: Problem) -> Tensor:
    pattern, values = p.graph.pattern(self_loops=False), p.rows(_HEADS).flatten(1)
    own, other = (p.draw(p.graph.num_nodes, _HEADS) for _ in range(2))
    scores = Scores(own, other, p.draw(p.graph.num_edges, _HEADS), slope=0.25)
    return edge_attention(pattern, edge_softmax(pattern, scores), values)


def _general_solve(p: Problem) -> Tensor:
    """An unnormalized hub rules out the sweeps, which leaves GMRES and dense inverses."""
    return ops.advective_solve(*p.attention(), beta=0.01, theta=1.0, norm=None)


def _dropout(rectify: bool, p: Problem) -> Tensor:
    """Devices draw different masks, so the entries that fell are put back."""
    x, device = p.rows(), p.graph.device
    layer = Activation(p.width, dropout=0.5) if rectify else partial(dropout, rate=0.5)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        gains = layer(torch.ones_like(x))
        many = layer(x.new_ones(_DRAWS // p.width, p.width))
    if not 0.47 < many.count_nonzero() / many.numel() < 0.53:
        raise RuntimeError("a rate of 0.5 does not drop about half")
    return layer(x) + 2 * (gains == 0) * (x.relu() if rectify else x)


CASES: dict[str, Callable[[Problem], Tensor]] = {
    "spmm": lambda p: ops.spmm(p.rows(), p.graph, "row", self_loops=True),
    "spmm, learned weights": lambda p: ops.spmm(p.rows(), p.weighted()),
    "polynomial": lambda p: ops.polynomial(p.rows(), p.graph, [0.5, -0.3, 0.2, 0.4]),
    "dmp": partial(_dmp, "paper"),
    "dmp, g3": partial(_dmp, "g3"),
    "dmp, g4": partial(_dmp, "g4"),
    "dmp, steady state": lambda p: ops.dmp(p.rows(), p.graph, 0.8, 0.2, 0.3, steps=None),
    "linear_attention": lambda p: ops.linear_attention(*p.attention()),
    "advective_series": lambda p: ops.advective_series(*p.attention(), beta=0.5, order=2),
    "edge features": _edge_features,
    "advective_solve": lambda p: ops.advective_solve(*p.attention(), beta=0.3, theta=1.0),
    "GMRES, dense inverse": _general_solve,
    "edge_attention": _edge_attention,
    "ADiTConv, series": partial(_conv, "series"),
    "ADiTConv, inverse": partial(_conv, "inverse"),
    "batch norm and ReLU": lambda p: _call(Activation(p.width, True), p, p.rows(), p.rows()),
    "pooling": lambda p: pool(p.rows(), p.graph, "max") + pool(p.rows(), p.graph, "mean"),
    "ReLU and dropout": partial(_dropout, True),
    "dropout": partial(_dropout, False),
}
