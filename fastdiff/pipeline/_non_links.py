"""The pairs that links are set against, drawn so that nothing but the graph tells them apart."""

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array

from fastdiff.data._links import non_edges
from fastdiff.data.tables._network import Network
from fastdiff.pipeline._scene import Subgraph

_ROUNDS = 16
_ACROSS = 0.95  # of the links, for a graph to have two sides in spite of some odd rows


class NonLinks:
    """Pairs that are none of the network's links in the mask `known`. No other is looked at."""

    def __init__(self, network: Network, known: np.ndarray) -> None:
        self._network, self._links = network, network.links[:, known]
        self._is_known = np.append(known, False)
        self._sides = _sides(network.ends[:, self._is_known[network.link_of_row]], network.size)
        self._is_linked = np.bincount(self._links.ravel(), minlength=network.size) > 0
        self._is_listed = np.isin(np.arange(network.size), network.node_of_row)

    def draw(self, graph: Subgraph, positives: np.ndarray, random: torch.Generator) -> np.ndarray:
        """A pair for each of `positives` [2, P].

        Each end is drawn from the graph's nodes of its kind, and uniformly if that finds no pair.
        """
        nodes, kinds, found = np.flatnonzero(graph.nodes), self._kinds(graph), []
        members, sizes = nodes[np.argsort(kinds, kind="stable")], np.bincount(kinds)
        starts, wanted = sizes.cumsum() - sizes, kinds[graph.place[positives]]
        for _ in range(_ROUNDS):
            shares = torch.rand(wanted.shape, generator=random, dtype=torch.float64).numpy()
            pairs = members[starts[wanted] + (shares * sizes[wanted]).astype(int)]
            fits = (pairs[0] != pairs[1]) & ~self._is_known[self._network.link_of(pairs)]
            found.append(pairs[:, fits] if graph.directed else np.sort(pairs[:, fits], axis=0))
            if not (wanted := wanted[:, ~fits]).size:
                break
        else:
            known, count = torch.from_numpy(graph.place[self._links]), wanted.shape[1]
            rest = non_edges(
                known, graph.size, count, random, directed=graph.directed, batch=graph.batch
            )
            found.append(nodes[rest.numpy()])
        return np.concatenate(found, axis=1)

    def _kinds(self, graph: Subgraph) -> np.ndarray:
        """A number for each node's graph, for its side if there are two, and for being alone.

        That counts where most who are alone in the graph are there for a hidden link.
        """
        is_alone, is_linked = ~graph.degrees.any(1), self._is_linked[graph.nodes]
        kinds = np.zeros(graph.size, dtype=int)
        if self._sides is not None:
            kinds += is_alone + 2 * is_linked + 4 * self._sides[graph.nodes]
        elif 2 * (is_alone & (is_linked | ~self._is_listed[graph.nodes])).sum() > is_alone.sum():
            kinds += is_alone
        return kinds if graph.batch is None else kinds + 8 * graph.batch.numpy()


def _sides(ends: np.ndarray, size: int) -> np.ndarray | None:
    """Each node's side, if the rows [2, R] run between two, as between users and items."""
    source, dest = ends[:, ends[0] != ends[1]].astype(np.int32)
    for split in (_by_column, _by_parity):
        sides = split(source, dest, size)
        if (sides[source] != sides[dest]).sum() > _ACROSS * len(source):
            return sides
    return None


def _by_column(source: np.ndarray, dest: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(dest, minlength=size) > np.bincount(source, minlength=size)


def _by_parity(source: np.ndarray, dest: np.ndarray, size: int) -> np.ndarray:
    """Of the hops from the first node of the component, for rows that run either way."""
    matrix = csr_array((np.ones(len(source), dtype=bool), (source, dest)), shape=(size, size))
    components = csgraph.connected_components(matrix, directed=False)[1]
    firsts = np.unique(components, return_index=True)[1]
    return csgraph.dijkstra(matrix, directed=False, indices=firsts, min_only=True) % 2 == 1
