"""ADiT's layer."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff import _native
from fastdiff.graph import Graph, check_choice, check_count, check_node_list
from fastdiff.nn._graph_layer import GraphLayer, GraphLike, edge_features, layer_inputs
from fastdiff.nn._hooks import is_unmodified
from fastdiff.nn._linear import Linear, check_input, check_weights
from fastdiff.ops import (
    check_attention,
    check_edge_attr,
    check_norm,
    check_number,
    check_shape,
    check_width,
    gather_edges,
    top_attention,
)
from fastdiff.ops.adit import Form, Inputs, adit_layer, summaries_of

FORMS = ("standard", "molecule", "ham")
_MOST_UNNAMED_HEADS = 8

P = ParamSpec("P")


def _refusing_a_second_width(init: Callable[P, None]) -> Callable[P, None]:
    """PyG's layers take (in_channels, out_channels), which here would ask for that many heads."""

    @wraps(init)
    def checked(*args: P.args, **kwargs: P.kwargs) -> None:
        if len(args) == 3 and isinstance(heads := args[2], int) and heads > _MOST_UNNAMED_HEADS:
            raise ValueError(
                f"ADiTConv: the second argument is the number of heads, got {heads}. The layer "
                f"keeps its width, so add a Linear after it. For so many heads, write heads={heads}"
            )
        init(*args, **kwargs)

    return checked


class ADiTConv(GraphLayer):
    """The layer of "Supercharging Graph Transformers with Advective Diffusion".

    Each head has an attention matrix C over all nodes of a graph (`fastdiff.ops.linear_attention`,
    of `lin_query(x)` and `lin_key(x)`), and A is the normalized adjacency without added loops:

        solver="series":    Z_h = [x, P x, ..., P^order x],  P = C_h + beta A
        solver="inverse":   Z_h = ((1 + theta) I - C_h - beta A)^-1 x
        solver="nonlinear": the series, but each step makes C_h anew from the term before it
        out = lin_out([Z_1, ..., Z_heads]) / heads

    [N, channels] -> [N, channels]

    Args:
        channels: The width of the input, of the output and of each head.
        heads: The number of attention heads. More than 8 must be given by keyword.
        solver: "series", "inverse" or "nonlinear". The last equals the first at order 1.
        order: The highest power of the series.
        beta: The weight of advection, along the edges, against attention. At 0, only the "ham"
            form still reads A. A `Parameter` is learned, and makes a GPU wait once a call.
        theta: The shift of the inverse. Keep it above beta: at theta = beta the system is singular.
        norm: "row" (the mean over incoming edges), "sym" or None. The authors' "molecule" and "ham"
            series have "sym", which the form does not set.
        edge_dim: The width of `edge_attr`. With it, m_u = sum_v A_uv lin_edge(e_uv) is added to
            the operand of every P, or to the x that is solved for.
        form: "standard", or one of the authors' two variants. "molecule" mixes convexly, with
            P = (1 - beta) C_h + beta A: its series sums the steps Z <- P Z + beta m; its inverse
            is ((1 + theta) I - P)^-1 x + m. "ham" is a series without beta or the division by
            heads: lin_out([C_1 x, ..., C_heads x, Y_0, ..., Y_order]), Y_0 = x, Y <- A Y + m.
        diffusion: False leaves C out, as in the paper's ablation. Queries and keys are then unused.
        gamma: The share of advection that takes two hops: (1 - gamma) A + gamma A^2, HiD-Net's
            operator, replaces A, except in m.

    Examples:
        >>> import torch
        >>> x, edge_index = torch.randn(5, 8), torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> ADiTConv(8, heads=2, order=2)(x, edge_index).shape
        torch.Size([5, 8])
    """

    summaries: Tensor | None  # see `remember_attention`
    _is_remembering = False

    @_refusing_a_second_width
    def __init__(
        self,
        channels: int,
        heads: int = 1,
        solver: str = "series",
        order: int = 1,
        beta: float | Tensor = 0.5,
        theta: float = 1.0,
        norm: str | None = "row",
        *,
        edge_dim: int | None = None,
        form: str = "standard",
        diffusion: bool = True,
        gamma: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice("ADiTConv", "solver", solver, ("series", "inverse", "nonlinear"))
        check_choice("ADiTConv", "form", form, FORMS)
        if form == "ham" and solver != "series":
            raise ValueError(f"ADiTConv: form='ham' has no {solver} solver; use solver='series'")
        check_norm("ADiTConv", norm)
        self.channels = check_count("ADiTConv", "channels", channels, 1)
        self.heads = check_count("ADiTConv", "heads", heads, 1)
        self.order = check_count("ADiTConv", "order", order, 0)
        self.beta = beta if isinstance(beta, Tensor) else check_number("ADiTConv", "beta", beta)
        self.theta = check_number("ADiTConv", "theta", theta)
        self.gamma = check_number("ADiTConv", "gamma", gamma)
        self.solver, self.norm, self.form, self.diffusion = solver, norm, form, diffusion
        self.register_buffer("summaries", None)
        self.lin_query = Linear(channels, heads * channels)
        self.lin_key = Linear(channels, heads * channels)
        self.lin_out = Linear(self._form.terms * channels, channels)
        self.lin_edge = self._edge_dim = None
        if edge_dim is not None:
            self._edge_dim = check_count("ADiTConv", "edge_dim", edge_dim, 1)
            self.lin_edge = Linear(self._edge_dim, channels, bias=False)

    def reset_parameters(self) -> None:
        self.summaries = None
        for layer in (self.lin_query, self.lin_key, self.lin_out, self.lin_edge):
            if layer is not None:
                layer.reset_parameters()

    def extra_repr(self) -> str:
        setting = f"theta={self.theta}" if self.solver == "inverse" else f"order={self.order}"
        return (
            f"{self.channels}, heads={self.heads}, solver={self.solver!r}, {setting}, "
            f"beta={'learned' if isinstance(self.beta, Tensor) else self.beta}, norm={self.norm!r}"
            + ("" if self.form == "standard" else f", form={self.form!r}")
            + ("" if self.diffusion else ", diffusion=False")
            + (f", gamma={self.gamma}" if self.gamma else "")
        )

    def forward(
        self,
        x: Tensor | Data,
        edge_index: GraphLike | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        if self.lin_edge is not None:
            edge_attr = edge_features(x if edge_index is None else edge_index, edge_attr)
        x, graph = layer_inputs("ADiTConv", x, edge_index, edge_weight, batch)
        check_width("ADiTConv", "x", x.shape[1], self.channels)
        check_edge_attr("ADiTConv", edge_attr, self._edge_dim, x, graph)
        if isinstance(self.theta, Tensor) or isinstance(self.gamma, Tensor):
            raise TypeError("ADiTConv: theta and gamma must be numbers; they are not learned")
        graph, form = self._masked(graph), self._form
        inputs = self._inputs(x, graph, edge_attr, form)
        settings = 0.0 if isinstance(self.beta, Tensor) else self.beta, self.theta, self.norm
        if self._is_remembering and self._steps_attended:
            self.summaries = summaries_of(form, inputs, graph, *settings)
        if not self.training and (summaries := self.summaries) is not None:
            depth = self.channels if inputs.q is None else inputs.q.shape[1] // self.heads
            check_shape("ADiTConv", "summaries", summaries, *self._summaries_shape(depth))
            if summaries.device != x.device:
                raise ValueError(f"ADiTConv: summaries is on {summaries.device}, x on {x.device}")
            inputs = inputs._replace(summaries=summaries, k=None, key_weight=None, key_bias=None)
        out = adit_layer(*inputs[:-2], graph, *form, *settings)  # the op adds the last two inputs
        return out if inputs.out_weight is not None else self.lin_out(out) * form.scale

    @torch.no_grad()
    def top_attended(
        self, x: Tensor, graph: GraphLike, nodes: Tensor, k: int = 10, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The k nodes to which each of `nodes` attends most, and their weights in C_h.

        x is the layer's input, and `graph` and `batch` are as in a call. Both results are
        [len(nodes), heads, k], strongest first. A graph of fewer than k nodes leaves the rest of a
        row as node -1 with weight 0. Memory is linear in the number of nodes.
        """
        where = "ADiTConv.top_attended"
        x, graph = layer_inputs(where, x, graph, None, batch)
        check_input(where, x, self.lin_query)
        nodes = check_node_list(where, torch.as_tensor(nodes, device=x.device), len(x))
        if not self.diffusion:
            raise ValueError(f"{where}: a layer with diffusion=False has no attention")
        queries, keys = self._per_head(self.lin_query, x[nodes]), self._per_head(self.lin_key, x)
        return top_attention(
            queries, keys, graph.tensors.batch, nodes, check_count(where, "k", k, 1)
        )

    def _per_head(self, lin: Linear, x: Tensor) -> Tensor:
        return lin(x).unflatten(1, (self.heads, -1))

    @property
    def _form(self) -> Form:
        return Form(self.form, self.solver, self.heads, self.order, self.gamma, self.diffusion)

    @property
    def _steps_attended(self) -> int:
        is_one_step = self.solver == "inverse" or self.form == "ham"
        return 0 if not self.diffusion else 1 if is_one_step else self.order

    def _summaries_shape(self, depth: int) -> tuple[int, int]:
        return self.heads * self._steps_attended * (depth + 1), self.channels + 1

    def _inputs(self, x: Tensor, graph: Graph, edge_attr: Tensor | None, form: Form) -> Inputs:
        """A linear map with a hook is called, and the others go into the op as their weights.

        The kernels trust these shapes, and a user may have changed a setting or a weight.
        """
        given: dict[str, Any] = {}
        width, all_heads = self.channels, self.heads * self.channels
        to_query = _weights("lin_query", self.lin_query, x, all_heads, width)
        to_key = _weights("lin_key", self.lin_key, x, all_heads, width)
        if to_query and to_key:
            given["query_weight"], given["query_bias"] = to_query
            given["key_weight"], given["key_bias"] = to_key
        elif self.diffusion and self.solver == "nonlinear":
            raise ValueError(
                "ADiTConv: solver='nonlinear' applies lin_query and lin_key inside its kernels, "
                "so they cannot be hooked or replaced"
            )
        elif self.diffusion:
            q, k = (self._per_head(lin, x).to(x.dtype) for lin in (self.lin_query, self.lin_key))
            check_attention("ADiTConv", q, k, x, graph)
            given["q"], given["k"] = q.flatten(1), k.flatten(1)
        if to_out := _weights("lin_out", self.lin_out, x, None, form.terms * width):
            given["out_weight"], given["out_bias"] = to_out
        if isinstance(self.beta, Tensor):
            if self.beta.numel() != 1:
                raise ValueError(f"ADiTConv: beta must be one number, got {self.beta.numel()}")
            given["beta"] = self.beta.to(x.device, _native.accumulator(x.dtype)).reshape(1)
        if edge_attr is not None and (lin_edge := self.lin_edge) is not None:
            if to_source := _weights("lin_edge", lin_edge, x, width, edge_attr.shape[1], False):
                given["edge_attr"], given["edge_map"] = edge_attr, to_source[0]
            else:  # N rows rather than E
                given["source"] = lin_edge(gather_edges(edge_attr, graph, self.norm)).to(x.dtype)
                check_shape("ADiTConv", "lin_edge's result", given["source"], *x.shape)
        return Inputs(x, **given)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """The state says whether there are summaries, and torch checks their shape."""
        self.summaries = None
        if f"{prefix}summaries" in state:
            like = next(self.parameters())
            dtype = _native.accumulator(like.dtype)
            self.summaries = like.new_empty(self._summaries_shape(self.channels), dtype=dtype)
        super()._load_from_state_dict(state, prefix, *rest)


def _weights(
    name: str, lin: Linear, x: Tensor, rows: int | None, cols: int, has_bias: bool = True
) -> tuple[Tensor, Tensor | None] | None:
    """The map's weight and bias for the op, or None if it must be called. `rows` may be free."""
    if not is_unmodified(lin, Linear) or ((bias := lin.bias) is not None) != has_bias:
        return None
    weight = lin.weight
    check_shape("ADiTConv", f"{name}.weight", weight, rows or weight.shape[0], cols)
    check_weights("ADiTConv", x, weight, bias)
    if weight.dtype == torch.float16 and x.dtype != torch.float16:  # which the CPU cannot read
        return weight.float(), bias if bias is None else bias.float()
    return weight, bias
