"""What the edges say of a pair of nodes, apart from any model."""

from functools import cached_property
from hashlib import shake_128

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops import spmm
from fastdiff.tables._encoding import LINK, Encoding

_NEIGHBOURS_AT_ONCE = 1 << 22
_MOST_EDGES = 50_000  # that get the larger number of signals
_STEPS = (8, 32)  # of diffusion, for a node's surroundings and for its community
_PAIRS_AT_ONCE = 1 << 12


def signals_for(edges: int) -> int:
    """A cosine's error is about the inverse of their square root, and the time grows with them."""
    return 512 if edges <= _MOST_EDGES else 128


class PairInputs:
    """For pairs [2, P] among named nodes. An undirected `edge_index` lists each edge both ways."""

    def __init__(self, edge_index: np.ndarray, names: pd.Index, encoding: Encoding) -> None:
        size = len(names)
        self._names, self._size, self._encoding = names, size, encoding
        source, dest = edge_index
        self._adjacency = scipy.sparse.csr_array((source != dest, (source, dest)), (size, size))
        self._adjacency.eliminate_zeros()
        self._neighbours = self._adjacency + self._adjacency.T
        self._degrees = np.diff(self._neighbours.indptr)
        keys = np.repeat(np.arange(size), self._degrees) * size + self._neighbours.indices
        self._keys = np.append(np.sort(keys), size**2)

    def overlap(self, pairs: np.ndarray) -> np.ndarray:
        """What no pair of node embeddings can tell: how many neighbours two nodes share.

        Their number, Adamic and Adar's index, Jaccard's, and whether the reverse edge exists.
        """
        degrees, encoding = self._degrees, self._encoding
        worth = np.column_stack([np.ones(self._size), 1 / np.log(np.maximum(degrees, 2))])
        sizes = degrees[pairs].sum(0)
        # Each neighbour of the end that has fewer is looked up, so a hub's row is never copied.
        ends = np.where(degrees[pairs[0]] <= degrees[pairs[1]], pairs, pairs[::-1])
        cuts = np.flatnonzero(np.diff(degrees[ends[0]].cumsum() // _NEIGHBOURS_AT_ONCE)) + 1

        def in_common(fewer: np.ndarray, more: np.ndarray) -> np.ndarray:
            rows = self._neighbours[fewer]
            rows.data = self.are_joined(np.repeat(more, degrees[fewer]), rows.indices)
            return rows @ worth

        shared = np.concatenate([in_common(*some) for some in np.split(ends, cuts, axis=1)])
        columns = [np.log1p(shared), shared[:, 0] / np.maximum(sizes - shared[:, 0], 1)]
        if encoding.directed and not (encoding.level == LINK and encoding.hides_reverse):
            columns.append(self._adjacency[pairs[1], pairs[0]])
        return np.column_stack(columns)

    def are_joined(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether an edge joins each pair, in either direction."""
        wanted = first * self._size + second
        return self._keys[np.searchsorted(self._keys, wanted)] == wanted

    def closeness(self, pairs: np.ndarray) -> Tensor:
        """[P, steps]: the cosine between the diffusions from a pair's two ends.

        Most links of a sparse graph share no neighbour, and none of a graph with two sides does.
        """
        chunks = torch.from_numpy(pairs).split(_PAIRS_AT_ONCE, 1)
        return torch.cat([self._diffused[chunk].prod(0).sum(-1) for chunk in chunks])

    @cached_property
    def _diffused(self) -> Tensor:
        """[N, steps, signals]: random signals after a lazy walk ((I + D^-1/2 A D^-1/2) / 2)^t.

        A row is a random projection of the diffusion from its node, so all of them together take
        time linear in the edges. It has length 1, or 0 for a node without neighbours. The signals
        are hashes of the names, so that they do not depend on which other nodes there are.
        """
        edge_index = torch.from_numpy(np.stack(np.divmod(self._keys[:-1], self._size)))
        graph = Graph(edge_index, self._size)
        degrees, signals = self._degrees, self._encoding.signals
        component = connected_components(self._neighbours, directed=False)[1]
        shares = degrees / np.bincount(component, degrees).clip(min=1)[component]
        # A row for each component: where every walk in it ends.
        limits = scipy.sparse.csr_array(
            (np.sqrt(shares, dtype=np.float32), (component, np.arange(self._size)))
        )
        hashes = b"".join(shake_128(name.encode()).digest(signals // 8) for name in self._names)
        bits = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(self._size, signals)
        x = torch.from_numpy((bits - np.float32(0.5)) * (degrees > 0)[:, None])
        found = x.new_empty(self._size, len(_STEPS), signals)
        for step in range(1, _STEPS[-1] + 1):
            x.lerp_(spmm(x, graph, norm="sym", self_loops=False), 0.5)
            x -= torch.from_numpy(limits.T @ (limits @ x.numpy()))  # else all rows become alike
            if step in _STEPS:
                found[:, _STEPS.index(step)] = torch.nn.functional.normalize(x)
        return found
