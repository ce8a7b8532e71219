"""Deep stacks of advection alone, along either direction of the edges."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import LayerNorm, Module, ModuleList
from torch_geometric.data import Data

from fastdiff import _native
from fastdiff.graph import Graph, check_choice, check_count, inverse_root
from fastdiff.nn._activation import Activation
from fastdiff.nn._graph_layer import GraphLayer, GraphLike, layer_inputs
from fastdiff.nn._linear import Linear
from fastdiff.ops import check_rate, check_width, sum_neighbours

# For each advection term, whether it takes the adjacency's transpose.
_DIRECTIONS = {"forward": (False,), "backward": (True,), "both": (False, True)}
_SHORTEST_ROW = 1e-4  # whose inverse float16 can hold

_Advect = Callable[[Tensor], list[Tensor]]


class AdvectionBlocks(GraphLayer):
    """Many layers that move features along the edges, with weights for each direction.

    V z stands for the advection terms side by side. Each block has its own weights:

        kind="residual":  z <- z + W_2 dropout(relu(W_1 [y, V y])),  y = layer_norm(z)
        kind="maximum":   z <- unit(dropout(relu(W V z)))

    Residual blocks (Platonov et al. 2023) train a dozen deep, and the result is the layer norm of
    the last z. The second kind (Rossi et al. 2023) scales each row to unit length, gives a node no
    weight for itself, and returns the elementwise maximum over the blocks. It suits graphs in which
    a node's links say more than its features do.

    [N, channels] -> [N, channels]

    Args:
        channels: The width of the input, of every block and of the output.
        blocks: The number of blocks.
        kind: "residual" or "maximum".
        directions: With "forward" a node gathers as the graph says, with "backward" against that,
            and with "both" it has a term for each. They are the same on an undirected graph.
        norm: "row" takes the mean over a node's edges in that direction. "sym" divides each edge by
            the roots of its source's out-degree and its target's in-degree.
        dropout: The rate inside each block.

    Examples:
        >>> import torch
        >>> from fastdiff.nn import AdvectionBlocks
        >>> blocks = AdvectionBlocks(8, 12, directions="both")
        >>> blocks(torch.randn(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        channels: int,
        blocks: int,
        kind: str = "residual",
        directions: str = "forward",
        norm: str = "row",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice("AdvectionBlocks", "kind", kind, tuple(_KINDS))
        check_choice("AdvectionBlocks", "directions", directions, tuple(_DIRECTIONS))
        check_choice("AdvectionBlocks", "norm", norm, ("row", "sym"))
        check_count("AdvectionBlocks", "blocks", blocks, 1)
        check_rate("AdvectionBlocks", "dropout", dropout)
        self.channels = check_count("AdvectionBlocks", "channels", channels, 1)
        self.kind, self.directions, self.norm = kind, directions, norm
        terms = len(_DIRECTIONS[directions])
        self.blocks = ModuleList(_KINDS[kind](channels, terms, dropout) for _ in range(blocks))
        self.last_norm = LayerNorm(channels) if kind == "residual" else None

    def reset_parameters(self) -> None:
        for part in self.modules():
            if isinstance(part, Linear | LayerNorm):
                part.reset_parameters()

    def extra_repr(self) -> str:
        return f"kind={self.kind!r}, directions={self.directions!r}, norm={self.norm!r}"

    def forward(
        self,
        x: Tensor | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        z, graph = layer_inputs("AdvectionBlocks", x, edge_index, edge_weight, batch)
        check_width("AdvectionBlocks", "x", z.shape[1], self.channels)
        advect = self._advection(z, graph)
        if self.last_norm is None:
            return reduce(_maximum, (z := block(z, advect) for block in self.blocks))
        for block in self.blocks:
            z = block(z, advect)
        return self.last_norm(z).to(z.dtype)

    def _advection(self, z: Tensor, graph: Graph) -> _Advect:
        """The degrees are products with ones, which also works on a split graph.

        An explainer's mask scales the normalized weights, so it must not enter the degrees.
        """
        ones = z.new_ones((z.shape[0], 1), dtype=_native.accumulator(z.dtype))
        degrees = [sum_neighbours(ones, graph, transposed) for transposed in (False, True)]
        degrees = [degree.where(degree > 0, torch.inf) for degree in degrees]
        invert = torch.reciprocal if self.norm == "row" else inverse_root
        scales = [invert(degree) for degree in degrees]
        if z.dtype == torch.bfloat16:  # for float16 they stay float32, which widens the product
            scales = [scale.to(z.dtype) for scale in scales]
        masked = self._masked(graph)

        def term(z: Tensor, transposed: bool) -> Tensor:
            sent = _native.widen_float16(z) if self.norm == "row" else z * scales[not transposed]
            out = sum_neighbours(sent, masked, transposed) * scales[transposed]
            return out.half() if z.dtype == torch.float16 else out

        return lambda z: [term(z, transposed) for transposed in _DIRECTIONS[self.directions]]


def _maximum(a: Tensor, b: Tensor) -> Tensor:
    """Faster than `torch.maximum`, whose backward pass splits the gradient among ties."""
    return a + (b - a).relu_()


class _ResidualBlock(Module):
    def __init__(self, channels: int, terms: int, dropout: float) -> None:
        super().__init__()
        self.norm = LayerNorm(channels)
        self.lin1 = Linear((1 + terms) * channels, channels)
        self.activation = Activation(channels, False, dropout)
        self.lin2 = Linear(channels, channels)

    def forward(self, z: Tensor, advect: _Advect) -> Tensor:
        y = self.norm(z).to(z.dtype)  # a GPU's autocast widens it
        return z + self.lin2(self.activation(self.lin1(torch.cat([y, *advect(y)], 1))))


class _UnitBlock(Module):
    def __init__(self, channels: int, terms: int, dropout: float) -> None:
        super().__init__()
        self.lin = Linear(terms * channels, channels)
        self.activation = Activation(channels, False, dropout)

    def forward(self, z: Tensor, advect: _Advect) -> Tensor:
        terms = advect(z)
        y = self.activation(self.lin(torch.cat(terms, 1) if len(terms) > 1 else terms[0]))
        wide = _native.widen_float16(y)
        squares = (wide * wide).sum(1, keepdim=True, dtype=_native.accumulator(y.dtype))
        return y * squares.clamp(min=_SHORTEST_ROW**2).rsqrt().to(y.dtype)


_KINDS = {"residual": _ResidualBlock, "maximum": _UnitBlock}
