"""Which layers and calls run on our kernels. All others go to PyG, which also raises the errors."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATConv, MeanAggregation, MessagePassing, SumAggregation

from fastdiff import _native
from fastdiff._tracing import is_tracing
from fastdiff.accelerated._prepared import Messages, Prepared, prepared
from fastdiff.nn import has_hooks

# In edges times channels. Below this, PyG's whole call is faster than preparing a new `edge_index`.
# One that is prepared already is treated alike, as activation checkpointing must repeat the path.
LEAST_WORK = {"cpu": 1 << 20, "cuda": 1 << 26}
# If PyG computes edge weights in every call, as in GCN and GAT, a CPU breaks even this much sooner.
_WEIGHTING_FACTOR = 8

_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = [f"_{stage}_forward{when}_hooks" for stage in _STAGES for when in ("_pre", "")]
_METHODS = {"forward", "message", "aggregate", "update", "edge_update", "edge_updater"}


def layer_obstacle(layer: MessagePassing) -> str | None:
    """Why the kernels cannot stand in for this layer's message passing, as it is now."""
    own, aggregation = vars(layer), layer.aggr_module
    served = (SumAggregation,) if isinstance(layer, GATConv) else (SumAggregation, MeanAggregation)
    if type(aggregation) not in served:
        return f"fastdiff has no kernel for aggr={layer.aggr!r}"
    if any(map(own.get, _HOOKS)) or has_hooks(aggregation):
        return "it has a hook"
    # PyG itself binds one of the class's functions to `propagate`, once a layer has been explained.
    rebinds = "propagate" in own and getattr(own["propagate"], "__self__", None) is not layer
    if rebinds or not _METHODS.isdisjoint(own):
        return "one of its methods was replaced"
    if layer.explain:
        return "it is being explained"
    return None


def warn_of_fallback(layer: MessagePassing, reason: str) -> None:
    """Python shows each distinct warning only once."""
    warnings.warn(
        f"accelerate: this call of {type(layer).__name__} stays PyG's: {reason}", stacklevel=1
    )


def is_dense_tensor(tensor: Any) -> bool:
    return type(tensor) in (Tensor, Parameter) and tensor.layout == torch.strided


def _is_worthwhile(edge_index: Any, width: int, computes_weights: bool) -> bool:
    if not isinstance(edge_index, Tensor) or edge_index.dim() != 2:
        return True  # so that `_input_obstacle` names the reason
    work = edge_index.shape[1] * width
    if computes_weights and edge_index.is_cpu:
        work *= _WEIGHTING_FACTOR
    return work >= LEAST_WORK.get(edge_index.device.type, 0) or edge_index.layout != torch.strided


def _mode_obstacle(device: torch.device) -> str | None:
    if torch._C._are_functorch_transforms_active():
        return "it runs under one of torch.func's transforms"
    if forward_ad._current_level >= 0:
        return "it has forward-mode derivatives"
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured, whose replays may have other edges"
    if _native.backend_name(device) == _native.REFERENCE:
        return f"fastdiff has no kernels on {device}"
    return None


def _input_obstacle(
    layer: MessagePassing, pair: list[Any], edge_index: Any, edge_weight: Any
) -> str | None:
    if not is_dense_tensor(edge_index) or edge_index.dtype not in (torch.int64, torch.int32):
        return "edge_index is not a dense tensor of int64 or int32"
    if edge_index.dim() != 2 or len(edge_index) != 2:
        return "edge_index does not have the shape [2, E]"

    def suits(tensor: Any) -> bool:
        is_float = is_dense_tensor(tensor) and tensor.dtype in _native.DTYPE_CODES
        return is_float and tensor.device == edge_index.device

    if layer.node_dim not in (0, -2) or not all(
        x is None or (suits(x) and x.dim() == 2) for x in pair
    ):
        return "x is not a dense [N, F] tensor of floats on the device of edge_index"
    if edge_weight is not None and not (
        suits(edge_weight) and edge_weight.shape == edge_index.shape[1:]
    ):
        return "edge_weight is not an [E] tensor of floats on the device of edge_index"
    return _mode_obstacle(edge_index.device)


class Call(NamedTuple):
    """A call that the kernels serve."""

    edges: Prepared
    messages: Messages

    def with_messages(self, **changes: Any) -> "Call":
        return Call(self.edges, self.messages._replace(**changes))


def kernel_call(
    layer: MessagePassing,
    width: int,
    x: Any,
    edge_index: Any,
    edge_weight: Any = None,
    size: Any = None,
    computes_weights: bool = False,
) -> Call | None:
    """None if PyG should run this call, whose messages have `width` channels."""
    is_traced = is_tracing() or torch.jit.is_tracing()
    if is_traced or not _is_worthwhile(edge_index, width, computes_weights):
        return None
    call = _call_or_obstacle(layer, x, edge_index, edge_weight, size)
    if isinstance(call, Call):
        return call
    warn_of_fallback(layer, call)
    return None


def _call_or_obstacle(
    layer: MessagePassing, x: Any, edge_index: Any, edge_weight: Any, size: Any
) -> Call | str:
    if isinstance(edge_index, EdgeIndex):  # whose own sizes PyG takes in place of `size`
        if size is not None and tuple(size) != edge_index.sparse_size():
            return "size differs from that of the EdgeIndex"
        edge_index, size = edge_index.as_tensor(), edge_index.sparse_size()
    pair = list(x) if isinstance(x, tuple | list) else [x, x]
    if obstacle := layer_obstacle(layer) or _input_obstacle(layer, pair, edge_index, edge_weight):
        return obstacle
    sender = int(layer.flow == "target_to_source")
    sizes = _sizes(pair, size)
    if sender and sizes and sizes[0] != sizes[1]:
        return "flow is target_to_source on a bipartite graph"
    if sizes is None or not (edges := prepared(edge_index)).lie_within(sizes):
        return "x, size and edge_index disagree on the nodes"
    return Call(edges, Messages(sizes, sender, type(layer.aggr_module) is MeanAggregation))


def _sizes(pair: list[Tensor | None], size: Any) -> tuple[int, int] | None:
    """The nodes on the two sides of `edge_index`. If only the senders' are known, they are both."""
    size = size or (None, None)
    if len(pair) != 2 or len(size) != 2 or (senders := pair[0]) is None:
        return None
    known = [stated if x is None else len(x) for x, stated in zip(pair, size, strict=True)]
    if any(stated not in (None, count) for stated, count in zip(size, known, strict=True)):
        return None
    first, second = (len(senders) if count is None else int(count) for count in known)
    return first, second
