"""What the edges say of a pair of nodes, apart from any model."""

from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fastdiff.graph import Graph
from fastdiff.ops import spmm
from fastdiff.tables._encoding import LINK, Encoding

_NEIGHBOURS_AT_ONCE = 1 << 22
_SIGNALS = 128  # a cosine's error is about the inverse of their square root
_STEPS = (8, 32)  # of diffusion, for a node's surroundings and for its community
_PAIRS_AT_ONCE = 1 << 12


class PairInputs:
    """For pairs [2, P] among `size` nodes. An undirected `edge_index` lists each edge both ways."""

    def __init__(self, edge_index: np.ndarray, size: int, encoding: Encoding) -> None:
        self._edge_index, self._size, self._encoding = edge_index, size, encoding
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
        For links, also their `_closeness`, which reaches further.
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
        if encoding.diffuses:
            columns.append(self._closeness(pairs))
        return np.column_stack(columns)

    def are_joined(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether an edge joins each pair, in either direction."""
        wanted = first * self._size + second
        return self._keys[np.searchsorted(self._keys, wanted)] == wanted

    def _closeness(self, pairs: np.ndarray) -> np.ndarray:
        """[P, steps]: the cosine between the diffusions from a pair's two ends.

        Most links of a sparse graph share no neighbour, and none of a graph with two sides does.
        """
        chunks = torch.from_numpy(pairs).split(_PAIRS_AT_ONCE, 1)
        return torch.cat([self._diffused[chunk].prod(0).sum(-1) for chunk in chunks]).numpy()

    @cached_property
    def _diffused(self) -> Tensor:
        """[N, steps, signals]: random signals after a lazy walk ((I + D^-1/2 A D^-1/2) / 2)^t.

        A row is a random projection of the diffusion from its node, so all of them together take
        time linear in the edges. It has length 1, or 0 for a node without neighbours.
        """
        edge_index = torch.from_numpy(np.stack(np.divmod(self._keys[:-1], self._size)))
        graph, degrees = Graph(edge_index, self._size), torch.from_numpy(self._degrees)[:, None]
        limit = (degrees / degrees.sum().clamp(min=1)).sqrt().float()  # of every walk
        signals = np.random.RandomState(0).standard_normal((self._size, _SIGNALS))
        x = torch.from_numpy(signals).float() * (degrees > 0)
        found = x.new_empty(self._size, len(_STEPS), _SIGNALS)
        for step in range(1, _STEPS[-1] + 1):
            x.lerp_(spmm(x, graph, norm="sym", self_loops=False), 0.5)
            x.addmm_(limit, limit.T @ x, alpha=-1)  # else all rows would become alike
            if step in _STEPS:
                found[:, _STEPS.index(step)] = torch.nn.functional.normalize(x)
        return found
