"""Steps on parts of one graph, for when a step on all of it does not fit in memory.

As in Cluster-GCN (Chiang et al., KDD 2019), the graph is cut into clusters once, and every epoch
groups them into new batches. A batch keeps the edges among its nodes, and attends to those alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fastdiff.graph import partition_nodes, subgraph
from fastdiff.training._graphs import Batch, Graphs

_CLUSTERS_PER_BATCH = 4
_LEAST_NODES = 3  # then batches of equal size have at least the two that batch norm needs
# The clusters are cached by edge index, which the views and the baselines of a run share.
_CLUSTERS: Any = WeakTensorKeyDictionary()


def why_no_node_batches(graphs: Graphs, index: Tensor | None) -> str:
    """Why these targets cannot be learned in batches of nodes. Empty if they can."""
    if graphs.group.size > 1:
        return "is for one process; several split the graph exactly, and need no batches"
    if index is None:
        return "would cut the graphs that are to be scored; use --set batch_size=GRAPHS"
    if index.dim() == 2:
        return "is for targets of nodes; the two ends of a pair would fall in different batches"
    return ""


def check_node_batches(graphs: Graphs, index: Tensor | None, size: int) -> None:
    if reason := why_no_node_batches(graphs, index):
        raise ValueError(f"--batch-nodes {reason}")
    if size < _LEAST_NODES:
        raise ValueError(f"--batch-nodes must be at least {_LEAST_NODES}, got {size}")


def node_batches(graphs: Graphs, index: Tensor | None, size: int) -> Iterator[Batch]:
    """One epoch, drawn from torch's generator: each node of `index` once, among at most `size`."""
    check_node_batches(graphs, index, size)
    assert index is not None
    whole, count = graphs.whole, -(-len(graphs.x) // size)
    if count == 1:
        yield replace(whole, index=index)
        return
    batch_of_node, place = torch.empty_like(graphs.batch), torch.empty_like(graphs.batch)
    groups = _shuffled_batches(graphs, count)
    for number, nodes in enumerate(groups):
        batch_of_node[nodes], place[nodes] = number, torch.arange(len(nodes), device=nodes.device)
    batch_of_target = batch_of_node[index]
    sizes = batch_of_target.bincount(minlength=count).tolist()
    for nodes, rows in zip(groups, batch_of_target.argsort(stable=True).split(sizes), strict=True):
        if len(rows):
            graph, edges = subgraph(whole.graph, nodes, find_edges=graphs.edge_attr is not None)
            yield replace(
                whole,
                x=graphs.x.index_select(0, nodes),
                graph=graph,
                edge_attr=None if graphs.edge_attr is None else graphs.edge_attr[edges],
                trained_on=None if graphs.trained_on is None else graphs.trained_on[nodes],
                index=place[index[rows]],
                rows=rows,
            )


def _shuffled_batches(graphs: Graphs, count: int) -> list[Tensor]:
    """The nodes of each batch, ascending, so that its edges come out sorted."""
    nodes = len(graphs.x)
    parts = min(nodes, _CLUSTERS_PER_BATCH * count)
    known = _CLUSTERS.setdefault(graphs.edge_index, {})
    key = nodes, parts, graphs.flow
    if key not in known:
        known[key] = partition_nodes(graphs.whole.graph, parts, edge_cost=0)
    shuffled = torch.randperm(parts)[known[key]].argsort(stable=True).to(graphs.x.device)
    return [group.sort().values for group in shuffled.tensor_split(count)]
