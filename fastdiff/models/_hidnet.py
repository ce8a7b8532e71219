"""The high-order graph diffusion network."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from fastdiff import _native
from fastdiff.graph import as_graph, check_count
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
    is_plain,
)
from fastdiff.ops import Features, check_rate, drop_features, stored_type


class HiDNet(torch.nn.Module):
    """A two-layer MLP whose predictions are then diffused by `DMP`.

    `input_dropout` applies to the features and `dropout` to the hidden layer. The weights start
    Glorot-uniform, and have a bias only if `bias`. The other arguments are `DMP`'s. With
    `learn_coefficients`, each step has an alpha, a beta and a gamma of its own, which start at the
    given values; `dmp.coefficients` shows them as [steps, 3].

    [N, in_channels] -> [N, out_channels], without a softmax
    """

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
    ) -> None:
        super().__init__()
        check_count("HiDNet", "in_channels", in_channels, 1)
        check_count("HiDNet", "hidden_channels", hidden_channels, 1)
        check_count("HiDNet", "out_channels", out_channels, 1)
        self.input_dropout = check_rate("HiDNet", "input_dropout", input_dropout)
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
    ) -> Tensor:
        x, source = features_and_graph("HiDNet", x, edge_index)
        check_input("HiDNet", x, self.lin1)
        graph = as_graph(source, x.shape[0], edge_weight, batch)
        hidden = self.lin1(drop_features(x, self.input_dropout, self.training))
        hidden = self.activation(hidden if self.blocks is None else self.blocks(hidden, graph))
        lin2, dmp = self.lin2, self.dmp
        classes = lin2.out_features if is_plain(lin2, Linear) and is_plain(dmp, DMP) else 0
        padding = -classes % _columns_per_vector(hidden) if classes > 2 else 0
        # In inference this also frees the wider layer.
        hidden = _with_zero_columns(lin2, hidden, padding) if padding else lin2(hidden)
        hidden = dmp(hidden, graph)
        return hidden[:, :classes].contiguous() if padding else hidden


def _columns_per_vector(x: Tensor) -> int:
    """Rows of whole vectors diffuse faster. A GPU's vectors are 16 bytes, whatever the type."""
    return 8 if _native.is_cuda(x) and stored_type(x.dtype, x.device).itemsize == 2 else 4


def _with_zero_columns(layer: Linear, x: Tensor, count: int) -> Tensor:
    """layer(x), and columns of zeros beside it, which stay zero through every diffusion step."""
    check_operands("HiDNet", x, layer)
    bias = None if layer.bias is None else functional.pad(layer.bias, (0, count))
    return affine(x, functional.pad(layer.weight, (0, 0, 0, count)), bias)
