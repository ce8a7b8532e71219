"""Understanding a nodes table and an edges table for training."""

from dataclasses import replace

import numpy as np

from fastdiff.data.tables._features import Encoder, Values
from fastdiff.data.tables._network import ABSENT, Network
from fastdiff.data.tables._read import Source
from fastdiff.data.tables._roles import WEIGHT_NAMES, Roles, find_id
from fastdiff.data.tables._spelling import counted, listing
from fastdiff.data.tables._splits import TRAIN, Splitter
from fastdiff.data.tables._table import Table
from fastdiff.data.tables._targets import Target, find_target
from fastdiff.pipeline import _drift, _label_memory
from fastdiff.pipeline._columns import Choice, tell_features, tell_targets
from fastdiff.pipeline._encoding import EDGE, LINK, NODE, Encoding
from fastdiff.pipeline._graph_tables import read_edges, read_nodes, tell_network, tell_tables
from fastdiff.pipeline._options import Options
from fastdiff.pipeline._problem import Problem, fingerprint
from fastdiff.pipeline._report import Report
from fastdiff.pipeline._splitting import Plan, Units, split_table
from fastdiff.pipeline._stages import Stages, node_features
from fastdiff.pipeline._times import Times, find_time_columns

_HELD_OUT = 0.15
_ENOUGH_GRAPHS = 5  # to hold some out by default
_LINK = Target("link", ["0", "1"], numbered=True)


def graph_problem(
    nodes: Source | None, edges: Source, options: Options, seed: int, report: Report
) -> Problem:
    tables = _Tables(nodes, edges, options, report)
    network, units, level, plan = tables.network, tables.units, tables.level, tables.plan
    tell_network(report, network)
    y = tables.labels(report)
    uses_labels = level != LINK and not (tables.node_values or tables.edge_values)
    parts = _split(tables, y, seed, uses_labels)
    plan.tell(report, parts, ~np.isnan(y).all(1))
    by_graph = plan.way == "group" and plan.column == network.roles.graph
    stages = Stages(network, level, parts, y, tables.times, plan.cuts, by_graph)

    graph = stages.subgraphs[TRAIN]
    trained_nodes = parts == TRAIN if level == NODE else stages.ends_of_training_edges
    node_rows = np.append(trained_nodes, False)[network.node_of_row]
    edge_rows = units.rows(parts == TRAIN, False) if level == EDGE else np.empty(0, dtype=bool)
    of_nodes = Encoder.fit(tables.node_values, node_rows)
    of_edges = Encoder.fit(tables.edge_values, edge_rows)
    tell_features(report, "features", of_nodes, tables.node_values, tables.unused_of_nodes)
    tell_features(report, "of edges", of_edges, tables.edge_values, tables.unused_of_edges)
    is_bare = not (of_nodes.columns or of_edges.columns)
    uses_labels = is_bare and level != LINK and not by_graph
    if is_bare:
        labels = " and from the training labels" if uses_labels else ""
        report.say("features", f"none: learning from the structure{labels}")

    targets = tables.targets
    if level != LINK:
        targets = [t.fitted(labels) for t, labels in zip(targets, y[parts == TRAIN].T, strict=True)]
    features = _drift.profile_features(of_nodes, tables.node_values, node_rows)
    edge_features = _drift.profile_features(of_edges, tables.edge_values, edge_rows)
    encoding = Encoding(
        level,
        targets,
        network.roles,
        directed=options.directed,
        node_features=of_nodes,
        edge_features=of_edges,
        keep_unlisted=not tables.node_values,
        uses_labels=uses_labels,
        typical_size=float(np.log1p(graph.degrees).mean()),
        typical_weight=1.0
        if graph.weights is None
        else float(graph.weights.sum()) / max(len(graph.weights), 1) or 1.0,
        profile={"graph": _drift.profile_graph(graph), "nodes": features, "edges": edge_features},
    )
    if uses_labels and level == NODE:
        encoding = replace(
            encoding, memory=_label_memory.remember(network, graph, y, parts == TRAIN)
        )
    x = node_features(network, of_nodes, tables.node_values)
    edge_x = of_edges.encode(tables.edge_values, len(network.edges))
    visible = [mask for graph in stages.subgraphs for mask in (graph.nodes, graph.edge_index)]
    roles = network.roles
    shown = [roles.id] if level == NODE else [roles.source, roles.dest]
    return Problem(
        encoding,
        stages.views(encoding, x, edge_x, seed),
        fingerprint([x, edge_x, y, parts, network.edge_index()[1], network.batch, *visible]),
        split_table(units, parts, [units.table.find(roles.graph or ""), *shown]),
    )


class _Tables:
    """Every column's role and values. Invalid rows stop the reading here, or are skipped."""

    def __init__(
        self, nodes_source: Source | None, edges_source: Source, options: Options, report: Report
    ) -> None:
        nodes = read_nodes(nodes_source, options, [])
        if nodes is not None:
            nodes.require_rows()
        edges, roles = read_edges(edges_source, "edges", nodes, options, Roles())
        edges.require_rows()
        self.level = _find_level(nodes, edges, roles, options)
        table = nodes if nodes is not None and self.level == NODE else edges
        choice = Choice(options, [edges] if nodes is None else [nodes, edges])
        self.plan = Plan.read(options, table)
        node_time, edge_time = find_time_columns(options, nodes, edges)

        of_edges = [roles.source, roles.dest, edges.find(roles.graph or ""), edge_time]
        of_nodes = [node_time]
        (of_nodes if table is nodes else of_edges).append(self.plan.column)
        if nodes is not None:
            graph = nodes.require(roles.graph, "--graph") if roles.graph else None
            others = [graph, *of_nodes, *(nodes.find(name) for name in options.target)]
            name = roles.id or find_id(nodes, edges, roles, list(filter(None, others)))
            roles = replace(roles, id=nodes.require(name, "--id"), graph=graph)
            of_nodes += [roles.id, graph]
        else:
            options.refuse(["id"], "needs --nodes")
            roles = replace(roles, graph=roles.graph and edges.require(roles.graph, "--graph"))
        taken = of_nodes if table is nodes else of_edges
        self._columns = [] if self.level == LINK else choice.targets(table, taken)
        taken += self._columns
        roles = replace(roles, weight=_find_weight(edges, roles, of_edges, choice))
        tell_tables(report, nodes, edges, roles)

        self.targets = [find_target(table, column, options.task) for column in self._columns]
        self.targets = self.targets or [_LINK]
        self.node_values: Values = {}
        self.edge_values: Values = {}
        self.unused_of_nodes: dict[str, str] = {}
        if nodes is not None:
            self.node_values, self.unused_of_nodes = choice.features(nodes, of_nodes)
        if self.level == EDGE:
            self.edge_values, self.unused_of_edges = choice.features(edges, of_edges)
        else:
            unused = [name for name in edges.columns if name not in (*of_edges, roles.weight)]
            self.unused_of_edges = dict.fromkeys(unused, "of the edges; see --weight")

        self.network = network = Network(
            nodes, edges, roles, options.directed, not self.node_values
        )
        self.times = Times.read(network, node_time, edge_time) if node_time or edge_time else None
        report.problems([nodes, edges], stop=not options.skip_invalid)
        if self.level == NODE:
            self.units = Units(table, network.node_of_row, network.size)
        elif self.level == EDGE:
            self.units = Units(
                table, np.where(network.usable, np.arange(len(edges)), ABSENT), len(edges)
            )
        else:
            self.units = Units(table, network.pairs[1], network.pairs[0].shape[1])
        if self.times:
            times = (
                self.times.of_nodes
                if table is nodes
                else self.units.reduce(self.times.of_edges, "min")
            )
            columns = listing(dict.fromkeys(filter(None, [node_time, edge_time])))
            self.plan = Plan("time", columns, times, self.times.is_date)

    def labels(self, report: Report) -> np.ndarray:
        """[units, targets]"""
        if self.level == LINK:
            report.say("target", "links: the edges against as many pairs that are none")
            return np.ones((self.units.count, 1))
        table = self.units.table
        of_rows = np.column_stack([t.read(table, t.name) for t in self.targets])
        of_rows[~table.sound] = np.nan
        y = self.units.agreed(of_rows)
        if disputed := int(
            (np.isnan(y) & ~np.isnan(self.units.reduce(of_rows, "min"))).any(1).sum()
        ):
            report.say("checks", f"{counted(disputed, 'id')} with differing labels left unlabelled")
        tell_targets(report, f"{self.level}s", self.targets, y)
        return y


def _find_level(nodes: Table | None, edges: Table, roles: Roles, options: Options) -> str:
    if options.task == "link":
        options.refuse(["target"], "does not go with --task link, which predicts the edges")
        return LINK
    if nodes is None:
        return EDGE
    if not options.target or nodes.matching(options.target[0]):
        return NODE
    return EDGE if set(edges.matching(options.target[0])) - {roles.source, roles.dest} else NODE


def _find_weight(edges: Table, roles: Roles, taken: list[str | None], choice: Choice) -> str | None:
    if roles.weight is None:
        column = edges.find(*WEIGHT_NAMES)
        return None if column in (*taken, *choice.named("ignore", edges)) else column
    if (column := edges.require(roles.weight, "--weight")) in taken:
        raise ValueError(f"--weight {column} has another role in {edges.name}")
    return column


def _split(tables: _Tables, y: np.ndarray, seed: int, needs_known_labels: bool) -> np.ndarray:
    """By default whole graphs are held out if there are enough, and else rows at random."""
    network, plan, level = tables.network, tables.plan, tables.level
    labelled = ~np.isnan(y).all(1)
    splitter = Splitter(labelled, _HELD_OUT, seed)
    if plan.way == "scaffold":
        raise ValueError("--split scaffold is for --molecules")
    if level == LINK and plan.way == "group" and plan.column == network.roles.graph:
        raise ValueError(
            "a held-out graph would have no edge to predict links from; split at random"
        )
    if plan.column:
        return plan.apply(splitter, tables.units)
    if plan.way is None and network.batch is not None and level != LINK:
        graphs = network.batch if level == NODE else network.batch[network.ends[0]]
        of_graphs = Units(tables.units.table, np.where(labelled, graphs, ABSENT), graphs.max() + 1)
        count = len(np.unique(graphs[labelled]))
        # Where a graph has one label throughout, its training rows would give the others away.
        is_uniform = (~np.isnan(of_graphs.agreed(y))).all(1).sum() == count >= 3
        if is_uniform or (count >= _ENOUGH_GRAPHS and not needs_known_labels):
            plan.way, plan.column = "group", network.roles.graph
            return splitter.by_group(graphs, "graphs")
    plan.way = "random"
    if level == EDGE:
        return splitter.with_copies_together(network.pairs[1])
    is_classified = level == NODE and len(tables.targets) == 1 and tables.targets[0].classes
    return splitter.at_random(y[:, 0] if is_classified else None)
