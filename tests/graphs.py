"""Graphs for the tests, as plain tensors."""

import random
from dataclasses import dataclass, replace

import pytest
import torch

from fastdiff import Graph


@dataclass(frozen=True)
class Case:
    edge_index: torch.Tensor
    num_nodes: int
    batch: torch.Tensor | None = None
    flow: str = "source_to_target"

    @property
    def num_edges(self):
        return self.edge_index.shape[1]

    def graph(self, device="cpu", weight=None):
        batch = None if self.batch is None else self.batch.to(device)
        return Graph(self.edge_index.to(device), self.num_nodes, weight, batch, self.flow)

    def ones(self, like):
        return like.new_ones(self.num_edges)

    def weights(self):
        return torch.rand(self.num_edges, dtype=torch.float64) + 0.25


def _generator(seed):
    return torch.Generator().manual_seed(seed)


def directed(nodes, edges, seed=0):
    """Uniform edges, so with duplicates, loops and nodes that gather from nobody."""
    return Case(torch.randint(nodes, (2, edges), generator=_generator(seed)), nodes)


def both_ways(case):
    return replace(case, edge_index=torch.cat([case.edge_index, case.edge_index.flip(0)], 1))


def undirected(nodes, edges, seed=0):
    return both_ways(directed(nodes, edges, seed))


def ring(nodes):
    ids = torch.arange(nodes)
    return both_ways(Case(torch.stack([ids, ids.roll(1)]), nodes))


def star(nodes):
    leaves = torch.arange(1, nodes)
    return both_ways(Case(torch.stack([leaves, torch.zeros_like(leaves)]), nodes))


def edgeless(nodes):
    return Case(torch.zeros(2, 0, dtype=torch.long), nodes)


def batched(*cases):
    sizes = torch.tensor([case.num_nodes for case in cases])
    starts = sizes.cumsum(0) - sizes
    edges = [case.edge_index + start for case, start in zip(cases, starts, strict=True)]
    return Case(torch.cat(edges, 1), int(sizes.sum()), torch.repeat_interleave(sizes))


def shuffled(case, seed=0):
    """The same batch with its nodes in random order, and gaps in its graph ids."""
    places = torch.randperm(case.num_nodes, generator=_generator(seed))
    batch = torch.empty_like(case.batch).index_copy(0, places, 3 * case.batch + 1)
    return replace(case, edge_index=places[case.edge_index], batch=batch)


def arbitrary(seed):
    """A random batch of random graphs."""
    draw = random.Random(seed)
    make, largest = draw.choice([directed, undirected]), draw.choice([6, 30, 90])
    sizes = [draw.randint(1, largest) for _ in range(draw.randint(1, 4))]
    case = batched(*(make(n, draw.randint(0, 3 * n), draw.randrange(1000)) for n in sizes))
    return shuffled(case, seed) if draw.random() < 0.5 else case


SMALL_BATCH = batched(undirected(9, 12), edgeless(1), directed(14, 30), ring(5))
LARGE_BATCH = batched(directed(90, 250), edgeless(1), undirected(70, 100))

CASES = {
    "undirected": undirected(70, 150),
    "directed": directed(61, 150),
    "outgoing": replace(directed(53, 200), flow="target_to_source"),
    "hub": star(300),
    "edgeless": edgeless(40),
    "one-node": edgeless(1),
    "small-batch": SMALL_BATCH,
    "large-batch": LARGE_BATCH,
    "unsorted-small-batch": shuffled(SMALL_BATCH),
    "unsorted-large-batch": shuffled(LARGE_BATCH),
}


def on_graphs(*names):
    """Parametrizes a test's `case` over the named graphs, or over all."""
    names = names or tuple(CASES)
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)
