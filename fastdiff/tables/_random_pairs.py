"""Held-out links beside random pairs, as `predict` would meet them, to calibrate probabilities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from fastdiff.datasets import Split
from fastdiff.tables._encoding import Encoding
from fastdiff.tables._non_links import random_non_links
from fastdiff.tables._split_graphs import fold_of_units
from fastdiff.tables._subgraph import GraphInputs, Subgraph
from fastdiff.tables.reading._network import Network
from fastdiff.tables.reading._split_columns import PARTS

_FOLDS, _MOST_LINKS = 3, 4000  # in a fold
_NON_LINKS = {"valid": 8, "test": 1}  # for each link; few of them score high, and those matter most


@dataclass(frozen=True)
class AgainstRandomPairs:
    """`parts` are those of the links. With a split by time, `pasts` are the parts' graphs.

    Else a part's links are hidden from the whole graph a third at a time. The graph that
    validation sees is sparser than what `predict` gets, so its pairs share fewer neighbours.
    """

    network: Network
    parts: np.ndarray
    x: np.ndarray
    encoding: Encoding
    pasts: Sequence[Subgraph] | None

    def __call__(self, name: str) -> Iterator[Split]:
        network, part = self.network, PARTS.index(name)
        held = (self.parts == part) & (network.links[0] != network.links[1])
        fold = fold_of_units(network, self.encoding, 1 if self.pasts else _FOLDS)
        for number in np.unique(fold[held]):
            hidden = held & (fold == number)
            shown = ~np.append(hidden, False)[network.link_of_row]
            graph = self.pasts[part] if self.pasts else Subgraph(network, None, shown)
            links = network.links[:, np.random.default_rng(0).permutation(np.flatnonzero(hidden))]
            links = links[:, :_MOST_LINKS]
            templates = links.repeat(_NON_LINKS[name], 1)
            others = random_non_links(templates, network, graph.nodes, seed=_FOLDS * part + number)
            y = torch.arange(links.shape[1] + others.shape[1])[:, None] < links.shape[1]
            inputs = GraphInputs(graph, self.x, self.encoding)
            yield replace(inputs.of_pairs(np.hstack([links, others])), labels=y.double())
