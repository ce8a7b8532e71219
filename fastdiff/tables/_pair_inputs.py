"""What the edges say of a pair of nodes, apart from any model."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fastdiff.tables._encoding import LINK, Encoding

_NEIGHBOURS_AT_ONCE = 1 << 22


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

    def offset(self, pairs: np.ndarray) -> Tensor:
        """The log odds [P, 2] that the ends' degrees add to a link's.

        The non-links of training have the same degrees as its links, so no model learns this.
        """
        degrees = (np.bincount(end, minlength=self._size) for end in self._edge_index)
        outgoing, incoming = (np.log1p(counts) - self._encoding.typical_size for counts in degrees)
        log_odds = (outgoing[pairs[0]] + incoming[pairs[1]]) * self._encoding.adds_degrees
        return torch.from_numpy(np.outer(log_odds, [0, 1]))
