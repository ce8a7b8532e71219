"""The part of a network that one split may see, as a model's inputs."""

from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.datasets import Split
from fastdiff.graph import Graph
from fastdiff.tables._encoding import EDGE, Encoding
from fastdiff.tables._known_labels import gather_from_edges, propagate_labels, undirected_graph
from fastdiff.tables._output_layout import OutputLayout
from fastdiff.tables._pair_inputs import PairInputs
from fastdiff.tables.reading._network import Network


class Subgraph:
    """The `nodes` and edge `rows` in two masks (None for all), numbered anew by `place`."""

    def __init__(
        self, network: Network, nodes: np.ndarray | None = None, rows: np.ndarray | None = None
    ) -> None:
        self.network, self.directed = network, network.directed
        self.nodes = np.ones(network.size, dtype=bool) if nodes is None else nodes
        self.size, self.place = int(self.nodes.sum()), self.nodes.cumsum() - 1
        self.rows = network.usable if rows is None else network.usable & rows
        if nodes is not None:
            self.rows = self.rows & nodes[network.ends].all(0)
        edge_index, self.weights = network.edge_index(self.rows)
        self.edge_index = edge_index if nodes is None else self.place[edge_index]
        self.batch = None
        if network.batch is not None:
            self.batch = torch.from_numpy(
                np.unique(network.batch[self.nodes], return_inverse=True)[1]
            )

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each graph's number of nodes."""
        return np.array([self.size]) if self.batch is None else np.bincount(self.batch)

    @cached_property
    def components(self) -> np.ndarray:
        """A number for each node, which it shares with all that edges join it to."""
        entries = np.ones(self.edge_index.shape[1], dtype=bool), tuple(self.edge_index)
        adjacency = scipy.sparse.csr_array(entries, (self.size, self.size))
        return connected_components(adjacency, directed=False)[1]

    @cached_property
    def degrees(self) -> np.ndarray:
        """[N, 1], or incoming and outgoing [N, 2]."""
        ends = self.edge_index[::-1] if self.directed else self.edge_index[1:]
        return np.column_stack([np.bincount(end, minlength=self.size) for end in ends])


class GraphInputs:
    """A subgraph with its features: those of the table, then the degrees, then known labels.

    Unless edges are predicted, their features `edge_x` go into the messages. Each node also gets
    their means, which a model that reads no edge features can use too.
    """

    def __init__(
        self, graph: Subgraph, x: np.ndarray, encoding: Encoding, edge_x: np.ndarray | None = None
    ) -> None:
        self.graph, self._layout = graph, OutputLayout(encoding.targets)
        self._encoding = encoding
        columns = [x[graph.nodes], np.log1p(graph.degrees) - encoding.typical_size]
        weights = None
        if graph.weights is not None:
            weights = graph.weights / encoding.typical_weight
            strength = np.bincount(graph.edge_index[1], weights, graph.size)
            columns.append(np.log1p(strength)[:, None] - encoding.typical_size)
        edge_attr = None
        if edge_x is not None and edge_x.shape[1] and encoding.level != EDGE:
            edge_attr = graph.network.edge_means(graph.rows, edge_x)
            for end, degrees in zip(graph.edge_index[::-1], graph.degrees.T, strict=False):
                entries = 1 / degrees[end], (end, np.arange(len(end)))
                columns.append(
                    scipy.sparse.csr_array(entries, (graph.size, len(end)), np.float32) @ edge_attr
                )
        columns = columns[:1] if encoding.as_given else columns
        self.data = Data(
            edge_attr=None if edge_attr is None else torch.from_numpy(edge_attr),
            x=torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32)),
            edge_index=torch.from_numpy(graph.edge_index),
            edge_weight=None if weights is None else torch.from_numpy(weights).float(),
            batch=graph.batch,
        )

    def of_nodes(self, nodes: np.ndarray, known: np.ndarray | None = None) -> Split:
        """`known` are the labels that may be inputs, for every node of the network."""
        index = torch.from_numpy(self.graph.place[nodes])
        if known is None:
            return Split(self.data, index)
        features, prior = propagate_labels(self._layout, known[self.graph.nodes], self._undirected)
        return Split(self._with(features), index, extras=prior[index])

    def of_graphs(self) -> Split:
        """The mean over nodes forgets a graph's size, so that goes to the output directly."""
        sizes = np.log(self.graph.sizes, dtype=np.float32) - self._encoding.typical_nodes
        return Split(self.data, None, extras=torch.from_numpy(sizes[:, None]))

    def of_pairs(
        self,
        pairs: np.ndarray,
        features: np.ndarray | None = None,
        known: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Split:
        """`features` are the pairs' own. `known` are the ends and labels of other edges."""
        graph, data = self.graph, self.data
        if known is not None:
            ends = torch.from_numpy(graph.place[known[0]])
            labels = gather_from_edges(self._layout, known[1], ends, graph.size, graph.directed)
            data = self._with(labels)
        pairs = graph.place[pairs]
        columns = [*([] if features is None else [features]), self.pairs.overlap(pairs)]
        extras = torch.from_numpy(np.concatenate(columns, axis=1, dtype=np.float32))
        closeness = self.pairs.closeness(pairs) if self._encoding.signals else None
        # Given closeness, a model would neglect the features, which are all that a new node has.
        if closeness is not None and not self._encoding.node_features.columns:
            extras, closeness = torch.cat([extras, closeness], 1), None
        return Split(data, torch.from_numpy(pairs), extras=extras, closeness=closeness)

    def _with(self, features: Tensor) -> Data:
        return Data(**self.data.to_dict() | {"x": torch.cat([self.data.x, features], 1)})

    @cached_property
    def _undirected(self) -> Graph:
        return undirected_graph(self.data, self.graph.directed)

    @cached_property
    def pairs(self) -> PairInputs:
        graph = self.graph
        return PairInputs(graph.edge_index, graph.network.names[graph.nodes], self._encoding)
