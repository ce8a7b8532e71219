"""A selection from a collection is the graph that one would build from the same edges."""

import gc
import weakref

import numpy as np
import pytest
import torch

from fastdiff import Graph, ops
from fastdiff.graph._collection import Collection, Selection
from fastdiff.graph._runs import take
from fastdiff.ops import gather_edges

SIZES = torch.tensor([5, 1, 0, 300, 9, 200, 2])
CHOICES = [[4, 5, 0, 2, 3], [6, 1], [1]]


def union(symmetric):
    """Shuffled, with loops, repeated edges, an isolated node and two hubs."""
    batch, parts = torch.repeat_interleave(SIZES), []
    for size, first in zip(SIZES.tolist(), SIZES.cumsum(0) - SIZES, strict=True):
        if size > 1:
            parts.append(torch.randint(size, (2, 3 * size)) + first)
            parts[-1][1, :size] = parts[-1][0, -size:] = first + 1
    edges = torch.cat(parts, 1)
    edges = torch.cat([edges, edges.flip(0)], 1) if symmetric else edges
    nodes = torch.randperm(len(batch))
    return nodes.argsort()[edges[:, torch.randperm(edges.shape[1])]], batch[nodes]


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(("symmetric", "weighted"), [(True, False), (False, False), (False, True)])
def test_products_and_their_gradients_have_the_same_bits(backend, flow, symmetric, weighted):
    edge_index, batch = (t.to(backend) for t in union(symmetric))
    weight = torch.rand(edge_index.shape[1], device=backend) if weighted else None
    edge_attr = torch.randn(edge_index.shape[1], 3, device=backend)
    collection = Collection(Graph(edge_index, None, weight, batch, flow), len(SIZES))
    for chosen in CHOICES:
        nodes, edges = (
            torch.cat([(owners == g).nonzero()[:, 0] for g in chosen])
            for owners in (batch, batch[edge_index[0]])
        )
        places = torch.empty_like(batch).index_copy_(0, nodes, torch.arange(len(nodes)).to(nodes))
        own_weight = weight[edges] if weighted else None
        expected = Graph(places[edge_index[:, edges]], len(nodes), own_weight, flow=flow)
        found = Selection(collection, np.array(chosen))
        assert torch.equal(found._edge_index, expected._edge_index)
        assert found.segments.sizes == [size for size in SIZES[chosen].tolist() if size]
        own_attr = take(collection.by_edge(edge_attr), found.edges).requires_grad_()
        assert torch.equal(own_attr, edge_attr[edges])
        x = torch.randn(len(nodes), 4, device=backend, requires_grad=True)

        def results(graph, norm, x=x, own_attr=own_attr):
            outs = [ops.spmm(x, graph, norm, loops) for loops in (False, True)]
            outs.append(gather_edges(own_attr, graph, norm))
            loss = sum(out.square().sum() for out in outs)
            return [*outs, *torch.autograd.grad(loss, [x, own_attr])]

        for norm in ("sym", "row", None):
            torch.testing.assert_close(
                results(found, norm), results(expected, norm), rtol=0, atol=0
            )
            ours, theirs = (graph.adjacency(norm, True, x.dtype) for graph in (found, expected))
            assert (ours.radius, ours.real_spectrum) == (theirs.radius, symmetric)
            assert torch.equal(ours.pattern.rows, theirs.pattern.rows)
            hubs = ours.sparse().layout.hubs, theirs.sparse().layout.hubs
            assert (hubs[0] is None) == (hubs[1] is None)


def test_a_selection_is_freed_without_the_garbage_collector():
    edge_index, batch = union(False)
    graph = Selection(Collection(Graph(edge_index, batch=batch), len(SIZES)), np.array([3, 0]))
    graph.prepare("row", True).edge_adjacency("row", torch.float32).sparse()
    gc.disable()
    try:
        alive = weakref.ref(graph)
        del graph
        assert alive() is None
    finally:
        gc.enable()
