"""The graph among some nodes, in time that depends on their edges alone."""

import torch
from torch import Tensor

from fastdiff.graph._graph import Graph
from fastdiff.graph._pattern import entries_of_rows


def subgraph(graph: Graph, nodes: Tensor, find_edges: bool = False) -> tuple[Graph, Tensor | None]:
    """Node i of the result is nodes[i], which must be distinct. Degrees are the subgraph's own.

    With `find_edges`, the second result says which edge of `graph` each of its edges is.
    """
    _, _, weight, batch = graph._checked_tensors()
    pattern = graph._plain
    entries = pattern.entries() if find_edges or weight is not None else None
    layout = entries.layout if entries else pattern.layout()
    order = None if layout.order is None else pattern.order
    found, offsets = entries_of_rows(layout.offsets, order.places[nodes] if order else nodes)

    numbers = torch.arange(len(nodes), dtype=torch.int32, device=graph.device)
    renumbered = numbers.new_full((graph.num_nodes,), -1).index_copy_(0, nodes, numbers)
    columns = renumbered.index_select(0, layout.columns.index_select(0, found))
    inside = columns >= 0
    ends = [columns[inside], numbers.repeat_interleave(offsets.diff())[inside]]
    edges = entries.positions.index_select(0, found[inside]) if entries else None
    edge_index = torch.stack(ends if graph._flow == "source_to_target" else ends[::-1])
    weight, batch = (t if t is None else t[at] for t, at in ((weight, edges), (batch, nodes)))
    return Graph.without_copy(edge_index, len(nodes), weight, batch, graph._flow), edges
