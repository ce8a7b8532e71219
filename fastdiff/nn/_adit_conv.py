"""ADiT's layer."""

from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.graph._validation import check_choice, check_count, check_node_list
from fastdiff.nn._adit_forms import FORMS, Variant
from fastdiff.nn._graph_layer import GraphLayer, edge_features, features_and_graph
from fastdiff.nn._linear import Linear, check_input, check_weights
from fastdiff.nn._plain import is_plain
from fastdiff.ops import advective_solve
from fastdiff.ops._advective_series import series
from fastdiff.ops._batching import gather_edges
from fastdiff.ops._checks import check_edge_attr, check_nodes, check_norm, check_number
from fastdiff.ops._layer import adit_layer
from fastdiff.ops._top_attention import top_attention

# Among few channels some query comes close to zero, and the fused op's gradient, which never forms
# the queries, would lose digits there.
_MIN_FUSED_CHANNELS = 16


class ADiTConv(GraphLayer):
    """The layer of "Supercharging Graph Transformers with Advective Diffusion".

    Each head has an attention matrix C over all nodes of a graph (`fastdiff.ops.linear_attention`,
    of `lin_query(x)` and `lin_key(x)`), and A is the normalized adjacency without added loops:

        solver="series":    Z_h = [x, P x, ..., P^order x],  P = C_h + beta A
        solver="inverse":   Z_h = ((1 + theta) I - C_h - beta A)^-1 x
        out = lin_out([Z_1, ..., Z_heads]) / heads

    [N, channels] -> [N, channels]

    Args:
        channels: The width of the input, of the output and of each head.
        heads: The number of attention heads.
        solver: "series" or "inverse".
        order: The highest power of the series.
        beta: The weight of advection, along the edges, against attention.
        theta: The shift of the inverse. Keep it above beta: at theta = beta the system is singular.
        norm: "row" (the mean over incoming edges), "sym" or None.
        edge_dim: The width of `edge_attr`. With it, m_u = sum_v A_uv lin_edge(e_uv) is added to
            the operand of every P, or to the x that is solved for.
        form: "standard", or one of the authors' two variants. "molecule" mixes convexly, with
            P = (1 - beta) C_h + beta A: its series sums the steps Z <- P Z + beta m; its inverse
            is ((1 + theta) I - P)^-1 x + m. "ham" is a series without beta or the division by
            heads: lin_out([C_1 x, ..., C_heads x, Y_0, ..., Y_order]), Y_0 = x, Y <- A Y + m.
        diffusion: False leaves C out, as in the paper's ablation. Queries and keys are then unused.
        gamma: The share of advection that takes two hops: (1 - gamma) A + gamma A^2, HiD-Net's
            operator, replaces A, except in m. The inverse then needs beta well under 1 + theta.
    """

    def __init__(
        self,
        channels: int,
        heads: int = 1,
        solver: str = "series",
        order: int = 1,
        beta: float = 0.5,
        theta: float = 1.0,
        norm: str | None = "row",
        *,
        edge_dim: int | None = None,
        form: str = "standard",
        diffusion: bool = True,
        gamma: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice("ADiTConv", "solver", solver, ("series", "inverse"))
        check_choice("ADiTConv", "form", form, FORMS)
        if (form, solver) == ("ham", "inverse"):
            raise ValueError("ADiTConv: form='ham' has no inverse; use solver='series'")
        check_norm("ADiTConv", norm)
        self.channels = check_count("ADiTConv", "channels", channels, 1)
        self.heads = check_count("ADiTConv", "heads", heads, 1)
        self.order = check_count("ADiTConv", "order", order, 0)
        self.beta = check_number("ADiTConv", "beta", beta)
        self.theta = check_number("ADiTConv", "theta", theta)
        self.gamma = check_number("ADiTConv", "gamma", gamma)
        self.solver, self.norm, self.form, self.diffusion = solver, norm, form, diffusion
        if form == "ham":
            terms = (heads if diffusion else 0) + order + 1
        else:
            terms = heads * (order + 1 if (form, solver) == ("standard", "series") else 1)
        self.lin_query = Linear(channels, heads * channels)
        self.lin_key = Linear(channels, heads * channels)
        self.lin_out = Linear(terms * channels, channels)
        self.lin_edge, self._edge_dim = None, 0
        if edge_dim is not None:
            self._edge_dim = check_count("ADiTConv", "edge_dim", edge_dim, 1)
            self.lin_edge = Linear(self._edge_dim, channels, bias=False)

    def reset_parameters(self) -> None:
        for layer in (self.lin_query, self.lin_key, self.lin_out, self.lin_edge):
            if layer is not None:
                layer.reset_parameters()

    def extra_repr(self) -> str:
        setting = f"order={self.order}" if self.solver == "series" else f"theta={self.theta}"
        return (
            f"{self.channels}, heads={self.heads}, solver={self.solver!r}, {setting}, "
            f"beta={self.beta}, norm={self.norm!r}"
            + ("" if self.form == "standard" else f", form={self.form!r}")
            + ("" if self.diffusion else ", diffusion=False")
            + (f", gamma={self.gamma}" if self.gamma else "")
        )

    def forward(
        self,
        x: Any,
        edge_index: Any = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        x, source = features_and_graph("ADiTConv", x, edge_index)
        check_input("ADiTConv", x, self.lin_query)
        graph = self._graph(x, source, edge_weight, batch)
        check_nodes("ADiTConv", x, graph)
        if self.lin_edge is not None:
            edge_attr = edge_features(source, edge_attr)
        return self._propagate(graph, x, self._source(edge_attr, x, graph))

    @torch.no_grad()
    def top_attended(
        self, x: Tensor, graph: Any, nodes: Tensor, k: int = 10, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The k nodes to which each of `nodes` attends most, and their weights in C_h.

        x is the layer's input, and `graph` and `batch` are as in a call. Both results are
        [len(nodes), heads, k], strongest first. A graph of fewer than k nodes leaves the rest of a
        row as node -1 with weight 0. Memory is linear in the number of nodes.
        """
        where = "ADiTConv.top_attended"
        check_input(where, x, self.lin_query)
        graph = self._graph(x, graph, None, batch)
        check_nodes(where, x, graph)
        nodes = check_node_list(where, torch.as_tensor(nodes, device=x.device), len(x))
        if not self.diffusion:
            raise ValueError(f"{where}: a layer with diffusion=False has no attention")
        queries, keys = self._per_head(self.lin_query, x[nodes]), self._per_head(self.lin_key, x)
        return top_attention(
            queries, keys, graph._tensors.batch, nodes, check_count(where, "k", k, 1)
        )

    def _per_head(self, lin: Linear, x: Tensor) -> Tensor:
        return lin(x).unflatten(1, (self.heads, -1))

    def _source(self, edge_attr: Tensor | None, x: Tensor, graph: Graph) -> Tensor | None:
        if self.lin_edge is None:
            if edge_attr is not None:
                raise ValueError(
                    "ADiTConv: got edge_attr, but the layer was built without edge_dim"
                )
            return None
        width = self._edge_dim
        if edge_attr is None:
            raise ValueError(f"ADiTConv: the layer was built with edge_dim={width}; pass edge_attr")
        check_edge_attr("ADiTConv", edge_attr, width, x, graph)
        return self.lin_edge(gather_edges(edge_attr, graph, self.norm))  # N rows rather than E

    def _propagate(self, graph: Graph, x: Tensor, source: Tensor | None) -> Tensor:
        if any(isinstance(number, Tensor) for number in (self.beta, self.theta, self.gamma)):
            raise TypeError("ADiTConv: beta, theta and gamma must be numbers; they are not learned")
        if source is None and self._fuses:
            return adit_layer(x, *self._fused_weights(x), graph, self.beta, self.theta, self.norm)
        q, k = self._per_head(self.lin_query, x), self._per_head(self.lin_key, x)
        x = x.to(q.dtype)  # which autocast may have lowered
        if not self._is_standard:
            z = self._variant(q, k, x, source, graph)
        elif self.solver == "series":
            z = series(q, k, x, source, graph, self.beta, self.order, self.norm)
        else:
            right_side = x if source is None else x + source
            z = advective_solve(q, k, right_side, graph, self.beta, self.theta, self.norm)
        out = self.lin_out(z.flatten(1))
        return out / self.heads if self.heads > 1 and self.form != "ham" else out

    def _variant(self, q: Tensor, k: Tensor, x: Tensor, m: Tensor | None, graph: Graph) -> Tensor:
        variant = Variant(
            graph, self.order, self.beta, self.theta, self.norm, self.diffusion, self.gamma
        )
        is_series = self.solver == "series"
        if self.form == "ham":
            return variant.ham(q, k, x, m)
        if self.form == "molecule":
            return (variant.molecule_series if is_series else variant.molecule_inverse)(q, k, x, m)
        return (variant.series if is_series else variant.inverse)(q, k, x, m)

    @property
    def _is_standard(self) -> bool:
        return self.form == "standard" and self.diffusion and not self.gamma

    @property
    def _maps(self) -> tuple[Linear, ...]:
        return self.lin_query, self.lin_key, self.lin_out

    @property
    def _fuses(self) -> bool:
        return (
            self._is_standard
            and (self.solver == "inverse" or self.order > 0)
            and self.channels >= _MIN_FUSED_CHANNELS
            and all(is_plain(lin, Linear) and lin.bias is not None for lin in self._maps)
        )

    def _fused_weights(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        heads, channels = self.heads, self.channels
        for lin in self._maps:
            check_weights("ADiTConv", x, lin)
        to_query, to_key = (
            torch.cat([lin.weight, lin.bias[:, None]], 1).view(heads, channels, channels + 1).mT
            for lin in (self.lin_query, self.lin_key)
        )
        terms = self.order + 1 if self.solver == "series" else 1
        to_out = self.lin_out.weight.T.reshape(heads, terms, channels, channels)
        dtype = _native.accumulator(x.dtype)
        weights = [t.to(dtype) for t in (to_query, to_key, to_out, self.lin_out.bias)]
        return weights[0], weights[1], weights[2] / heads, weights[3] / heads
