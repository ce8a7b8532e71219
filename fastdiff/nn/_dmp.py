"""HiD-Net's propagation layer."""

import torch
from torch import Tensor

from fastdiff.graph import Graph, as_graph
from fastdiff.ops import dmp
from fastdiff.ops._checks import check_floats
from fastdiff.ops._dmp import check_settings


class DMP(torch.nn.Module):
    """Diffusion message passing, from "A Generalized Neural Diffusion Framework on Graphs".

        X <- X + dt (alpha (x - X) + beta (Â - I) X + beta gamma Â G)

    `fastdiff.ops.dmp` defines the symbols and the fluxes. The layer has no weights, and with
    gamma = 0 and alpha + beta = dt = 1 it is PyG's `APPNP(K=steps, alpha=alpha)`.

    [N, F] -> [N, F]
    """

    def __init__(
        self,
        alpha: float = 0.1,
        beta: float = 0.9,
        gamma: float = 0.3,
        dt: float = 1.0,
        steps: int = 10,
        flux: str = "paper",
    ) -> None:
        super().__init__()
        check_settings("DMP", alpha, beta, gamma, dt, steps, flux)
        self.alpha, self.beta, self.gamma = alpha, beta, gamma
        self.dt, self.steps, self.flux = dt, steps, flux

    def reset_parameters(self) -> None:
        """Nothing to reset; PyG's containers call this on every layer."""

    def extra_repr(self) -> str:
        names = ("alpha", "beta", "gamma", "dt", "steps", "flux")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        check_floats("DMP", "x", x, "N", "F")
        graph = as_graph(edge_index, len(x), edge_weight, batch)
        return dmp(x, graph, self.alpha, self.beta, self.gamma, self.dt, self.steps, self.flux)
