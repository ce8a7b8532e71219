"""What a model allocates on a graph, found by running it on a small graph of the same proportions.

A formula would have to follow every model, solver and kernel. This counts their tensors instead.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Data

from fastdiff._memory import available_bytes
from fastdiff._native import FIXED_SCRATCH
from fastdiff.graph import CompactPattern, Pattern, suits_compact
from fastdiff.training._batches import Examples
from fastdiff.training._graphs import Batch, Graphs

# The probes' numbers of nodes. They are primes, so that a tensor with two such sides must be a
# matrix of nodes by nodes. The small one is safe for a model that has such a matrix. The large one
# is too large for the ops' special cases for small graphs.
_SMALL, _LARGE = 2039, 12289
_MOST_GROWTH = 16  # the largest factor by which the small probe is extrapolated


class Size(NamedTuple):
    """The size of one call of a model."""

    nodes: float
    edges: float
    graphs: float
    targets: float

    def scaled(self, factor: float) -> "Size":
        return Size(*(factor * value for value in self))


class Usage(NamedTuple):
    """In bytes."""

    parameters: float
    kept: float  # the prepared graph and features
    transient: float  # the peak of one call, above both
    selected: float = 0  # the part of `kept` that is a copy from a collection


class TooLarge(MemoryError):
    """Even the probe needs `args[0]` bytes."""


class _Allocations(TorchDispatchMode):
    """The bytes of the tensors that were made in this mode and are still alive."""

    def __init__(self, limit: int, nodes: int) -> None:
        super().__init__()
        self.live = self.peak = 0
        self.fixed = self.fixed_peak = 0  # apart from those: scratch that does not grow
        self.saw_square = False
        self._limit, self._nodes = limit, nodes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.empty.memory_format:  # a weight, which may be absurd
            self._check(4 * math.prod(args[0]))
        result = func(*args, **(kwargs or {}))
        known = set()
        if func is not torch.ops.aten.lift_fresh.default:  # which wraps NumPy's memory
            known = {tensor.untyped_storage().data_ptr() for tensor in _dense((args, kwargs))}
        for tensor in _dense(result):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in known:
                known.add(storage.data_ptr())
                add = self._add_fixed if tensor.dtype == FIXED_SCRATCH else self._add
                add(storage.nbytes())
                weakref.finalize(storage, add, -storage.nbytes())
                self.saw_square |= tensor.shape.count(self._nodes) > 1
        self._check(0)
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)

    def _add_fixed(self, size: int) -> None:
        self.fixed += size
        self.fixed_peak = max(self.fixed_peak, self.fixed)

    def _check(self, more: int) -> None:
        if self.live + more > self._limit:
            raise TooLarge(self.live + more)


def _dense(values: Any) -> list[Tensor]:
    return [t for t in tree_leaves(values) if isinstance(t, Tensor) and t.layout == torch.strided]


def probe(
    build: Callable[[], Module], like: Examples, size: Size, training: bool, selects: bool
) -> Usage:
    """The memory of a training step or an evaluation. Torch's generators are left as they were.

    A call that `selects` its graphs from a collection keeps that collection too.
    """
    device = like.graphs.x.device
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.set_grad_enabled(training):
        torch.random.default_generator.manual_seed(0)
        nodes = min(_SMALL, max(2, round(size.nodes)))
        usage, fixed, is_quadratic = _measure(build, like, size, nodes, training, selects)
        if not is_quadratic and size.nodes > _MOST_GROWTH * nodes:
            nodes = _LARGE
            usage, fixed, _ = _measure(build, like, size, nodes, training, selects)
    growth = size.nodes / nodes
    widening = max(1, growth / size.graphs) if is_quadratic else 1  # of each graph
    transient = growth * widening * usage.transient + fixed
    return Usage(usage.parameters, growth * usage.kept, transient, growth * usage.selected)


def _measure(
    build: Callable[[], Module],
    like: Examples,
    size: Size,
    nodes: int,
    training: bool,
    selects: bool,
) -> tuple[Usage, int, bool]:
    real, sample = like.graphs, _sample(like, size.scaled(nodes / size.nodes))
    with _Allocations(available_bytes(real.x.device), nodes) as allocations:
        model = build().train(training)
        parameters = allocations.live
        batch = (
            sample.select(np.arange(sample.graphs.count))
            if selects
            else _prepared(sample, real, size)
        )
        for _ in range(2):  # the first call also prepares
            allocations.peak = allocations.live
            loss = batch.predict(model).log_softmax(1).sum()
            if training:
                loss.backward()
            del loss
        weights = parameters + sum(p.grad.nbytes for p in model.parameters() if p.grad is not None)
        # Gradients and transposed weights pass too, but do not grow with the graph.
        transient = max(0, allocations.peak - allocations.live - parameters)
        with_batch = allocations.live
        del batch
        usage = Usage(parameters, with_batch - weights, transient, with_batch - allocations.live)
        return usage, allocations.fixed_peak, allocations.saw_square


def _prepared(sample: Examples, real: Graphs, size: Size) -> Batch:
    """In the layouts that the real size will get."""
    graph = sample.whole.graph
    plain = graph._plain
    kind = CompactPattern if suits_compact(size.edges, real.edge_weight, real.x) else Pattern
    graph._plain = kind(plain.rows, plain.columns, plain.shape, plain.locality)  # type: ignore[arg-type]
    graph._plain.reorder()
    graph.segments.magnification = size.nodes / graph.num_nodes
    return sample.whole


def _sample(like: Examples, size: Size) -> Examples:
    """Random graphs of equal size, with rows of the real features."""
    real, index = like.graphs, like.index
    nodes, edges, graphs, targets = (max(1, round(value)) for value in size)
    batch = torch.arange(nodes) * min(graphs, nodes) // nodes
    sizes = batch.bincount()

    def pairs(count: int) -> Tensor:
        first = torch.randint(nodes, (count,))
        start, count_in_graph = (sizes.cumsum(0) - sizes)[batch[first]], sizes[batch[first]]
        return torch.stack([first, start + torch.randint(nodes, (count,)) % count_in_graph])

    def rows(tensor: Tensor | None, count: int) -> Tensor | None:
        if tensor is None or not len(tensor):
            return None if tensor is None else tensor.new_ones((count, *tensor.shape[1:]))
        return tensor[torch.randint(len(tensor), (count,))]

    edge_index = pairs(edges)
    weights = rows(real.edge_weight, edges)
    # Equal in- and out-degrees suggest a symmetric graph. To be sure would take a sort.
    if torch.equal(*(ends.bincount(minlength=len(real.x)) for ends in real.edge_index)):
        half = -(-edges // 2)
        edge_index = torch.cat([edge_index[:, :half], edge_index[:, :half].flip(0)], 1)
        weights = None if weights is None else weights[:half].repeat(2)
    data = Data(rows(real.x, nodes), edge_index.to(real.edge_index.dtype), batch=batch)
    data.edge_weight, data.edge_attr = weights, rows(real.edge_attr, edge_index.shape[1])
    if index is not None:
        index = pairs(targets) if index.dim() == 2 else torch.randint(nodes, (targets,))
    trained = index if real.trained_on is not None else None
    return Examples(Graphs(data, real.flow, real.x.device, trained), index)
