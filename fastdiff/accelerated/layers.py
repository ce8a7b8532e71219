"""Subclasses of PyG's layers, which differ only in `forward`.

A pickled model names these classes, so they must stay in this module.
"""

import copy
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptPairTensor, Size
from torch_geometric.utils import add_self_loops

from fastdiff._tracing import is_tracing
from fastdiff.accelerated._dispatch import Call, is_dense_tensor, kernel_call, warn_of_fallback
from fastdiff.accelerated._linear import (
    LinearMaps,
    apply_linear,
    are_linear_operands,
    autocasts,
    in_cheaper_order,
    is_replaceable,
    plus,
    propagate_and_map,
)
from fastdiff.ops import (
    Scores,
    check_rows,
    edge_attention,
    edge_softmax,
    head_scores,
    horner,
    multiply,
    recurrence,
    tall_linear,
)

_MLPS = (torch.nn.Sequential, torch.nn.Linear, pyg.MLP)


class _Accelerated(pyg.MessagePassing):
    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """On unpickling, PyG generates `propagate` for the layer's class. Ours inherit it."""
        accelerated = type(self)
        self.__class__ = _original(accelerated)
        try:
            self._set_jittable_templates(raise_on_error)
        finally:
            self.__class__ = accelerated

    def __prepare_scriptable__(self) -> Module:
        """`torch.jit.script` compiles PyG's own layer, on the same parameters."""
        original = copy.copy(self)
        original.__class__ = _original(type(self))
        return original


def _original(accelerated: type) -> Any:
    return next(base for base in accelerated.__mro__ if not issubclass(base, _Accelerated))


class GCNConv(_Accelerated, pyg.GCNConv):
    def forward(self, x: Tensor, edge_index: Adj, edge_weight: Tensor | None = None) -> Tensor:
        call, weight = _normalized(self, self.out_channels, x, edge_index, edge_weight)
        if call is None:
            return super().forward(x, edge_index, edge_weight)
        propagate, lin, bias = partial(_propagate, call, weight), self.lin, self.bias
        is_one_type = (weight is None or weight.dtype == x.dtype) and not autocasts(x)
        is_bare = is_replaceable(lin, x) and lin.bias is None
        if is_one_type and is_bare and are_linear_operands(x, lin.weight, bias):
            return in_cheaper_order(propagate, x, lin.weight, bias)
        z = apply_linear(lin, x)
        # PyG's normalized weights have the type of x, and promote the messages.
        return plus(propagate(_promoted(z, x) if self.normalize and weight is None else z), bias)


class SGConv(_Accelerated, pyg.SGConv):
    _cached_x: Tensor | None

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: Tensor | None = None) -> Tensor:
        call = None
        if self._cached_x is None and self.K > 0 and isinstance(x, Tensor):
            call = kernel_call(self, _width(x), x, edge_index, edge_weight, computes_weights=True)
        if call is None:
            return super().forward(x, edge_index, edge_weight)
        propagate = partial(_appnp_steps, _as_gcn(self, call), edge_weight, self.K, 0.0)
        if not self.cached:
            return propagate_and_map(propagate, _promoted(x, edge_weight), self.lin)
        self._cached_x = propagate(x)
        return apply_linear(self.lin, self._cached_x)


class APPNP(_Accelerated, pyg.APPNP):
    def forward(self, x: Tensor, edge_index: Adj, edge_weight: Tensor | None = None) -> Tensor:
        call, weight = _normalized(self, _width(x), x, edge_index, edge_weight)
        dropout = self.dropout if self.training else 0.0
        if call is None or not self.K or (dropout and weight is None and not self.normalize):
            return super().forward(x, edge_index, edge_weight)
        return _appnp_steps(call, weight, self.K, self.alpha, x, dropout)


class SAGEConv(_Accelerated, pyg.SAGEConv):
    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if (call := kernel_call(self, _width(x), x, edge_index, size=size)) is None:
            return super().forward(x, edge_index, size)
        pair = _pair(x)
        if self.project and hasattr(self, "lin"):
            pair = apply_linear(self.lin, pair[0]).relu(), pair[1]
        out = propagate_and_map(partial(_propagate, call, None), pair[0], self.lin_l)
        if self.root_weight and pair[1] is not None:
            out = plus(out, apply_linear(self.lin_r, pair[1]))
        return functional.normalize(out, dim=-1) if self.normalize else out


class GraphConv(_Accelerated, pyg.GraphConv):
    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        if (call := kernel_call(self, _width(x), x, edge_index, edge_weight, size)) is None:
            return super().forward(x, edge_index, edge_weight, size)
        pair = _pair(x)
        source = _promoted(pair[0], edge_weight)
        out = propagate_and_map(partial(_propagate, call, edge_weight), source, self.lin_rel)
        return out if pair[1] is None else plus(out, apply_linear(self.lin_root, pair[1]))


class GINConv(_Accelerated, pyg.GINConv):
    def forward(self, x: Tensor | OptPairTensor, edge_index: Adj, size: Size = None) -> Tensor:
        if (call := kernel_call(self, _width(x), x, edge_index, size=size)) is None:
            return super().forward(x, edge_index, size)
        pair = _pair(x)
        out = plus(_propagate(call, None, pair[0]), pair[1], 1 + self.eps)
        with LinearMaps() if out.is_cpu and type(self.nn) in _MLPS else nullcontext():
            return self.nn(out)


class GATConv(_Accelerated, pyg.GATConv):
    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        width = self.heads * self.out_channels
        call = kernel_call(self, width, x, edge_index, size=size, computes_weights=True)
        pair = _pair(x)
        if (call := call and self._with_loops(call, pair, edge_attr, size)) is None:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        pattern = call.edges.pattern(call.messages)
        values, other, own = self._values_and_terms(*pair)
        edge = self._edge_term(call, edge_attr)
        scores = Scores(own, other, edge, slope=self.negative_slope)
        weights = functional.dropout(edge_softmax(pattern, scores), self.dropout, self.training)
        out = edge_attention(pattern, weights, values.to(other.dtype))
        if not self.concat and self.heads > 1:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        if self.res is not None and pair[1] is not None:
            out = plus(out, apply_linear(self.res, pair[1]))
        out = plus(out, self.bias)
        if not return_attention_weights:
            return out
        ends = torch.stack((pattern.columns, pattern.rows)[:: -1 if call.messages.sender else 1])
        return out, (ends.long() if self.add_self_loops else edge_index, weights.to(other.dtype))

    def _with_loops(self, call: Call, pair: Any, edge_attr: Any, size: Size) -> Call | None:
        """The call with the loops that PyG would add, or None if PyG should run it."""
        edges = call.edges.copy
        if edge_attr is not None and not (
            is_dense_tensor(edge_attr)
            and edge_attr.dim() in (1, 2)
            and (len(edge_attr), edge_attr.device) == (edges.shape[1], edges.device)
        ):
            warn_of_fallback(self, "edge_attr is not an [E, F] tensor on the device of edge_index")
            return None
        if not self.add_self_loops:
            return call
        counts = size or [len(side) for side in pair if side is not None]
        if None in counts or min(counts) > min(call.messages.sizes):
            warn_of_fallback(self, "x, size and edge_index disagree on the nodes that get a loop")
            return None
        return call.with_messages(loops=min(counts))

    def _values_and_terms(self, sources: Tensor, targets: Tensor | None) -> tuple[Any, ...]:
        """The heads' values, and the sources' and the targets' terms of the scores."""
        is_shared = self.lin is not None
        values = apply_linear(self.lin if is_shared else self.lin_src, sources)
        if is_shared and sources is targets:
            return values, *head_scores(values, self.heads, self.att_src, self.att_dst)
        own = None
        if targets is not None:
            z = apply_linear(self.lin if is_shared else self.lin_dst, targets)
            (own,) = head_scores(z, self.heads, self.att_dst)
        return values, *head_scores(values, self.heads, self.att_src), own

    def _edge_term(self, call: Call, edge_attr: Tensor | None) -> Tensor | None:
        if edge_attr is None or self.lin_edge is None:
            return None
        edges, loops = call.edges, call.messages.loops
        if loops is not None:
            kept = edges.non_loops
            _, edge_attr = add_self_loops(
                edges.copy[:, kept], edge_attr[kept], self.fill_value, loops
            )
        edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        if not is_replaceable(self.lin_edge, edge_attr):
            return head_scores(self.lin_edge(edge_attr), self.heads, self.att_edge)[0]
        # The two maps as one, which spares an [E, H C] tensor.
        per_head = self.lin_edge.weight.unflatten(0, (self.heads, self.out_channels))
        return tall_linear(edge_attr, (self.att_edge[0, :, :, None] * per_head).sum(1))


ACCELERATED = {_original(ours): ours for ours in _Accelerated.__subclasses__()}


def _pair(x: Any) -> Any:
    return (x, x) if isinstance(x, Tensor) else x


def _width(x: Any) -> int:
    first = x[0] if isinstance(x, tuple | list) and x else x
    return first.shape[-1] if isinstance(first, Tensor) and first.dim() else 1


def _promoted(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x.to(torch.promote_types(x.dtype, other.dtype))


def _as_gcn(layer: Any, call: Call) -> Call:
    loops = call.messages.sizes[0] if layer.add_self_loops else None
    improved = getattr(layer, "improved", False)
    return call.with_messages(loops=loops, normalize=True, improved=improved)


def _normalized(
    layer: Any, width: int, x: Any, edge_index: Any, weight: Tensor | None
) -> tuple[Call | None, Tensor | None]:
    """For GCNConv and APPNP. With `cached` they keep their first graph, in PyG's own attribute."""
    if is_tracing() or not isinstance(x, Tensor):
        return None, None
    serve = partial(kernel_call, layer, width, x, computes_weights=layer.normalize)
    if layer.normalize and layer._cached_edge_index is not None:
        edge_index, weight = layer._cached_edge_index
        return serve(edge_index, weight), weight
    call = serve(edge_index, weight)
    if call is None or not layer.normalize:
        return call, weight
    if not layer.cached:
        return _as_gcn(layer, call), weight
    options = getattr(layer, "improved", False), layer.add_self_loops, layer.flow, x.dtype
    layer._cached_edge_index = gcn_norm(edge_index, weight, len(x), *options)
    return _normalized(layer, width, x, edge_index, weight)


def _propagate(call: Call, weight: Tensor | None, x: Tensor) -> Tensor:
    check_rows("accelerate", "the mapped x", x, call.messages.sizes[0])  # a hook may have made it
    x = _promoted(x, weight)
    return multiply(call.edges.matrix(call.messages, weight, x.dtype), x)


def _appnp_steps(
    call: Call, weight: Tensor | None, steps: int, alpha: Any, x: Tensor, dropout: float = 0.0
) -> Tensor:
    """Steps of z <- (1 - alpha) A z + alpha x, from z = x."""
    z = x = _promoted(x, weight)
    matrix = call.edges.matrix(call.messages, weight, x.dtype)
    if not (matrix.learned or dropout or isinstance(alpha, Tensor)):
        return recurrence("polynomial", matrix, x, horner((alpha,) * steps + (1.0,), 1 - alpha))
    for _ in range(steps):
        if dropout:  # as in PyG, an edge that falls stays out of the later steps
            matrix = matrix.with_values(functional.dropout(matrix.values, dropout))
        z = multiply(matrix, z) * (1 - alpha) + alpha * x
    return z
