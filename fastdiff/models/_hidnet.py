"""The high-order graph diffusion network."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from fastdiff import _native
from fastdiff.graph import Graph, as_graph, check_count
from fastdiff.nn import (
    DMP,
    Activation,
    AdvectionBlocks,
    GraphLike,
    LearnedDMP,
    Linear,
    affine,
    check_input,
    check_operands,
    features_and_graph,
    is_unmodified,
)
from fastdiff.ops import Features, check_rate, drop_features, stored_type


class HiDNet(torch.nn.Module):
    """A two-layer MLP whose predictions are then diffused by `DMP`.

    [N, in_channels] -> [N, out_channels], without a softmax

    Args:
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layer.
        out_channels: The width of the output.
        alpha: The pull back to the MLP's predictions. `DMP` has the equation.
        beta: The weight of diffusion.
        gamma: The weight of the second-order term.
        dt: The size of a step.
        steps: The number of steps, or None for the steady state.
        flux: The second-order term: "paper", or the authors' "g3" or "g4".
        dropout: The rate of dropout in the hidden layer, and within the blocks.
        input_dropout: The rate of dropout on the features.
        bias: Whether the MLP has biases. Its weights start Glorot-uniform.
        learn_coefficients: Whether each step learns its own alpha, beta and gamma, starting at the
            given values. `dmp.coefficients` shows them as [steps, 3].
        blocks: The number of `AdvectionBlocks` after the encoder.
        block_kind: Their `kind`, "residual" or "maximum".
        block_norm: Their `norm`, "row" or "sym".
        directions: Theirs: "forward", "backward" or "both".
        node_dropout: The rate at which training drops a node's whole hidden row.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> HiDNet(8, 16, 3, steps=4)(x, edge_index).shape
        torch.Size([5, 3])
    """

    draws_views = True  # tells the trainer that `forward` takes `views`

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        alpha: float = 0.1,
        beta: float = 0.9,
        gamma: float = 0.3,
        dt: float = 1.0,
        steps: int | None = 10,
        flux: str = "paper",
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        bias: bool = False,
        learn_coefficients: bool = False,
        blocks: int = 0,
        block_kind: str = "residual",
        block_norm: str = "row",
        directions: str = "forward",
        node_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_count("HiDNet", "in_channels", in_channels, 1)
        check_count("HiDNet", "hidden_channels", hidden_channels, 1)
        check_count("HiDNet", "out_channels", out_channels, 1)
        self.input_dropout = check_rate("HiDNet", "input_dropout", input_dropout)
        self.node_dropout = check_rate("HiDNet", "node_dropout", node_dropout)
        self.lin1 = Linear(in_channels, hidden_channels, bias)
        self.blocks = None
        if check_count("HiDNet", "blocks", blocks, 0):
            settings = block_kind, directions, block_norm, dropout
            self.blocks = AdvectionBlocks(hidden_channels, blocks, *settings)
        self.activation = Activation(
            hidden_channels, False, check_rate("HiDNet", "dropout", dropout)
        )
        self.lin2 = Linear(hidden_channels, out_channels, bias)
        self.dmp = (LearnedDMP if learn_coefficients else DMP)(alpha, beta, gamma, dt, steps, flux)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in (self.lin1, self.lin2):
            torch.nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                torch.nn.init.zeros_(layer.bias)
        self.dmp.reset_parameters()
        if self.blocks is not None:
            self.blocks.reset_parameters()

    def forward(
        self,
        x: Features | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        views: int = 1,
    ) -> Tensor:
        """With several `views`, that many outputs side by side, each with its own dropout masks.

        They share the encoder, with its `input_dropout`, and are diffused together.
        """
        x, source = features_and_graph("HiDNet", x, edge_index)
        check_input("HiDNet", x, self.lin1)
        graph = as_graph(source, x.shape[0], edge_weight, batch)
        hidden = self.lin1(drop_features(x, self.input_dropout, self.training))
        if self.blocks is not None:
            hidden = self.blocks(hidden, graph)
        if check_count("HiDNet", "views", views, 1) > 1 or (self.training and self.node_dropout):
            kept = functional.dropout(
                hidden.new_ones(hidden.shape[0], views, 1), self.node_dropout, self.training
            )
            hidden = (hidden[:, None] * kept).flatten(0, 1)  # a node's views are consecutive rows
        hidden, lin2 = self.activation(hidden), self.lin2
        classes = (
            lin2.out_features if is_unmodified(lin2, Linear) and is_unmodified(self.dmp, DMP) else 0
        )
        padding = -classes % _columns_per_vector(hidden) if classes > 2 else 0
        # Reusing the name frees the hidden layer before the diffusion, in inference.
        hidden = _with_zero_columns(lin2, hidden, padding) if padding else lin2(hidden)
        out = self._diffused(hidden, graph, views)
        out = out[:, :classes].contiguous() if padding else out
        return out if views == 1 else out.reshape(-1, views * out.shape[1])

    def _diffused(self, rows: Tensor, graph: Graph, views: int) -> Tensor:
        """[N views, F] -> the same"""
        if views == 1:
            return self.dmp(rows, graph)
        by_node = rows.unflatten(0, (-1, views))
        if self.dmp.flux == "paper":
            return self.dmp(by_node.flatten(1), graph).reshape(rows.shape)
        # The other fluxes normalize whole rows, which would mix the views.
        return torch.stack([self.dmp(z, graph) for z in by_node.unbind(1)], 1).flatten(0, 1)


def _columns_per_vector(x: Tensor) -> int:
    """Rows of whole vectors diffuse faster. A GPU's vectors are 16 bytes, whatever the type."""
    return 8 if _native.is_cuda(x) and stored_type(x.dtype, x.device).itemsize == 2 else 4


def _with_zero_columns(layer: Linear, x: Tensor, count: int) -> Tensor:
    """layer(x), and columns of zeros beside it, which stay zero through every diffusion step."""
    check_operands("HiDNet", x, layer)
    bias = None if layer.bias is None else functional.pad(layer.bias, (0, count))
    return affine(x, functional.pad(layer.weight, (0, 0, 0, count)), bias)
