"""The pairs that links are set against, drawn so that nothing but the graph tells them apart."""

import numpy as np
import torch

from fastdiff.data._links import non_edges
from fastdiff.data.tables._network import Network
from fastdiff.pipeline._scene import Subgraph

_ROUNDS = 16


def non_links(
    network: Network,
    graph: Subgraph,
    positives: np.ndarray,
    real: np.ndarray,
    random: torch.Generator,
) -> np.ndarray:
    """For each of `positives` [2, P], a pair of the graph's nodes that is none of `real` [2, L].

    Each end is drawn from the nodes of its kind, and uniformly if that finds no pair.
    """
    nodes, kinds = np.flatnonzero(graph.nodes), _kinds(network, graph)
    members, sizes = nodes[np.argsort(kinds, kind="stable")], np.bincount(kinds)
    starts, wanted = sizes.cumsum() - sizes, kinds[graph.place[positives]]
    taken, found = torch.from_numpy(network.pair_keys(real)), []
    for _ in range(_ROUNDS):
        shares = torch.rand(wanted.shape, generator=random, dtype=torch.float64).numpy()
        pairs = members[starts[wanted] + (shares * sizes[wanted]).astype(int)]
        is_real = torch.isin(torch.from_numpy(network.pair_keys(pairs)), taken).numpy()
        fits = (pairs[0] != pairs[1]) & ~is_real
        found.append(pairs[:, fits] if graph.directed else np.sort(pairs[:, fits], axis=0))
        if not (wanted := wanted[:, ~fits]).size:
            break
    else:
        known, count = torch.from_numpy(graph.place[real]), wanted.shape[1]
        rest = non_edges(
            known, graph.size, count, random, directed=graph.directed, batch=graph.batch
        )
        found.append(nodes[rest.numpy()])
    return np.concatenate(found, axis=1)


def _kinds(network: Network, graph: Subgraph) -> np.ndarray:
    """A number for each node's graph, for its side if there are two, and for whether it is alone.

    Where every node has a link, one that is alone in the graph must have a hidden one.
    """
    is_source, is_dest = network.sides[:, graph.nodes]
    has_sides = not network.sides.all(0).any()
    kinds = 2 * is_source + 4 * is_dest if has_sides else np.zeros(graph.size, dtype=int)
    if has_sides or (is_source | is_dest).all():
        kinds += ~graph.degrees.any(1)
    return kinds if graph.batch is None else kinds + 8 * graph.batch.numpy()
