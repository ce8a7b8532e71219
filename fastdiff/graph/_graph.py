"""The public `Graph`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff._streams import follow_builds
from fastdiff._tracing import is_tracing, untraced
from fastdiff.graph import _storage as storage
from fastdiff.graph import _validation as validation
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._compact import CompactLooped, CompactPattern, suits_compact
from fastdiff.graph._locality import Locality
from fastdiff.graph._operator import Operator
from fastdiff.graph._pattern import Pattern
from fastdiff.graph._segments import Segments
from fastdiff.graph._tensors import Tensors, checked_tensors, unpack
from fastdiff.graph._weights import Weights

_LARGE_EDGES = 1 << 22
# Traced code passes a graph on as its tensors. The address of its edges leads back to its caches.
_BY_ADDRESS: "WeakValueDictionary[int, Graph]" = WeakValueDictionary()


class Grouped(NamedTuple):
    """A graph renumbered so that its batch is sorted. Its node i is the original's nodes[i]."""

    graph: "Graph"
    nodes: Tensor
    places: Tensor  # the inverse permutation


class Graph:
    """A graph, or a batch of graphs, validated once and prepared on first use.

    An edge u -> v makes v gather from u, and degrees count incoming edges. Nothing is symmetrized,
    duplicate edges add up, and a zero degree normalizes to zero.

    Args:
        edge_index: [2, E] integers, sources above targets. It is copied. In its place may stand
            PyG's `Data`, `Batch` or `EdgeIndex`; a torch sparse tensor or `SparseTensor`, whose
            entry (v, u) is the edge u -> v as in PyG; or a SciPy matrix, where that is (u, v).
        num_nodes: Defaults to the length of `batch`, else to the largest index plus one. It may be
            at most 2^31 - 1, and at most what memory holds at 100 bytes a node, so a stray id is
            refused and not allocated.
        edge_weight: [E], finite and not negative, as floats of 16 bits or more, signed integers or
            booleans. It is copied, unless it requires a gradient: then every op reads and checks
            its current value.
        batch: [N], the graph of each node, in any order and with any gaps. No edge may join two
            graphs.
        flow: With "target_to_source", u gathers from v instead, as in HiD-Net's released code.
            Degrees still count incoming edges, so this differs from flipping `edge_index`.

    Examples:
        >>> import torch
        >>> from fastdiff import Graph
        >>> edges = torch.tensor([[0, 1], [1, 2]])
        >>> Graph(torch.cat([edges, edges.flip(0)], 1), num_nodes=4)  # undirected: both ways
        Graph(num_nodes=4, num_edges=4)
    """

    is_masked = False  # for traced code, which cannot read `_weights`

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        flow: str = "source_to_target",
    ) -> None:
        validation.check_choice("Graph", "flow", flow, validation.FLOWS)
        self._flow = flow
        edge_index, num_nodes, edge_weight, batch = unpack(
            edge_index, num_nodes, edge_weight, batch
        )
        if is_tracing() and num_nodes is not None:  # values are checked when an op runs
            nodes = edge_index.new_empty((num_nodes, 0))
            self._tensors = Tensors(edge_index, nodes, edge_weight, batch)
        else:
            self._check_and_store(edge_index, num_nodes, edge_weight, batch)

    @staticmethod
    def without_copy(
        edge_index: Tensor,
        num_nodes: int,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        flow: str = "source_to_target",
    ) -> "Graph":
        """Checked but not copied, for callers whose tensors nobody will change."""
        validation.check_choice("Graph", "flow", flow, validation.FLOWS)
        graph = object.__new__(Graph)
        graph._flow = flow
        graph._check_and_store(edge_index, num_nodes, edge_weight, batch, copy=False)
        return graph

    @untraced
    def _check_and_store(self, *arguments: Any, copy: bool = True) -> Weights:
        return self._store(checked_tensors(*arguments, copy=copy))

    def _store(self, tensors: Tensors) -> Weights:
        edge_index, _, weight, _ = self._tensors = tensors
        self._weights = Weights(weight, None, weight is not None and weight.requires_grad)
        _BY_ADDRESS[edge_index.data_ptr()] = self
        return self._weights

    @cached
    def _weights(self) -> Weights:
        """Only a graph made while tracing gets here, when eager code first uses it."""
        edge_index, nodes, edge_weight, batch = self._tensors
        return self._check_and_store(edge_index, nodes.shape[0], edge_weight, batch)

    def _checked_tensors(self) -> Tensors:
        """A graph that was made while tracing is validated here, by its first `_weights`."""
        _ = self._weights
        follow_builds(self.device)
        return self._tensors

    @property
    def tensors(self) -> Tensors:
        """The graph's own tensors, not copies: an op reads them and never writes to them."""
        return self._tensors

    @property
    def _edge_index(self) -> Tensor:
        return self._checked_tensors().edge_index

    @property
    def live_weights(self) -> bool:
        """Whether the weights may change, so that nothing derived from them may be kept."""
        return self._weights.live

    @property
    def operators(self) -> dict[tuple[object, ...], Operator]:
        """The matrices derived from these weights. An op may keep its own here."""
        return self._weights.operators

    @staticmethod
    def _from_tensors(tensors: Tensors, flow: str) -> "Graph":
        """The graph that these tensors came from if it is alive, else a new one."""
        edge_index, nodes, weight, batch = tensors
        known = _BY_ADDRESS.get(edge_index.data_ptr())
        if known is None or known._flow != flow or not tensors.share_memory_with(known._tensors):
            return Graph(edge_index, len(nodes), weight, batch, flow)
        if weight is None or not weight.requires_grad:
            return known
        return known._with_weights(Weights(weight, None, live=True))

    def _with_weights(self, weights: Weights) -> "Graph":
        """These edges, and their layouts so far, with other weights."""
        tensors, copy = self._checked_tensors(), object.__new__(Graph)
        vars(copy).update(vars(self), _tensors=tensors._replace(edge_weight=weights.given))
        vars(copy).pop("grouped", None)
        copy._weights = weights
        return copy

    @untraced
    def masked(self, mask: Tensor) -> "Graph":
        """With each edge's normalized weight scaled by `mask`, [E] from 0 to 1."""
        validation.check_vector("the edge mask", mask, self.num_edges, "edge", self._edge_index)
        masked = self._with_weights(Weights(self._weights.given, mask, live=True))
        masked.is_masked = True
        return masked

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared_on": self.device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_prepared_on") != state["_tensors"].edge_index.device:  # by `map_location`
            state = {name: state[name] for name in ("_tensors", "_flow")}
        vars(self).update(state)
        if "_weights" in state:
            _BY_ADDRESS[self._edge_index.data_ptr()] = self

    @property
    def num_nodes(self) -> int:
        """N, the number of nodes in all graphs of the batch."""
        return self._tensors.nodes.shape[0]

    @property
    def num_edges(self) -> int:
        """E, the number of listed edges."""
        return self._tensors.edge_index.shape[1]

    @property
    def device(self) -> torch.device:
        """Where the graph's tensors are."""
        return self._tensors.edge_index.device

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, [2, E] in int64. The kernels trust the original to stay valid."""
        return self._tensors.edge_index.to(torch.int64, copy=True)

    @property
    def edge_weight(self) -> Tensor | None:
        """A copy of the weights, [E], if there are any."""
        weight = self._tensors.edge_weight
        return None if weight is None else weight.clone()

    @property
    def batch(self) -> Tensor | None:
        """A copy of each node's graph, [N] in int64, if this is a batch."""
        batch = self._tensors.batch
        return None if batch is None else batch.to(torch.int64, copy=True)

    @property
    def flow(self) -> str:
        """The direction of gathering, "source_to_target" or "target_to_source"."""
        return self._flow

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def to(self, device: torch.device | str | int) -> "Graph":
        """This graph on `device`, where it prepares anew."""
        edge_index = self._tensors.edge_index.to(device)
        if edge_index is self._tensors.edge_index:
            return self
        weight, batch = (t if t is None else t.to(device) for t in self._tensors[2:])
        return Graph(edge_index, self.num_nodes, weight, batch, self._flow)

    @untraced
    def prepare(
        self,
        norm: str | None = "sym",
        self_loops: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> "Graph":
        """Builds now what ops would build on first use, and returns the graph.

        Call it before timing or capturing a CUDA graph; results are the same without it. What
        `edge_attr` needs is built only by a first step with it.

        Args:
            norm: The normalization that the ops will ask for, as in `ops.spmm`.
            self_loops: Whether they will add loops.
            dtype: The type of their features.
        """
        validation.check_choice("Graph.prepare", "norm", norm, validation.NORMS)
        follow_builds(self.device)
        self.pattern(self_loops).reorder()
        operator = self.adjacency(norm, self_loops, dtype)
        _ = operator.sparse(), operator.sparse(transposed=True), operator.real_spectrum
        if _native.is_cuda(self._edge_index):  # built in a capture, these would hold no values yet
            _ = operator.row_sums, operator.radius
        if self.grouped is not None:
            self.grouped.graph.prepare(norm, self_loops, dtype)
        else:
            _ = self.segments
        return self

    def save(self, path: str | PathLike[str], /, **tensors: Tensor) -> None:
        """Prepares the graph, and writes it to one safetensors file.

        The file holds the edges, weights, `batch`, `flow` and the node order. For a large graph
        without weights it also holds the sorted layouts, so that `load` sorts nothing.

        Args:
            path: The file to write.
            **tensors: Any tensors to store beside the graph. `fastdiff train` takes the file if
                these are `x`, `y` and the nodes of `train`, `valid` and `test`.

        Examples:
            >>> import torch
            >>> Graph(torch.tensor([[0, 1], [1, 2]])).save("graph.safetensors", x=torch.ones(3, 8))
            >>> graph, tensors = Graph.load("graph.safetensors")
            >>> graph.num_nodes, tensors["x"].shape
            (3, torch.Size([3, 8]))
        """
        write_graph(Path(path).expanduser(), self, tensors)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> tuple["Graph", dict[str, Tensor]]:
        """The graph and tensors that `save` wrote to `path`, memory-mapped on the CPU.

        The file is first read once, to verify its checksum and the range of every index, and a
        damaged one raises `ValueError`. Changing a loaded tensor does not change the file. While
        the tensors are in use the file may be deleted or saved over. Do not write into it, as `cp`
        does: mapped pages are not checked again.
        """
        return storage.read(Path(path).expanduser(), cls.without_copy, lambda graph: graph._plain)

    def expect_training(self) -> None:
        """A large graph then finds its node order at once, before training's peak of memory."""
        if self.num_edges >= _LARGE_EDGES and self._plain.locality:
            self._plain.locality.expect_steady_use()

    def adjacency(self, norm: str | None, self_loops: bool, dtype: torch.dtype) -> Operator:
        """For op authors: the adjacency as an `Operator`, which is a `pattern` with `values`.

        `norm` and `self_loops` are as in `ops.spmm`, and `dtype` is the features' type. Gradients
        reach the edge weights through the values. The result is kept unless they need one.
        """
        follow_builds(self.device)
        weights, key = self._weights, (norm, bool(self_loops), _native.accumulator(dtype))
        if key in weights.operators:
            return weights.operators[key]
        settings = self.pattern(self_loops), norm, key[2], self._flow
        if weights.live:
            if weights.given is not None:
                validation.check_weights(weights.given, self._edge_index)
            return weights.normalized(*settings)
        with cacheable():
            return weights.operators.setdefault(key, weights.normalized(*settings))

    def edge_adjacency(self, norm: str | None, dtype: torch.dtype) -> Operator:
        """For op authors: the N x E `Operator` that sums each node's edge features.

        Its values are those of `adjacency` with the same `norm` and `dtype`.
        """
        key = "edges", norm, _native.accumulator(dtype)
        if key in self.operators:
            return self.operators[key]
        operator = Operator(self._incidence, self.adjacency(norm, False, dtype).values)
        return operator if self.live_weights else self.operators.setdefault(key, operator)

    def pattern(self, self_loops: bool) -> Pattern:
        """For op authors: the `rows` and `columns` of the adjacency's entries.

        The edges come in their order, and then the loops that `self_loops` adds.
        """
        return self._looped if self_loops else self._plain

    @property
    def _ends(self) -> tuple[Tensor, Tensor]:
        """The row and the column of each edge."""
        sources, targets = self._edge_index.unbind()
        return (targets, sources) if self._flow == "source_to_target" else (sources, targets)

    @cached
    def _plain(self) -> Pattern:
        """The pattern without added loops."""
        edge_index, _, edge_weight, _ = self._checked_tensors()
        kind = CompactPattern if suits_compact(self.num_edges, edge_weight, edge_index) else Pattern
        return kind(*self._ends, (self.num_nodes,) * 2, Locality(self.num_nodes, edge_index))

    @cached
    def _looped(self) -> Pattern:
        rows, columns = self._plain.rows, self._plain.columns
        lacking = torch.ones(self.num_nodes, dtype=torch.bool, device=self.device)
        lacking[rows[rows == columns]] = False
        if isinstance(self._plain, CompactPattern):
            return CompactLooped(self._plain, lacking)
        loops = lacking.nonzero().flatten().int()
        rows, columns = torch.cat([rows, loops]), torch.cat([columns, loops])
        return Pattern(rows, columns, self._plain.shape, self._plain.locality)

    @cached
    def _incidence(self) -> Pattern:
        if self.num_edges > validation.MAX_INDEX:
            raise ValueError(f"edge features are supported on at most {validation.MAX_INDEX} edges")
        edges = torch.arange(self.num_edges, dtype=torch.int32, device=self.device)
        return Pattern(self._plain.rows, edges, (self.num_nodes, self.num_edges))

    @cached
    def segments(self) -> Segments:
        """For op authors: the `count` and `sizes` of the graphs in a batch.

        Sort an unsorted batch first, with `fastdiff.ops.in_batch_order`.
        """
        batch = self._checked_tensors().batch
        if batch is None or not self.num_nodes:
            return Segments([self.num_nodes], self.device)
        sizes = batch.unique_consecutive(return_counts=True)[1]
        return Segments(sizes.tolist(), self.device)

    @cached
    def grouped(self) -> Grouped | None:
        """An unsorted batch with each graph's nodes brought together, or None if they are."""
        edge_index, _, _, batch = self._checked_tensors()
        if batch is None or (batch.diff() >= 0).all():
            return None
        batch, nodes = batch.sort(stable=True)
        places = nodes.argsort()
        graph = Graph(places[edge_index], None, None, batch, self._flow)
        return Grouped(graph._with_weights(replace(self._weights, operators={})), nodes, places)


def write_graph(path: Path, graph: Graph, beside: dict[str, Tensor], notes: Any = None) -> None:
    """`Graph.save`, with `notes`: any JSON value, which `read_header` gives back."""
    graph = graph.to("cpu")
    storage.write(path, graph._checked_tensors(), graph._plain, graph.flow, beside, notes)
