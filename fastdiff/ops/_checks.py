"""Checks of the ops' arguments, made before any pointer is taken."""

import math
from numbers import Real

import torch
from torch import Tensor

from fastdiff.graph import NORMS, Graph, check_choice, check_tensor

_FLOAT_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def check_norm(op: str, norm: str | None) -> None:
    check_choice(op, "norm", norm, NORMS)


def check_number(op: str, name: str, value: float) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{op}: {name} must be a number, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{op}: {name} must be finite, got {value}")
    return float(value)


def check_rate(op: str, name: str, value: float) -> float:
    if not 0 <= check_number(op, name, value) < 1:
        raise ValueError(f"{op}: {name} must be at least 0 and below 1, got {value}")
    return float(value)


def check_floats(op: str, name: str, tensor: Tensor, *axes: str) -> None:
    check_tensor(op, name, tensor)
    if tensor.dtype not in _FLOAT_TYPES:
        raise TypeError(
            f"{op}: {name} must be float32, float64, bfloat16 or float16, got {tensor.dtype}"
        )
    if tensor.dim() != len(axes):
        shape = ", ".join(axes)
        raise ValueError(f"{op}: {name} must have shape [{shape}], got {list(tensor.shape)}")


def check_like_x(op: str, name: str, tensor: Tensor, x: Tensor, *, weight: bool = False) -> None:
    """Same device and type as x. Under autocast a `weight` keeps its own type."""
    if tensor.device != x.device:
        raise ValueError(f"{op}: {name} is on {tensor.device} but x is on {x.device}")
    if tensor.dtype != x.dtype and not (weight and torch.is_autocast_enabled(x.device.type)):
        raise TypeError(f"{op}: {name} is {tensor.dtype} but x is {x.dtype}; they must match")


def check_width(op: str, name: str, width: int, expected: int) -> None:
    if width != expected:
        raise ValueError(f"{op}: {name} has {width} columns, expected {expected}")


def check_shape(op: str, name: str, tensor: Tensor, *expected: int) -> None:
    if tensor.shape != expected:
        raise ValueError(f"{op}: {name} has shape {list(tensor.shape)}, expected {list(expected)}")


def check_rows(op: str, name: str, tensor: Tensor, rows: int) -> None:
    if tensor.dim() != 2 or len(tensor) != rows:
        raise ValueError(f"{op}: {name} must have shape [{rows}, F], got {list(tensor.shape)}")


def check_nodes(op: str, x: Tensor, graph: Graph) -> None:
    check_floats(op, "x", x, "N", "F")
    if not isinstance(graph, Graph):
        raise TypeError(
            f"{op}: graph must be a fastdiff.Graph, got {type(graph).__name__}; "
            "build one with Graph(edge_index, num_nodes)"
        )
    if x.shape[0] != graph.num_nodes:
        raise ValueError(f"{op}: x has {len(x)} rows but the graph has {graph.num_nodes} nodes")
    if x.device != graph.device:
        raise ValueError(
            f"{op}: x is on {x.device} but the graph is on {graph.device}; use graph.to(x.device)"
        )


def check_attention(op: str, q: Tensor, k: Tensor, x: Tensor, graph: Graph) -> None:
    check_nodes(op, x, graph)
    for name, tensor in (("q", q), ("k", k)):
        check_floats(op, name, tensor, "N", "H", "d")
        check_like_x(op, name, tensor, x)
    if q.shape != k.shape:
        raise ValueError(f"{op}: q has shape {list(q.shape)} but k has shape {list(k.shape)}")
    if len(q) != len(x):
        raise ValueError(f"{op}: q and k have {len(q)} rows but the graph has {len(x)} nodes")
    if 0 in q.shape[1:]:
        raise ValueError(f"{op}: q and k need a head and a column, got shape {list(q.shape)}")


def check_edge_attr(
    op: str, edge_attr: Tensor | None, width: int | None, x: Tensor, graph: Graph
) -> None:
    """`width` is the module's `edge_dim`, so edge features must be given exactly when it is."""
    if edge_attr is None:
        if width is not None:
            raise ValueError(f"{op}: it was built with edge_dim={width}; pass edge_attr")
        return
    if width is None:
        raise ValueError(f"{op}: got edge_attr, but it was built without edge_dim")
    check_floats(op, "edge_attr", edge_attr, "E", str(width))
    check_like_x(op, "edge_attr", edge_attr, x, weight=True)
    check_width(op, "edge_attr", edge_attr.shape[1], width)
    if edge_attr.shape[0] != graph.num_edges:
        raise ValueError(
            f"{op}: edge_attr has {len(edge_attr)} rows but the graph has {graph.num_edges} edges"
        )
