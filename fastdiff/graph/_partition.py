"""Splitting a graph's nodes into parts of equal work, with few edges between them.

METIS needs much memory per edge. A large graph is therefore first shrunk, by merging nodes that
are adjacent in its locality order, and the cut is then refined node by node on the graph itself.
"""

import numpy as np
import torch
from torch import Tensor

from fastdiff._extras import require
from fastdiff.graph._graph import Graph
from fastdiff.graph._validation import check_count

_METIS_BYTES_PER_EDGE = 125
_MOST_EDGES_FOR_METIS = 1 << 22
_RUN = 256  # nodes that the locality order keeps together
_RUNS_PER_PART = 16
_CHUNK = 1 << 22  # edges or counters in one pass
_BYTES_PER_CHUNK = 56 * _CHUNK
_ROUNDS = 4
_IMBALANCE = 1.03  # METIS's own aim
_WORST_IMBALANCE = 1.1


def partition_nodes(graph: Graph, parts: int, edge_cost: float = 0.01) -> Tensor:
    """The part of each node, [N] int64 on the CPU. The same graph gives the same parts.

    A node's work is 1 plus `edge_cost` for each edge that it gathers along. No part is empty, and
    none has over a tenth more than its share of work, give or take one node. The cut ignores
    directions and weights.
    """
    if check_count("partition", "parts", parts, 1) > graph.num_nodes:
        raise ValueError(f"a graph of {graph.num_nodes} nodes cannot be split into {parts} parts")
    if parts == 1:
        return torch.zeros(graph.num_nodes, dtype=torch.int64)
    graph = graph.to("cpu")
    work = 1 + edge_cost * graph._plain.rows.bincount(minlength=graph.num_nodes).double()
    cluster = _clusters(graph, parts)
    owner = _metis(graph._edge_index, cluster, work, parts)[cluster]
    if cluster.max() + 1 < graph.num_nodes:
        for _ in range(_ROUNDS):
            _refine(graph, owner, work, parts)
    load = owner.bincount(work, parts)
    if load.min() == 0 or load.max() > _WORST_IMBALANCE * load.mean():
        return _even_runs(owner.argsort(stable=True), work, parts)
    return owner


def partition_bytes(edges: float) -> float:
    """About what `partition_nodes` holds for a moment."""
    if edges > _MOST_EDGES_FOR_METIS:
        return _BYTES_PER_CHUNK
    return _METIS_BYTES_PER_EDGE * edges


def _clusters(graph: Graph, parts: int) -> Tensor:
    """The node of the shrunk graph that each node becomes."""
    if graph.num_edges > _MOST_EDGES_FOR_METIS:
        graph._plain.reorder()
        if (order := graph._plain.order) is not None:
            run = max(1, min(_RUN, graph.num_nodes // (_RUNS_PER_PART * parts)))
            return order.places.long() // run
    return torch.arange(graph.num_nodes)


def _metis(edge_index: Tensor, cluster: Tensor, work: Tensor, parts: int) -> Tensor:
    from scipy.sparse import csr_array, triu

    pymetis, sizes = require("pymetis"), cluster.bincount(work)
    if len(sizes) < 2 * parts:  # METIS would print complaints
        return torch.arange(len(sizes)) * parts // len(sizes)
    counts = csr_array((len(sizes),) * 2, dtype=np.int64)
    for edges in edge_index.split(_CHUNK, 1):
        ones = np.ones(edges.shape[1], np.int64)
        counts += csr_array((ones, tuple(cluster[edges].numpy())), shape=counts.shape)
    upper = triu(counts + counts.T, 1)
    counts = (upper + upper.T).tocsr()
    found = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(counts.indptr, counts.indices),
        vweights=(100 * sizes.clamp(max=work.sum() / parts)).round().long().numpy(),
        eweights=counts.data,
        recursive=False,
        options=pymetis.Options(seed=0),
    )
    return torch.tensor(np.asarray(found.vertex_part), dtype=torch.int64)


def _refine(graph: Graph, owner: Tensor, work: Tensor, parts: int) -> None:
    """Moves each node to the part that holds most of its neighbours, if that part has room."""
    load, limit = owner.bincount(work, parts), _IMBALANCE * work.sum() / parts
    order = graph._plain.order  # in which the layouts store their rows
    assert order is not None
    step = max(1, min(_CHUNK // parts, graph.num_nodes // 256))
    for first in range(0, graph.num_nodes, step):
        nodes = order.nodes[first : first + step].long()
        own, cost = owner[nodes], work[nodes]
        votes = torch.zeros(len(own) * parts, dtype=torch.int64)
        for offsets, columns, *_ in graph._plain.layouts():
            starts = offsets[first : first + step + 1]
            slots = torch.repeat_interleave(starts.diff()) * parts
            slots += owner.index_select(0, columns[starts[0] : starts[-1]])
            votes += slots.bincount(minlength=len(votes))
        most, best = votes.view(-1, parts).max(1)
        gain = (most - votes.view(-1, parts).gather(1, own[:, None])[:, 0]) / cost
        moved = gain.argsort(descending=True, stable=True)[: int((gain > 0).sum())]
        moved = moved[best[moved].argsort(stable=True)]
        arriving = best[moved].bincount(cost[moved], parts)
        room = limit - load + arriving.cumsum(0) - arriving
        moved = moved[cost[moved].cumsum(0) <= room[best[moved]]]
        load += best[moved].bincount(cost[moved], parts) - own[moved].bincount(cost[moved], parts)
        owner[nodes[moved]] = best[moved]


def _even_runs(nodes: Tensor, work: Tensor, parts: int) -> Tensor:
    """Cuts the list `nodes` into runs of equal work."""
    done, part = work[nodes].cumsum(0), torch.arange(parts)
    starts = torch.searchsorted(done, done[-1] * part / parts, right=True)
    starts = (starts - part).cummax(0).values.clamp(max=len(nodes) - parts) + part  # none is empty
    owner = torch.empty_like(nodes)
    owner[nodes] = torch.bucketize(torch.arange(len(nodes)), starts, right=True) - 1
    return owner
