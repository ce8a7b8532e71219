"""`Graph` as a pytree of its tensors, for `torch.export`."""

from typing import Any

from torch.utils import _pytree as pytree

from fastdiff.graph._graph import Graph
from fastdiff.graph._tensors import Tensors


def _with_keys(graph: Graph) -> tuple[list[tuple[Any, Tensors]], str]:
    return [(pytree.GetAttrKey("_tensors"), graph._tensors)], graph._flow


def _unflatten(children: Any, flow: str) -> Graph:
    """The leaves may be placeholders, so they are checked on first use."""
    graph = object.__new__(Graph)
    (graph._tensors,), graph._flow = children, flow
    return graph


pytree._register_namedtuple(Tensors, serialized_type_name="fastdiff.GraphTensors")
pytree.register_pytree_node(
    Graph,
    lambda graph: ([graph._tensors], graph._flow),
    _unflatten,
    serialized_type_name="fastdiff.Graph",
    flatten_with_keys_fn=_with_keys,
)
