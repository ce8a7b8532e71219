"""The pairs that links are set against, drawn so that nothing but the graph tells them apart.

Two links a-b and c-d swap ends to make a-d and c-b. So each node is in as many non-links as links,
and neither its degree nor the gap that a hidden link leaves in it says which is which. Where a swap
meets a link, both links go unscored: trying them again would favour the links between hubs.
"""

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csgraph, csr_array

from fastdiff.tables.reading._network import ABSENT, Network

_ROUNDS = 16
_ACROSS = 0.95  # of the links, for a graph to have two sides in spite of some odd rows


class NonLinks:
    """Pairs that are not `avoided` [2, P], nor among the network's links in the mask `known`.

    No other link is looked at. Either direction of a pair counts as the pair.
    """

    def __init__(self, network: Network, known: np.ndarray, avoided: np.ndarray | None) -> None:
        self._network = network
        taken = [network.links[:, known], *([] if avoided is None else [avoided])]
        self._taken = pd.Index(pd.unique(self._keys(np.hstack(taken))))
        self._sides = sides_of(network, np.append(known, False)[network.link_of_row])

    def draw(self, links: np.ndarray, random: torch.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Those of `links` [2, P] that could swap ends, and the pairs that they make."""
        for _ in range(_ROUNDS):  # only a few links may need more than one
            couples = self._couples(links, random)
            swapped = np.stack([couples[0], couples[1, ::-1]])
            keys = self._keys(swapped).ravel()
            is_free = (self._taken.get_indexer(keys) < 0) & ~pd.Index(keys).duplicated()
            fits = (is_free.reshape(2, -1) & (swapped[0] != swapped[1])).all(0)
            if fits.any():
                break
        kept, drawn = (pairs[..., fits].reshape(2, -1) for pairs in (couples, swapped))
        return (kept, drawn) if self._network.directed else (np.sort(kept, 0), np.sort(drawn, 0))

    def _couples(self, links: np.ndarray, random: torch.Generator) -> np.ndarray:
        """[2 ends, 2 links, couples]. The two are of one graph, and run between the same sides."""
        links = links[:, torch.randperm(links.shape[1], generator=random).numpy()]
        if not self._network.directed:
            toss = torch.rand(links.shape[1], generator=random).numpy() < 0.5
            first, second = self._sides[links]
            links = np.where(np.where(first == second, toss, first > second), links[::-1], links)
        count = max(2, len(self._network.kinds))
        kinds = count * self._sides[links[0]] + self._sides[links[1]]
        if self._network.batch is not None:
            kinds += count**2 * self._network.batch[links[0]]
        order = np.argsort(kinds, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
        seconds = np.flatnonzero(rank % 2)
        return links[:, order[np.stack([seconds - 1, seconds])]]

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return pairs.min(0) * self._network.size + pairs.max(0)


def sides_of(network: Network, rows: np.ndarray | None = None) -> np.ndarray:
    """Each node's kind, else its side by the edge rows in a mask, else 0."""
    if network.kinds:
        return network.kind_of_node
    return _sides(network.ends[:, network.usable if rows is None else rows], network.size)


def random_non_links(
    links: np.ndarray, network: Network, nodes: np.ndarray, seed: int = 0
) -> np.ndarray:
    """For each link [2, P], a pair that is none, among the `nodes` in a mask.

    Each end is drawn evenly from those of its side and its graph.
    """
    groups = sides_of(network)
    groups = groups if network.batch is None else groups + network.batch * (groups.max() + 1)
    members = np.flatnonzero(nodes)[groups[nodes].argsort(kind="stable")]
    sizes, random = np.bincount(groups[nodes]), np.random.default_rng(seed)
    starts, waiting, found = sizes.cumsum() - sizes, groups[links], []
    link_keys = links.min(0) * network.size + links.max(0)  # which the network may lack
    for _ in range(_ROUNDS):
        pairs = members[starts[waiting] + random.integers(sizes[waiting])]
        is_taken = np.isin(pairs.min(0) * network.size + pairs.max(0), link_keys)
        is_taken |= (network.link_between(pairs) != ABSENT) | (pairs[0] == pairs[1])
        found.append(pairs[:, ~is_taken])
        waiting = waiting[:, is_taken]
    return np.hstack(found)


def _sides(ends: np.ndarray, size: int) -> np.ndarray:
    """Each node's side, if the rows [2, R] run between two, as between users and items."""
    source, dest = ends[:, ends[0] != ends[1]].astype(np.int32)
    for split in (_by_column, _by_parity):
        sides = split(source, dest, size)
        if (sides[source] != sides[dest]).sum() > _ACROSS * len(source):
            return sides.astype(int)
    return np.zeros(size, dtype=int)


def _by_column(source: np.ndarray, dest: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(dest, minlength=size) > np.bincount(source, minlength=size)


def _by_parity(source: np.ndarray, dest: np.ndarray, size: int) -> np.ndarray:
    """Of the hops from the first node of the component, for rows that run either way."""
    matrix = csr_array((np.ones(len(source), dtype=bool), (source, dest)), shape=(size, size))
    components = csgraph.connected_components(matrix, directed=False)[1]
    firsts = np.unique(components, return_index=True)[1]
    return csgraph.dijkstra(matrix, directed=False, indices=firsts, min_only=True) % 2 == 1
