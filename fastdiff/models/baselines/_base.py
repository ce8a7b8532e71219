"""What the baselines share: their inputs and the checks of their settings."""

from torch import Tensor
from torch.nn import Module

from fastdiff._tracing import untraced
from fastdiff.graph import Graph, as_graph, check_count
from fastdiff.ops import Features, check_edge_attr, check_number, check_rate, drop_features


class Baseline(Module):
    """[N, in_channels] -> [N, out_channels]. Subclasses compute `_predict` of checked inputs."""

    def __init__(self, input_dropout: float = 0.0, edge_dim: int | None = None) -> None:
        super().__init__()
        self._name = type(self).__name__
        self.input_dropout = self._rate("input_dropout", input_dropout)
        self.edge_dim = None if edge_dim is None else self._count("edge_dim", edge_dim)

    def _predict(self, x: Features, graph: Graph, edge_attr: Tensor | None) -> Tensor:
        raise NotImplementedError

    @untraced
    def forward(
        self, x: Features, graph: Graph | Tensor, *, edge_attr: Tensor | None = None
    ) -> Tensor:
        return self._predict(*self._inputs(x, graph, edge_attr), edge_attr)

    def _inputs(
        self, x: Features, graph: Graph | Tensor, edge_attr: Tensor | None
    ) -> tuple[Features, Graph]:
        name, nodes = self._name, x.shape[0]
        graph = as_graph(graph, nodes)
        if nodes != graph.num_nodes:
            raise ValueError(
                f"{name}: x has {nodes} rows but the graph has {graph.num_nodes} nodes"
            )
        check_edge_attr(name, edge_attr, self.edge_dim, x, graph)  # type: ignore[arg-type]
        return drop_features(x, self.input_dropout, self.training), graph

    def _count(self, setting: str, value: int, least: int = 1) -> int:
        return check_count(self._name, setting, value, least)

    def _rate(self, setting: str, value: float) -> float:
        return check_rate(self._name, setting, value)

    def _positive(self, setting: str, value: float) -> float:
        if check_number(self._name, setting, value) <= 0:
            raise ValueError(f"{self._name}: {setting} must be positive, got {value}")
        return float(value)

    def _fraction(self, setting: str, value: float) -> float:
        if not 0 <= check_number(self._name, setting, value) <= 1:
            raise ValueError(f"{self._name}: {setting} must be from 0 to 1, got {value}")
        return float(value)

    def _heads(self, heads: int, hidden_channels: int) -> int:
        if hidden_channels % self._count("heads", heads):
            raise ValueError(
                f"{self._name}: hidden_channels must be a multiple of heads, "
                f"got {hidden_channels} and {heads}"
            )
        return heads
