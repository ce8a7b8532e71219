"""What training, validation and testing each see of a network."""

from dataclasses import replace

import numpy as np
import torch

from fastdiff.datasets import Split
from fastdiff.tables._encoding import EDGE, GRAPH, LINK, NODE, Encoding
from fastdiff.tables._features import Encoder, Values
from fastdiff.tables._known_labels import FOLDS, folds
from fastdiff.tables._non_links import NonLinks
from fastdiff.tables._split_plan import Units
from fastdiff.tables._subgraph import GraphInputs, Subgraph
from fastdiff.tables._times import Times
from fastdiff.tables.reading._network import Network
from fastdiff.tables.reading._split_columns import PARTS, TEST, TRAIN, UNUSED

_MOST_LINKS = 50_000  # scored in one view


def node_features(network: Network, encoder: Encoder, values: Values) -> np.ndarray:
    """[nodes, width]. The rows of one id are averaged. Last comes the node's kind, one-hot."""
    x = np.zeros((network.size, 0), dtype=np.float32)
    if network.nodes is not None and encoder.columns:
        of_rows = encoder.encode(values, len(network.nodes))
        x = Units(network.nodes, network.node_of_row, network.size).reduce(of_rows, "mean")
    if not network.kinds:
        return x
    kinds = network.kind_of_node[:, None] == np.arange(len(network.kinds))
    return np.concatenate([np.nan_to_num(x), kinds], axis=1, dtype=np.float32)


def fold_of_units(network: Network, encoding: Encoding, number: int = FOLDS) -> np.ndarray:
    """For each node, edge row or link. The rows of one edge share their fold."""
    if encoding.level == NODE:
        return folds(network.size, number)
    of_links = folds(network.links.shape[1], number)
    if encoding.hides_reverse:
        of_links = of_links[network.pair_of_link]
    return of_links if encoding.level == LINK else np.append(of_links, 0)[network.link_of_row]


class SplitGraphs:
    """`parts` and `y` describe nodes, edge rows or distinct edges, as `level` says."""

    def __init__(
        self,
        network: Network,
        level: str,
        parts: np.ndarray,
        y: np.ndarray,
        times: Times | None,
        cuts: list[float],
        by_graph: bool,
    ) -> None:
        self._network, self._level, self.parts, self.y = network, level, parts, y
        self.by_graph = by_graph
        self._masks: list[tuple[np.ndarray | None, np.ndarray | None]] = [(None, None)] * len(PARTS)
        if level == GRAPH:
            self._masks = [(parts[network.batch] == part, None) for part in range(len(PARTS))]
        elif times:
            self._masks[:TEST] = [(times.of_nodes <= cut, times.of_edges <= cut) for cut in cuts]
        elif by_graph and network.batch is not None:
            graphs = network.batch if level == NODE else network.batch[network.ends[0]]
            of_parts = [np.isin(network.batch, graphs[parts == part]) for part in range(len(PARTS))]
            self._masks = [(nodes, None) for nodes in of_parts]

        if level == LINK:  # a split predicts its edges from those of the splits before it
            known = [self._up_to(max(part - 1, TRAIN)) for part in range(len(PARTS))]
            self.subgraphs = [self._linked(part, links) for part, links in enumerate(known)]
        elif times or by_graph:
            self.subgraphs = [Subgraph(network, *masks) for masks in self._masks]
        else:
            self.subgraphs = [Subgraph(network)] * len(PARTS)

    def views(
        self, encoding: Encoding, x: np.ndarray, edge_x: np.ndarray, seed: int
    ) -> dict[str, list[Split]]:
        """Where labels or links are inputs, training has a view per fold, with that fold hidden."""
        trained, random = self.parts == TRAIN, torch.Generator().manual_seed(seed)
        views: dict[str, list[Split]] = {}
        inputs, drawn = None, np.empty((2, 0), dtype=int)
        for part, (name, graph) in enumerate(zip(PARTS, self.subgraphs, strict=True)):
            if inputs is None or inputs.graph is not graph:
                inputs = GraphInputs(graph, x, encoding, edge_x)
            groups = [self.parts == part]
            if part == TRAIN and (encoding.uses_labels or self._level == LINK):
                fold = fold_of_units(self._network, encoding)
                groups = [trained & (fold == number) for number in np.unique(fold[trained])]
            views[name] = []
            if self._level == LINK:
                avoided = drawn if part == TEST else None  # those of validation
                others = NonLinks(self._network, self._up_to(part), avoided)
            for scored in groups:
                if self._level != LINK:
                    known = trained & ~scored if encoding.uses_labels else None
                    views[name].append(self._labelled(inputs, scored, known, edge_x))
                    continue
                positives, drawn = others.draw(self._sample(scored, random), random)
                if drawn.size:
                    shown = inputs
                    if part == TRAIN:
                        shown = GraphInputs(self._linked(part, trained & ~scored), x, encoding)
                    y = torch.from_numpy(np.repeat([[1.0], [0.0]], drawn.shape[1], axis=0))
                    pairs = shown.of_pairs(np.hstack([positives, drawn]))
                    views[name].append(replace(pairs, labels=y))
            if not views[name]:
                raise ValueError(
                    f"no two {name} links can swap ends to make pairs that are no links, so there "
                    "is nothing to set them against; the graph is too small, too dense or a star"
                )
        return views

    def _labelled(
        self, inputs: GraphInputs, scored: np.ndarray, known: np.ndarray | None, edge_x: np.ndarray
    ) -> Split:
        y, ends = self.y, self._network.ends
        if self._level == EDGE:
            labels = None if known is None else (ends[:, known], y[known])
            view = inputs.of_pairs(ends[:, scored], edge_x[scored], labels)
        elif self._level == GRAPH:
            view = inputs.of_graphs()
        else:
            view = inputs.of_nodes(
                scored, None if known is None else np.where(known[:, None], y, np.nan)
            )
        return replace(view, labels=torch.from_numpy(y[scored]))

    def _sample(self, scored: np.ndarray, random: torch.Generator) -> np.ndarray:
        links = self._network.links
        proper = np.flatnonzero(scored & (links[0] != links[1]))  # a self-loop is always a link
        return links[:, proper[torch.randperm(len(proper), generator=random)[:_MOST_LINKS].numpy()]]

    def _up_to(self, part: int) -> np.ndarray:
        return (self.parts != UNUSED) & (self.parts <= part)

    def _linked(self, part: int, links: np.ndarray) -> Subgraph:
        rows = np.append(links, False)[self._network.link_of_row]
        if (earlier := self._masks[max(part - 1, TRAIN)][1]) is not None:
            rows = rows & earlier  # a later repeat of an edge would add to its weight
        return Subgraph(self._network, self._masks[part][0], rows)
