"""The four diffusion models of ADiT's synthetic study, which differ only in C.

Each is ADiT's encoder, `steps` times Z <- (1 - tau) Z + tau C Z, and an affine decoder.
"""

from collections.abc import Callable

from torch import Tensor
from torch.nn import Module, ModuleList

from fastdiff.graph import Graph, check_choice
from fastdiff.models.baselines._base import Baseline
from fastdiff.models.baselines._difformer import GlobalAttention
from fastdiff.nn import Activation, Diffusion, GATDiffusivity, Linear
from fastdiff.ops import Features


class EulerDiffusion(Baseline):
    """The `diff-` baselines: ADiT's encoder, Euler steps of diffusion, and an affine decoder.

        Z <- (1 - tau) Z + tau C Z

    ADiT's paper gives no sizes for them, so the defaults are ours.

    [N, in_channels] -> [N, out_channels]

    Args:
        coupling: Chooses C. "linear" is the adjacency with self-loops. "multilayer" is the same,
            with an affine map and ReLU after each step. "time" is GAT's attention over edges and
            self, and "nonlocal" is ADiT's over all nodes, both from the current Z.
        in_channels: The width of the features.
        hidden_channels: The width of the hidden layers.
        out_channels: The width of the output.
        steps: The number of steps.
        tau: The step size.
        norm: The adjacency's normalization: "sym", "row" or None.
        dropout: The rate of dropout in the hidden layers.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> EulerDiffusion("time", 8, 16, 3)(x, edge_index).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        coupling: str,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        steps: int = 4,
        tau: float = 0.5,
        norm: str | None = "sym",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        steps, tau, width = self._count("steps", steps), self._positive("tau", tau), hidden_channels
        self.encoder = Linear(in_channels, width)
        self.activation = Activation(width, False, dropout)
        couplings: dict[str, Callable[[], Module]] = {
            "linear": lambda: Diffusion(0, 1, tau, steps, norm=norm),
            "multilayer": lambda: _Layered(Diffusion(0, 1, tau, 1, norm=norm), width, steps),
            "time": lambda: Diffusion(0, 1, tau, steps, diffusivity=GATDiffusivity(width)),
            "nonlocal": lambda: _NonLocal(width, tau, steps),
        }
        check_choice(self._name, "coupling", coupling, tuple(couplings))
        self.diffusion = couplings[coupling]()
        self.decoder = Linear(width, out_channels)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        return self.decoder(self.diffusion(self.activation(self.encoder(x)), graph))


class _Layered(Module):
    def __init__(self, step: Diffusion, channels: int, steps: int) -> None:
        super().__init__()
        self.step = step
        self.lins = ModuleList(Linear(channels, channels) for _ in range(steps))

    def forward(self, z: Tensor, graph: Graph) -> Tensor:
        for lin in self.lins:
            z = lin(self.step(z, graph)).relu()
        return z


class _NonLocal(Module):
    def __init__(self, channels: int, tau: float, steps: int) -> None:
        super().__init__()
        self.tau, self.steps = tau, steps
        self.attention = GlobalAttention(channels, heads=1)

    def forward(self, z: Tensor, graph: Graph) -> Tensor:
        for _ in range(self.steps):
            z = z.lerp(self.attention(z, graph).to(z.dtype), self.tau)
        return z
