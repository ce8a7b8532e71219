"""Checks of a graph's arguments. Each error names the argument, the value and the expectation."""

import operator

import torch
from torch import Tensor

from fastdiff._memory import available_bytes, gibibytes

MAX_INDEX = 2**31 - 1  # columns are stored in 32 bits
NORMS = ("sym", "row", None)
FLOWS = ("source_to_target", "target_to_source")

_BYTES_PER_NODE = 100  # for offsets, degrees and the node order, whatever the edges
_NODES_THAT_FIT_ANYWHERE = 1 << 22
_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_choice(where: str, name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        known = ", ".join(map(repr, choices))
        raise ValueError(f"{where}: {name} must be one of {known}, got {value!r}")


def check_tensor(where: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{where}: {name} must be a torch.Tensor, got {type(value).__name__}")
    if value.layout != torch.strided:
        raise TypeError(f"{where}: {name} must be a dense tensor, got layout {value.layout}")


def check_count(where: str, name: str, value: int, least: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{where}: {name} must be an integer, got {value!r}") from None
    if count < least:
        raise ValueError(f"{where}: {name} must be at least {least}, got {count}")
    return count


def _check_indices(name: str, indices: Tensor) -> None:
    check_tensor("Graph", name, indices)
    if indices.is_meta:
        raise ValueError(f"Graph: {name} is on the meta device, so it has no values to check")
    if indices.dtype not in _INDEX_TYPES and indices.numel():
        raise TypeError(f"Graph: {name} must hold integers (int64 or int32), got {indices.dtype}")


def check_node_list(where: str, nodes: Tensor, num_nodes: int) -> Tensor:
    if nodes.dim() > 1 or (nodes.dtype not in _INDEX_TYPES and nodes.numel()):
        raise TypeError(
            f"{where}: nodes must list integers, got {nodes.dtype} of shape {list(nodes.shape)}"
        )
    nodes = nodes.reshape(-1).long()
    outside = nodes[(nodes < 0) | (nodes >= num_nodes)]
    if len(outside):
        raise ValueError(f"{where}: nodes holds {int(outside[0])}, but the graph has {num_nodes}")
    return nodes


def check_vector(name: str, vector: Tensor, size: int, unit: str, edge_index: Tensor) -> None:
    if vector.shape != (size,):
        raise ValueError(
            f"Graph: {name} must have shape [{size}], one entry per {unit}, "
            f"got {list(vector.shape)}"
        )
    if vector.device != edge_index.device:
        raise ValueError(
            f"Graph: {name} is on {vector.device} but edge_index is on {edge_index.device}"
        )


def check_edges(edge_index: Tensor, num_nodes: int | None, batch: Tensor | None) -> int:
    """Returns the number of nodes: as given, else the batch's, else the largest index plus one."""
    _check_indices("edge_index", edge_index)
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        pairs = edge_index.dim() == 2 and edge_index.shape[1] == 2
        hint = "; for one edge per row pass edge_index.t()" if pairs else ""
        raise ValueError(
            f"Graph: edge_index must have shape [2, E], got {list(edge_index.shape)}{hint}"
        )
    low, high = map(int, edge_index.aminmax()) if edge_index.numel() else (0, -1)
    if low < 0:
        raise ValueError(f"Graph: edge_index holds the negative index {low}; nodes count from 0")
    if batch is not None:
        _check_indices("batch", batch)
    if num_nodes is None:
        num_nodes = high + 1 if batch is None else batch.numel()
    num_nodes = check_count("Graph", "num_nodes", num_nodes, 0)
    if high >= num_nodes:
        raise ValueError(
            f"Graph: edge_index holds the index {high}, but num_nodes is {num_nodes}, "
            f"so indices must be below {num_nodes}"
        )
    if num_nodes > MAX_INDEX:
        raise ValueError(
            f"Graph: num_nodes is {num_nodes} (the largest index in edge_index is {high}), "
            f"but at most {MAX_INDEX} nodes are supported; number the nodes from 0 without gaps"
        )
    if num_nodes > _NODES_THAT_FIT_ANYWHERE:
        size, room = _BYTES_PER_NODE * num_nodes, available_bytes(edge_index.device)
        if size > room:
            raise ValueError(
                f"Graph: num_nodes is {num_nodes} (the largest index in edge_index is {high}), "
                f"which takes {gibibytes(size)} to prepare, but {gibibytes(room)} is available; "
                "number the nodes from 0 without gaps"
            )
    return num_nodes


def check_weights(edge_weight: Tensor, edge_index: Tensor) -> None:
    check_tensor("Graph", "edge_weight", edge_weight)
    check_vector("edge_weight", edge_weight, edge_index.shape[1], "edge", edge_index)
    if edge_weight.is_complex():
        raise TypeError(f"Graph: edge_weight must be real, got {edge_weight.dtype}")
    weights = edge_weight.detach()
    bad = ~(weights.isfinite() & (weights >= 0))
    if bad.any():
        edge = int(bad.nonzero()[0])
        raise ValueError(
            "Graph: edge_weight must be finite and not negative, "
            f"got {weights[edge].item():g} for edge {edge}"
        )


def check_batch(batch: Tensor, num_nodes: int, edge_index: Tensor) -> None:
    check_vector("batch", batch, num_nodes, "node", edge_index)
    if num_nodes and batch.min() < 0:
        raise ValueError(f"Graph: batch holds the negative id {int(batch.min())}; ids count from 0")
    source, target = (batch.index_select(0, ends) for ends in edge_index.unbind())
    if not torch.equal(source, target):
        edge = int((source != target).nonzero()[0])
        u, v = edge_index[:, edge].tolist()
        raise ValueError(
            f"Graph: edge {edge} ({u} -> {v}) joins graphs {int(source[edge])} and "
            f"{int(target[edge])} of batch, but an edge must stay within its graph"
        )
