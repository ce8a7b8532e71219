"""The sparse matrices of an `edge_index`, which all layers share for as long as that tensor lives.

Every call compares the tensor with a copy. Its version counter would miss changes through `.data`,
NumPy or DLPack, and a tensor made in inference mode has none.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops

from fastdiff import _native
from fastdiff._streams import follow_builds
from fastdiff.graph import Locality, Operator, Pattern, cacheable, cached

_MAX_NODES = torch.iinfo(torch.int32).max


class Messages(NamedTuple):
    """How a layer reads an `edge_index`."""

    sizes: tuple[int, int]  # the numbers of nodes that its two rows index
    sender: int  # the row that the messages come from
    mean: bool
    loops: int | None = None  # if given, listed loops are dropped and this many nodes get one
    normalize: bool = False  # as GCN does
    improved: bool = False


class Prepared:
    """It holds only a copy of the user's tensor, so that tensor can be freed, and this with it."""

    def __init__(self, edge_index: Tensor) -> None:
        with cacheable():
            self.copy = edge_index.clone(memory_format=torch.contiguous_format)
        self._lowest, self._highest = [0, 0], [-1, -1]
        if self.copy.numel():
            self._lowest, self._highest = torch.stack(self.copy.aminmax(dim=1)).tolist()
        self._patterns: dict[tuple[Any, ...], Pattern] = {}
        self._matrices: dict[tuple[Any, ...], tuple[Tensor | None, Operator]] = {}

    def lie_within(self, sizes: tuple[int, int]) -> bool:
        fits = (top < size <= _MAX_NODES for top, size in zip(self._highest, sizes, strict=True))
        return min(self._lowest) >= 0 and all(fits)

    @cached
    def non_loops(self) -> Tensor:
        """The places of the edges that are no loops."""
        return (self.copy[0] != self.copy[1]).nonzero().flatten()

    def pattern(self, messages: Messages) -> Pattern:
        """Its entries are in PyG's order, in which added loops come last."""
        sizes, sender, loops = key = messages.sizes, messages.sender, messages.loops
        if key not in self._patterns:
            with cacheable():
                ends = self.copy.int()
                if loops is not None:
                    ends = add_self_loops(ends[:, self.non_loops], num_nodes=loops)[0].int()
            shape = sizes[1 - sender], sizes[sender]
            locality = Locality(shape[0], ends) if shape[0] == shape[1] else None
            self._patterns[key] = Pattern(ends[1 - sender], ends[sender], shape, locality)
        return self._patterns[key]

    def matrix(self, messages: Messages, weight: Tensor | None, dtype: torch.dtype) -> Operator:
        """For features of type `dtype`. The matrix of the latest constant weights is cached."""
        key = messages, _native.accumulator(dtype), weight is None
        if weight is not None and weight.requires_grad and torch.is_grad_enabled():
            return self._matrix(messages, weight, key[1])
        known = self._matrices.get(key)
        if known is None or not (weight is None or _same(weight, known[0])):
            with cacheable():
                weight = None if weight is None else weight.clone()
                known = self._matrices[key] = weight, self._matrix(messages, weight, key[1])
        return known[1]

    def _matrix(self, messages: Messages, weight: Tensor | None, dtype: torch.dtype) -> Operator:
        pattern = self.pattern(messages)
        values = None if weight is None else weight.to(dtype)
        if messages.normalize:
            flow = "target_to_source" if messages.sender else "source_to_target"
            options = messages.improved, messages.loops is not None, flow, dtype
            _, values = gcn_norm(self.copy.long(), values, messages.sizes[0], *options)
        if values is None:
            values = torch.ones_like(pattern.rows, dtype=dtype)
        if messages.mean:
            counts = pattern.rows.bincount(minlength=pattern.shape[0])
            values = values / counts.index_select(0, pattern.rows)
        return Operator(pattern, values.contiguous())


_PREPARED = WeakIdKeyDictionary()


def prepared(edge_index: Tensor) -> Prepared:
    follow_builds(edge_index.device)
    known = _PREPARED.get(edge_index)
    if known is None or not _same(edge_index, known.copy):
        known = _PREPARED[edge_index] = Prepared(edge_index)
    return known


def _same(tensor: Tensor, copy: Any) -> bool:
    return (tensor.device, tensor.dtype) == (copy.device, copy.dtype) and torch.equal(tensor, copy)
