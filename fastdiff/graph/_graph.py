"""The public `Graph`."""

from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff._tracing import is_tracing, untraced
from fastdiff.graph import _validation as validation
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._locality import Locality
from fastdiff.graph._operator import Operator, normalize
from fastdiff.graph._pattern import Pattern
from fastdiff.graph._segments import Segments
from fastdiff.graph._tensors import Tensors, checked_copies, unpack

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
        num_nodes: Defaults to the length of `batch`, else to the largest index plus one.
        edge_weight: [E], finite and not negative. It is copied, unless it requires a gradient:
            then every op reads its current value.
        batch: [N], the graph of each node, in any order. No edge may join two graphs.
        flow: With "target_to_source", u gathers from v instead. Degrees still count incoming
            edges, so this differs from flipping `edge_index`.
    """

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        flow: str = "source_to_target",
    ) -> None:
        validation.check_choice("Graph", "flow", flow, validation.FLOWS)
        self._flow, self._is_checked = flow, False
        edge_index, num_nodes, edge_weight, batch = unpack(
            edge_index, num_nodes, edge_weight, batch
        )
        if is_tracing() and num_nodes is not None:  # values are checked when an op runs
            nodes = edge_index.new_empty((num_nodes, 0))
            self._tensors = Tensors(edge_index, nodes, edge_weight, batch)
        else:
            self._adopt(edge_index, num_nodes, edge_weight, batch)

    @untraced
    def _adopt(self, *arguments: Any) -> None:
        self._tensors = tensors = checked_copies(*arguments)
        self._operators: dict[tuple[object, ...], Operator] = {}
        self._is_live = tensors.edge_weight is not None and tensors.edge_weight.requires_grad
        self._mask: Tensor | None = None
        self._is_checked = True
        _BY_ADDRESS[tensors.edge_index.data_ptr()] = self

    @property
    def _checked(self) -> Tensors:
        """The tensors for eager code, which a graph made while tracing has yet to check."""
        if not self._is_checked:
            edge_index, nodes, edge_weight, batch = self._tensors
            self._adopt(edge_index, nodes.shape[0], edge_weight, batch)
        return self._tensors

    @property
    def _live_weights(self) -> bool:
        """Whether the weights may change, or carry a gradient, so that no values are cached."""
        return self._checked is not None and self._is_live

    @staticmethod
    def _of(tensors: Tensors, flow: str) -> "Graph":
        """The graph that these tensors came from if it is alive, else a new one."""
        edge_index, nodes, weight, batch = tensors
        known = _BY_ADDRESS.get(edge_index.data_ptr())
        if known is None or known._flow != flow or not tensors.share_memory_with(known._tensors):
            return Graph(edge_index, len(nodes), weight, batch, flow)
        return known if weight is None or not weight.requires_grad else known._live(weight, None)

    def _live(self, edge_weight: Tensor | None, mask: Tensor | None) -> "Graph":
        """These edges, and their layouts so far, with values that are read anew by every op."""
        tensors, twin = self._checked, object.__new__(Graph)
        vars(twin).update(vars(self), _tensors=tensors._replace(edge_weight=edge_weight))
        vars(twin).pop("_grouped", None)
        twin._operators, twin._is_live, twin._mask = {}, True, mask
        return twin

    @untraced
    def _masked(self, mask: Tensor) -> "Graph":
        """With each edge's normalized weight scaled by `mask`, [E] from 0 to 1."""
        validation.check_vector("the edge mask", mask, self.num_edges, "edge", self._edge_index)
        return self._live(self._checked.edge_weight, mask)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_checked:
            _BY_ADDRESS[self._edge_index.data_ptr()] = self

    @property
    def _edge_index(self) -> Tensor:
        return self._checked.edge_index

    @property
    def num_nodes(self) -> int:
        return self._tensors.nodes.shape[0]

    @property
    def num_edges(self) -> int:
        return self._tensors.edge_index.shape[1]

    @property
    def device(self) -> torch.device:
        return self._tensors.edge_index.device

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
        """Builds now what ops with this normalization would build on first use, and returns self.

        Call it before timing or capturing a CUDA graph; results are the same without it. What
        `edge_attr` needs is built only by a first step with it.
        """
        validation.check_choice("Graph.prepare", "norm", norm, validation.NORMS)
        self._pattern(self_loops).reorder()
        operator = self._operator(norm, self_loops, dtype)
        _ = operator.sparse(), operator.sparse(transposed=True), operator.real_spectrum
        if _native.is_cuda(operator.values):  # built in a capture, these would hold no values yet
            _ = operator.row_sums, operator.radius, self._grouped or self._segments.graph_of_node
        if self._grouped is not None:
            self._grouped.graph.prepare(norm, self_loops, dtype)
        else:
            _ = self._segments.blocks
        return self

    def _operator(self, norm: str | None, self_loops: bool, dtype: torch.dtype) -> Operator:
        """The normalized adjacency, for features of type `dtype`."""
        key = (norm, bool(self_loops), _native.accumulator(dtype))
        if self._live_weights:
            if self._tensors.edge_weight is not None:
                validation.check_weights(self._tensors.edge_weight, self._edge_index)
            return self._normalized(*key)
        if key not in self._operators:
            with cacheable():
                self._operators[key] = self._normalized(*key)
        return self._operators[key]

    def _normalized(self, norm: str | None, self_loops: bool, dtype: torch.dtype) -> Operator:
        pattern, given = self._pattern(self_loops), self._tensors.edge_weight

        def with_loops(per_edge: Tensor) -> Tensor:
            loops = pattern.rows.numel() - self.num_edges
            return torch.nn.functional.pad(per_edge, (0, loops), value=1)

        if given is None:
            weights = torch.ones(pattern.rows.shape, dtype=dtype, device=self.device)
        else:
            # Sums and powers of float32 weights can leave its range. Apple GPUs have no float64.
            weights = with_loops(given.to(dtype if self.device.type == "mps" else torch.float64))
        targets = pattern.rows if self._flow == "source_to_target" else pattern.columns
        values = normalize(pattern, weights, targets, norm)
        if self._mask is not None:
            values, weights = (t * with_loops(self._mask) for t in (values, weights))
        raw = None if given is None and self._mask is None else weights.detach().to(dtype)
        return Operator(pattern, values.to(dtype), norm, raw)

    def _edge_operator(self, norm: str | None, dtype: torch.dtype) -> Operator:
        """The N x E matrix that sums each node's edge features under the normalized weights."""
        return Operator(self._incidence, self._operator(norm, False, dtype).values)

    def _pattern(self, self_loops: bool) -> Pattern:
        return self._looped if self_loops else self._plain

    @cached
    def _plain(self) -> Pattern:
        sources, targets = self._edge_index
        rows, columns = (
            (targets, sources) if self._flow == "source_to_target" else (sources, targets)
        )
        return Pattern(rows, columns, (self.num_nodes,) * 2, Locality(self.num_nodes, rows))

    @cached
    def _looped(self) -> Pattern:
        rows, columns = self._plain.rows, self._plain.columns
        lacking = torch.ones(self.num_nodes, dtype=torch.bool, device=self.device)
        lacking[rows[rows == columns]] = False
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
    def _segments(self) -> Segments:
        """The graphs of a sorted batch; an unsorted one goes through `_grouped`."""
        batch = self._checked.batch
        if batch is None or not self.num_nodes:
            return Segments([self.num_nodes], self.device)
        sizes = batch.unique_consecutive(return_counts=True)[1]
        return Segments(sizes.tolist(), self.device)

    @cached
    def _grouped(self) -> Grouped | None:
        edge_index, _, edge_weight, batch = self._checked
        if batch is None or (batch.diff() >= 0).all():
            return None
        batch, nodes = batch.sort(stable=True)
        places = nodes.argsort()
        graph = Graph(places[edge_index], None, None, batch, self._flow)
        graph._tensors = graph._tensors._replace(edge_weight=edge_weight)
        graph._is_live, graph._mask = self._is_live, self._mask
        return Grouped(graph, nodes, places)
