"""What a benchmark case is, and the pieces that cases share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.bench.baselines.products import formula_baselines
from fastdiff.bench.floors import Work
from fastdiff.bench.graphs import Source, selected_graph
from fastdiff.graph import Graph

# One timed call. It returns the values and gradients that all implementations must agree on.
Run = Callable[[], Sequence[Tensor]]


class Implementation(NamedTuple):
    """Which implementation of a case to set up, and on which graph."""

    name: str
    data: Data
    # Random masks differ between implementations, so those are compared with dropout off.
    dropout: bool = True


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    group: str
    setup: Callable[[Implementation], Run]
    work: Callable[[Data], Work] | None = None
    baselines: Callable[[], list[str]] = formula_baselines
    graph: Callable[[Source], Data] = selected_graph
    has_dropout: bool = False
    tolerance: float = 1e-4  # on the relative error of each value and gradient, in the 2-norm

    def prepare(self, name: str, data: Data, dropout: bool = True) -> Run:
        """Does all untimed work. The seed gives every implementation the same inputs."""
        torch.manual_seed(0)
        return self.setup(Implementation(name, data, dropout))


# Rounding moves a few pre-activations across zero, and each such entry changes a whole gradient
# term: k of n entries give a relative error near sqrt(k / n).
RELU_TOLERANCE = 5e-3


def features(data: Data, *shape: int) -> Tensor:
    return torch.randn(data.num_nodes, *shape, device=data.edge_index.device, requires_grad=True)


def prepared_graph(data: Data, *normalizations: tuple[str, bool]) -> Graph:
    graph = Graph(data.edge_index, data.num_nodes, batch=data.batch)
    for norm, self_loops in normalizations:
        graph.prepare(norm=norm, self_loops=self_loops)
    return graph


def forward_backward(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    out_shape: Sequence[int],
    parameters: Iterable[Tensor] = (),
) -> Run:
    leaves = [*inputs, *parameters]
    generator = torch.Generator(inputs[0].device).manual_seed(1)
    upstream = torch.randn(*out_shape, generator=generator, device=inputs[0].device)

    def run() -> list[Tensor]:
        out = function(*inputs)
        return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]

    return run
