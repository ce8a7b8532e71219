"""The public `Graph`."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff._tracing import untraced
from fastdiff.graph import _validation as validation
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._locality import Locality
from fastdiff.graph._operator import Operator, normalize
from fastdiff.graph._pattern import Pattern
from fastdiff.graph._segments import Segments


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
        edge_index: [2, E] integers, sources above targets. It is copied.
        num_nodes: Defaults to the length of `batch`, else to the largest index plus one.
        edge_weight: [E], finite and not negative. It is copied, unless it requires a gradient:
            then every op reads its current value.
        batch: [N], the graph of each node, in any order. No edge may join two graphs.
        flow: With "target_to_source", u gathers from v instead. Degrees still count incoming
            edges, so this differs from flipping `edge_index`.
    """

    @untraced
    def __init__(
        self,
        edge_index: Tensor,
        num_nodes: int | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        flow: str = "source_to_target",
    ) -> None:
        validation.check_choice("Graph", "flow", flow, validation.FLOWS)
        self._flow = flow
        self._num_nodes = validation.check_edges(edge_index, num_nodes, batch)
        self._operators: dict[tuple[object, ...], Operator] = {}
        with cacheable():
            self._edge_index = _native.empty(edge_index, edge_index.shape, torch.int32)
            self._edge_index.copy_(edge_index)
            if batch is not None:
                validation.check_batch(batch, self._num_nodes, self._edge_index)
            self._batch = None if batch is None else batch.to(torch.int64, copy=True)
            if edge_weight is not None:
                validation.check_weights(edge_weight, self._edge_index)
            self._live_weights = edge_weight is not None and edge_weight.requires_grad
            if edge_weight is not None and not self._live_weights:
                edge_weight = edge_weight.clone()
            self._edge_weight = edge_weight

    @property
    def num_nodes(self) -> int:
        return self._num_nodes

    @property
    def num_edges(self) -> int:
        return self._edge_index.shape[1]

    @property
    def device(self) -> torch.device:
        return self._edge_index.device

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def to(self, device: torch.device | str | int) -> "Graph":
        """This graph on `device`, where it prepares anew."""
        edge_index = self._edge_index.to(device)
        if edge_index is self._edge_index:
            return self
        weight, batch = (t if t is None else t.to(device) for t in (self._edge_weight, self._batch))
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
        if self._live_weights and self._edge_weight is not None:
            validation.check_weights(self._edge_weight, self._edge_index)
            return self._normalized(*key)
        if key not in self._operators:
            with cacheable():
                self._operators[key] = self._normalized(*key)
        return self._operators[key]

    def _normalized(self, norm: str | None, self_loops: bool, dtype: torch.dtype) -> Operator:
        pattern = self._pattern(self_loops)
        if self._edge_weight is None:
            weights = torch.ones(pattern.rows.shape, dtype=dtype, device=self.device)
        else:
            # Sums and powers of float32 weights can leave its range. Apple GPUs have no float64.
            wide = dtype if self.device.type == "mps" else torch.float64
            loops = pattern.rows.numel() - self.num_edges
            weights = torch.nn.functional.pad(self._edge_weight.to(wide), (0, loops), value=1)
        targets = pattern.rows if self._flow == "source_to_target" else pattern.columns
        raw = None if self._edge_weight is None else weights.detach().to(dtype)
        return Operator(pattern, normalize(pattern, weights, targets, norm).to(dtype), norm, raw)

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
        if self._batch is None or not self.num_nodes:
            return Segments([self.num_nodes], self.device)
        sizes = self._batch.unique_consecutive(return_counts=True)[1]
        return Segments(sizes.tolist(), self.device)

    @cached
    def _grouped(self) -> Grouped | None:
        if self._batch is None or (self._batch.diff() >= 0).all():
            return None
        batch, nodes = self._batch.sort(stable=True)
        places = nodes.argsort()
        graph = Graph(places[self._edge_index], None, None, batch, self._flow)
        graph._edge_weight, graph._live_weights = self._edge_weight, self._live_weights
        return Grouped(graph, nodes, places)


def as_graph(
    graph: Graph | Tensor,
    num_nodes: int,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
) -> Graph:
    """What a layer makes of its arguments: a `Graph` as it is, or PyG's tensors as a new one."""
    if not isinstance(graph, Graph):
        return Graph(graph, num_nodes, edge_weight, batch)
    if edge_weight is not None or batch is not None:
        raise ValueError(
            "edge_weight and batch cannot be passed beside a Graph: give them to Graph(...) itself"
        )
    return graph
