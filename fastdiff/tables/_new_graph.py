"""New graph tables, as the splits that a run predicts for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastdiff.datasets import Split
from fastdiff.tables import _drift, _label_memory
from fastdiff.tables._encoding import EDGE, GRAPH, LINK, NODE, Encoding
from fastdiff.tables._features import Values
from fastdiff.tables._graph_tables import (
    check_dangling,
    hints_of,
    report_network,
    report_tables,
)
from fastdiff.tables._label_inputs import without_labels
from fastdiff.tables._non_links import random_non_links
from fastdiff.tables._options import Options
from fastdiff.tables._pyg import PygGraph
from fastdiff.tables._report import Report
from fastdiff.tables._split_graphs import fold_of_units, node_features
from fastdiff.tables._split_plan import Units
from fastdiff.tables._subgraph import GraphInputs, Subgraph
from fastdiff.tables._targets import Target
from fastdiff.tables.reading._graph_input import read_graph, read_pairs
from fastdiff.tables.reading._network import ABSENT, Network
from fastdiff.tables.reading._numbers import is_blank
from fastdiff.tables.reading._read import Source
from fastdiff.tables.reading._spelling import counted, listing
from fastdiff.tables.reading._table import Table

_FOLDS = 10  # a row whose label is known is scored with a tenth of the labels hidden

# A split, the table's rows that it is for, and their places in it where rows share an output.
View = tuple[Split, np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Contents:
    """The features of the nodes and of the edge rows, and masks of those that are there."""

    x: np.ndarray
    edge_x: np.ndarray
    nodes: np.ndarray | None = None
    edges: np.ndarray | None = None


class NewGraph:
    """`table` has the rows to predict, and was given as `role`.

    `ends` [1 or 2, rows] are their nodes, and `keys` the columns that say which row is which.
    """

    def __init__(
        self,
        sources: dict[str, Any],
        options: Options,
        encoding: Encoding,
        report: Report,
    ) -> None:
        self.encoding, self._report = encoding, report
        network, node_values, edge_values = _read(sources, options, encoding, report)
        self.network, nodes, edges = network, network.nodes, network.edges
        report_network(report, network)
        check_dangling(network)
        self._find_rows(sources["pairs"], options, report)
        others = [other for other in (nodes, edges) if other is not self.table]
        for other in filter(None, others):
            if 2 * len(other.problems) > len(other):
                raise ValueError(other.describe_problems())
        report.problems(others, stop=False)
        if not self.table.valid_rows.any():
            return

        graph, profile = Subgraph(network), encoding.profile
        _drift.report_sizes(report, _drift.profile_graph(graph), profile["graph"])
        _drift.report_drift(report, encoding.node_features, node_values, profile["nodes"])
        _drift.report_drift(report, encoding.edge_features, edge_values, profile["edges"])
        x = node_features(network, encoding.node_features, node_values)
        self.contents = Contents(x, encoding.edge_features.encode(edge_values, len(edges)))
        self.inputs = GraphInputs(graph, x, encoding, self.contents.edge_x)
        self._is_readable = np.ones(len(self.table), dtype=bool)  # the rows whose labels are inputs
        self._is_unaided = np.zeros(network.size, dtype=bool)  # nodes apart from the known labels
        if encoding.memory and not encoding.uses_labels:
            self._attach_labels(graph)

    def views(self, rows: np.ndarray, changed: Contents | None = None) -> Iterator[View]:
        """For the rows in a mask, from the tables' contents or from `changed` ones."""
        if not rows.any():
            return
        contents = changed or self.contents
        inputs = self._inputs_of(changed) if changed else self.inputs
        if self.encoding.level == GRAPH:
            yield inputs.of_graphs(), np.flatnonzero(rows), self.graph_of_row[rows]
            return
        each = self._link_views if self.encoding.level == LINK else self._label_views
        is_unaided = self._is_unaided[self.ends[0]]
        for view, mask in each(inputs, contents, rows & ~is_unaided):
            yield view, np.flatnonzero(mask), None
        for view, mask in each(inputs, contents, rows & is_unaided):
            yield without_labels(view), np.flatnonzero(mask), None

    def read_only_labels_of(self, rows: np.ndarray) -> None:
        """Before any view is taken: the labels of the table's other rows are no inputs."""
        self._is_readable = rows

    def show_only_edges(self, rows: np.ndarray) -> None:
        """Before any view is taken: links are predicted from these rows of the edges alone."""
        self.inputs = self._inputs_of(replace(self.contents, edges=rows))
        is_shown = np.isin(np.arange(len(self._fold_of_link)), self.network.link_of_row[rows])
        self._fold_of_link[~is_shown] = _FOLDS

    def of_all_nodes(self) -> Split:
        """For a run on pairs: the whole graph with all known labels, and each node as a pair."""
        if not self.table.valid_rows.any():
            raise ValueError(f"{self.table.name} has no valid row")
        loops = np.arange(self.network.size)[None].repeat(2, 0)
        if self._y is None:
            return self.inputs.of_pairs(loops)
        known = ~np.isnan(self._y).all(1)
        return self.inputs.of_pairs(loops, None, (self.network.ends[:, known], self._y[known]))

    def non_links(self, rows: np.ndarray) -> Iterator[Split]:
        """A random pair that is no link for each of these rows, in the graph that scores it."""
        wanted = np.bincount(rows, minlength=len(self.table)) > 0
        for seed, (inputs, fold) in enumerate(self._link_folds(self.inputs, self.contents, wanted)):
            pairs = random_non_links(self.ends[:, fold], self.network, inputs.graph.nodes, seed)
            if pairs.size:
                yield inputs.of_pairs(pairs)

    def score_like_links(self, is_link: np.ndarray) -> None:
        """From now on, the other rows are scored in the same graphs as the rows in this mask.

        A link is scored with a tenth of the edges hidden. In the whole graph, non-links would have
        higher degrees and more shared neighbours, which would distort any comparison.
        """
        if is_link.any():
            fold = self._fold_of_row
            others = ~is_link & (fold == _FOLDS)
            fold[others] = np.resize(fold[is_link], others.sum())

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """Where the rows of a graph share its prediction, only the first of them."""
        if self.encoding.level != GRAPH:
            return rows
        return rows[np.sort(np.unique(self.graph_of_row[rows], return_index=True)[1])]

    def keys_of(self, table: Table, columns: list[str]) -> list[str]:
        """The `columns` that name a row, after that of its graph if the table has one."""
        graph = self.network.roles.graph
        return [*filter(None, [graph and table.find(graph)]), *columns]

    @cached_property
    def graph_of_row(self) -> np.ndarray:
        assert self.network.batch is not None
        return np.append(self.network.batch, ABSENT)[self.ends[0]]

    @cached_property
    def node_ids(self) -> pd.Series:
        """As the tables have them. Where that is not enough, the graph or the kind comes first."""
        network, roles = self.network, self.network.roles
        if network.batch is not None or len(network.kinds) > 2:
            return pd.Series(network.names)
        columns = [(network.edges, roles.source), (network.edges, roles.dest)]
        nodes = [*network.ends]
        if network.nodes is not None:
            columns, nodes = [*columns, (network.nodes, roles.id)], [*nodes, network.node_of_row]
        cells = np.empty(network.size + 1, dtype=object)  # the last takes those that are ABSENT
        for (table, column), of_rows in zip(columns, nodes, strict=True):
            distinct, firsts = np.unique(of_rows, return_index=True)
            cells[distinct] = table.frame[column].iloc[firsts].to_numpy(dtype=object)
        return pd.Series(cells[:-1]).infer_objects()

    def _find_rows(self, pairs: Source | None, options: Options, report: Report) -> None:
        network, roles, level = self.network, self.network.roles, self.encoding.level
        if level in (NODE, GRAPH) and network.nodes is not None:
            self.role, self.table, self.ends = "nodes", network.nodes, network.node_of_row[None]
            columns = [str(roles.id)]
        else:
            self.role, self.table, self.ends = "edges", network.edges, network.ends
            columns = [str(roles.source), str(roles.dest)]
            if pairs is not None:
                ids = pd.Series(network.ids)
                if network.kinds:  # their ids start with the kind, which the pairs lack
                    ids = ids.str.replace("^[^:]*:", "", regex=True)
                self.table, *columns = read_pairs(pairs, ids, hints_of(options, trained=roles))
                report.table("pairs", self.table, source=columns[0], dest=columns[1])
                self.role, self.ends = "pairs", network.locate(self.table, *columns)
            for column, end in zip(columns, self.ends, strict=True):
                self.table.reject(end == ABSENT, "is not a node of the graph", column)
        self.keys = self.keys_of(self.table, [] if level == GRAPH else columns)

    def _attach_labels(self, graph: Subgraph) -> None:
        memory, data = self.encoding.memory, self.inputs.data
        if not (count := _label_memory.attach(data, memory, self.network, self.contents.x)):
            text = "none: this is not the training graph, so features and edges decide"
        else:
            text = f"{counted(count, 'known label')} from training; none predicts itself"
            self._is_unaided = _label_memory.apart_from_training(memory, graph)
            if apart := int(self._is_unaided.sum()):
                text += f"; features and edges decide for {counted(apart, 'node')} out of reach"
        self._report.say("labels", text)

    def _inputs_of(self, contents: Contents) -> GraphInputs:
        graph = self.inputs.graph
        if contents.nodes is not None or contents.edges is not None:
            graph = Subgraph(self.network, contents.nodes, contents.edges)
        inputs = GraphInputs(graph, contents.x, self.encoding, contents.edge_x)
        if graph is self.inputs.graph and self.encoding.level == LINK:
            inputs.pairs = self.inputs.pairs  # which are slow to prepare
        for key in {"known_labels", "label_folds"}.intersection(self.inputs.data.keys()):
            inputs.data[key] = self.inputs.data[key][graph.nodes]
        return inputs

    @cached_property
    def _y(self) -> np.ndarray | None:
        """Known labels [nodes or edge rows, targets]: those in the table, else from training."""
        network, table, encoding, report = self.network, self.table, self.encoding, self._report
        if not encoding.uses_labels:
            return None
        y = np.full((len(table), len(encoding.targets)), np.nan)
        for place, target in enumerate(encoding.targets):
            if column := table.find(target.name):
                y[:, place] = read_labels(table, column, target, report)
        y[~self._is_readable] = np.nan
        if encoding.level == NODE:
            y = Units(table, network.node_of_row, network.size).agreed(y)
        origin = f"from {table.name}"
        if np.isnan(y).all() and encoding.memory:
            recalled = _label_memory.recall(encoding.memory, network)
            y, origin = (y, origin) if recalled is None else (recalled[0], "from training")
        if count := int((~np.isnan(y)).any(1).sum()):
            report.say("labels", f"{counted(count, 'known label')} {origin}; none predicts itself")
        else:
            name = encoding.targets[0].name
            raise ValueError(
                f"the run predicts from known labels, but no row of {table.name} has a {name}; add "
                "those that you know"
            )
        return y

    def _label_views(
        self, inputs: GraphInputs, contents: Contents, wanted: np.ndarray
    ) -> Iterator[tuple[Split, np.ndarray]]:
        network, y, of_edges = self.network, self._y, self.encoding.level == EDGE
        unit_of_row = np.arange(len(wanted)) if of_edges else network.node_of_row
        labelled = np.zeros(len(wanted) if of_edges else network.size, dtype=bool)
        if y is not None:
            labelled = ~np.isnan(y).all(1)
        fold = np.where(labelled, fold_of_units(network, self.encoding, _FOLDS), _FOLDS)
        for number in np.unique(fold[unit_of_row[wanted]]):
            rows, known = wanted & (fold[unit_of_row] == number), labelled & (fold != number)
            if of_edges:
                known &= inputs.graph.rows
                labels = None if y is None else (network.ends[:, known], y[known])
                yield inputs.of_pairs(network.ends[:, rows], contents.edge_x[rows], labels), rows
            else:
                shown = None if y is None else np.where(known[:, None], y, np.nan)
                yield inputs.of_nodes(unit_of_row[rows], shown), rows

    def _link_views(
        self, inputs: GraphInputs, contents: Contents, wanted: np.ndarray
    ) -> Iterator[tuple[Split, np.ndarray]]:
        for seen, rows in self._link_folds(inputs, contents, wanted):
            yield seen.of_pairs(self.ends[:, rows]), rows

    def _link_folds(
        self, inputs: GraphInputs, contents: Contents, wanted: np.ndarray
    ) -> Iterator[tuple[GraphInputs, np.ndarray]]:
        """Graphs, each with a mask of the rows that it scores. It has no edge of those rows."""
        for number in np.unique(self._fold_of_row[wanted]):
            seen = inputs
            if number != _FOLDS:
                is_shown = self._fold_of_link[self.network.link_of_row] != number
                seen = self._inputs_of(replace(contents, edges=inputs.graph.rows & is_shown))
            yield seen, wanted & (self._fold_of_row == number)

    @cached_property
    def _fold_of_link(self) -> np.ndarray:
        """Last comes `_FOLDS`, for a pair that is no link and so needs none hidden."""
        return np.append(fold_of_units(self.network, self.encoding, _FOLDS), _FOLDS)

    @cached_property
    def _fold_of_row(self) -> np.ndarray:
        network = self.network
        link_of = network.link_between if self.encoding.hides_reverse else network.link_of
        return self._fold_of_link[link_of(self.ends)]


def read_labels(table: Table, column: str, target: Target, report: Report) -> np.ndarray:
    """Those of the valid rows, with NaN for none."""
    labels, texts = (
        np.where(table.valid_rows, target.read(table, column), np.nan),
        table.text(column),
    )
    if len(unknown := texts[np.isnan(labels) & table.valid_rows & ~is_blank(table, texts)]):
        which = f"{counted(len(unknown), 'label')} of {column} ({listing(unknown.unique(), 3)})"
        report.say("warning", f"{which} left out, as training had none like them")
    return labels


def _read(
    sources: dict[str, Any], options: Options, encoding: Encoding, report: Report
) -> tuple[Network, Values, Values]:
    """With the features of the nodes and of the edges."""
    trained, given = encoding.roles, options.roles
    if sources["pairs"] is not None and encoding.level != LINK:
        raise ValueError("--pairs is for a run trained with --task link")
    if isinstance(sources["nodes"], PygGraph):
        return sources["nodes"].read_for(encoding, options.dialect)
    if trained.weight is None:
        options.refuse(["weight"], "does not apply: the run was trained without weights")

    names = [column.name for column in encoding.node_features.columns]
    given = replace(
        given, graph=given.graph or trained.graph, weight=given.weight or trained.weight
    )
    hints = hints_of(replace(options, roles=given), names, trained)
    nodes, edges, roles = read_graph(sources["nodes"], sources["edges"], hints)
    if nodes is None and (encoding.level == NODE or encoding.node_features.columns):
        raise ValueError("the run needs a table of nodes; pass --nodes")
    report_tables(report, nodes, edges, roles)
    node_values = {} if nodes is None else encoding.node_features.read(nodes)
    edge_values = encoding.edge_features.read(edges)
    network = Network(nodes, edges, roles, encoding.directed, encoding.keep_unlisted)
    return network, node_values, edge_values
