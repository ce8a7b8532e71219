"""HiD-Net's propagation layer."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.graph import check_count
from fastdiff.nn._graph_layer import GraphLayer, GraphLike, layer_inputs
from fastdiff.ops import check_dmp_settings, dmp, spmm


class DMP(GraphLayer):
    """Diffusion message passing, from "A Generalized Neural Diffusion Framework on Graphs".

        X <- X + dt (alpha (x - X) + beta (Â - I) X + beta gamma Â G)

    `fastdiff.ops.dmp` defines the symbols and the fluxes. The layer has no weights, and with
    gamma = 0 and alpha + beta = dt = 1 it is PyG's `APPNP(K=steps, alpha=alpha)`.

    [N, F] -> [N, F]

    Args:
        alpha: The pull back to the input x.
        beta: The weight of diffusion.
        gamma: The weight of the second-order term.
        dt: The size of a step.
        steps: The number of steps, or None for the steady state.
        flux: Which G: "paper", or the authors' "g3" or "g4".

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> DMP(alpha=0.2, beta=0.8)(x, edge_index).shape
        torch.Size([5, 8])
    """

    def __init__(
        self,
        alpha: float = 0.1,
        beta: float = 0.9,
        gamma: float = 0.3,
        dt: float = 1.0,
        steps: int | None = 10,
        flux: str = "paper",
    ) -> None:
        super().__init__()
        check_dmp_settings("DMP", alpha, beta, gamma, dt, steps, flux)
        self.alpha, self.beta, self.gamma = alpha, beta, gamma
        self.dt, self.steps, self.flux = dt, steps, flux

    def reset_parameters(self) -> None:
        """Nothing to reset; PyG's containers call this on every layer."""

    def extra_repr(self) -> str:
        names = ("alpha", "beta", "gamma", "dt", "steps", "flux")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def forward(
        self,
        x: Tensor | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        x, graph = layer_inputs("DMP", x, edge_index, edge_weight, batch)
        graph = self._masked(graph)
        return dmp(x, graph, self.alpha, self.beta, self.gamma, self.dt, self.steps, self.flux)


class LearnedDMP(GraphLayer):
    """`DMP` whose every step has its own learned alpha, beta and gamma. [N, F] -> [N, F]

    The parameters are offsets from the given values, so weight decay pulls towards plain `DMP`.
    """

    def __init__(
        self, alpha: float, beta: float, gamma: float, dt: float, steps: int | None, flux: str
    ) -> None:
        super().__init__()
        if steps is None:
            raise ValueError("learned coefficients need a number of steps, not the steady state")
        check_dmp_settings("LearnedDMP", alpha, beta, gamma, dt, steps, flux)
        self.start, self.dt, self.flux = (alpha, beta, gamma), dt, flux
        count = check_count("LearnedDMP", "steps", steps, 1)
        self.offsets = torch.nn.Parameter(torch.zeros(count, 3))

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.offsets)

    @property
    def coefficients(self) -> Tensor:
        """[steps, 3]: alpha, beta and gamma."""
        return self.offsets + self.offsets.new_tensor(self.start)

    def forward(
        self,
        x: Tensor | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        x, graph = layer_inputs("LearnedDMP", x, edge_index, edge_weight, batch)
        graph = self._masked(graph)
        alpha, beta, gamma = self.coefficients.T
        restart, move = self.dt * alpha, self.dt * beta
        walk = torch.stack([restart, 1 - restart - move, move * (1 - gamma), move * gamma], 1)
        start = x
        for back, stay, one, two in walk:  # the paper's Eq. 17: restart, stay, one hop, two hops
            near = spmm(x, graph, "sym", self_loops=True)
            if self.flux == "paper":
                far = spmm(near, graph, "sym", self_loops=True)
            else:
                far = dmp(x, graph, 0, 1, 1, steps=1, flux=self.flux)  # Â (X + G)
            x = (back * start).addcmul(stay, x).addcmul(one, near).addcmul(two, far)
        return x
