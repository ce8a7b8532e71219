"""What each column of a graph's training tables is for."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fastdiff.tables._columns import RECODING, ColumnChoice, report_targets
from fastdiff.tables._copies import copies_of_targets, recodings, recodings_at_ends
from fastdiff.tables._encoding import EDGE, GRAPH, LINK, NODE
from fastdiff.tables._features import Values
from fastdiff.tables._graph_tables import hints_of, report_tables
from fastdiff.tables._options import Options
from fastdiff.tables._report import Report
from fastdiff.tables._split_plan import SplitPlan, Units
from fastdiff.tables._targets import Target, find_target
from fastdiff.tables._times import Times, find_time_columns
from fastdiff.tables.reading._dates import looks_like_dates
from fastdiff.tables.reading._graph_input import Sources, read_graph
from fastdiff.tables.reading._network import ABSENT, Network
from fastdiff.tables.reading._numbers import read_numbers
from fastdiff.tables.reading._roles import WEIGHT_NAMES, Roles
from fastdiff.tables.reading._spelling import counted, listing
from fastdiff.tables.reading._table import Table

LABEL_NAMES = ("label", "y", "class", "link", "is link", "exists")
_SAMPLE = 1000
_FEWEST_GRAPHS = 5  # fewer cannot be split
_FEWEST_REVERSED = 10  # fewer, or under a twentieth, may be slips
_STRAY_LABELS = 0.1  # how much labels may vary within graphs, against how much they do overall
LINK_TARGET = Target("link", ["0", "1"], numbered=True)


@dataclass
class Columns:
    """Of one table: those with a role, the features, and why each other one is left out."""

    taken: list[str | None]
    values: Values = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)


class TrainingTables:
    """Reads every column that training needs. Invalid rows stop it here, or are skipped."""

    as_given = False  # whether features stay unscaled, and nothing is added to them

    def __init__(
        self,
        nodes_source: Sources | None,
        edges_source: Sources | None,
        options: Options,
        report: Report,
    ) -> None:
        nodes, edges, roles = read_graph(nodes_source, edges_source, hints_of(options))
        tables = [edges] if nodes is None else [nodes, edges]
        for table in tables:
            table.require_rows()
        self.choice = choice = ColumnChoice(options, tables)
        self.level = LINK if options.task == "link" else _find_level(nodes, edges, roles, choice)
        spared = choice.named("ignore", edges)
        spared += choice.named("target", edges) if self.level == EDGE else []
        node_time, edge_time = find_time_columns(options, nodes, edges, spared)
        self.node_time, self.of_nodes = node_time, Columns([node_time])
        self.of_edges = Columns(
            [roles.source, roles.dest, edges.find(roles.graph or ""), edge_time]
        )
        labelled = tables[0] if self.level == NODE else edges
        taken = (self.of_nodes if self.level == NODE else self.of_edges).taken

        self.plan = SplitPlan.read(options, labelled, choice.named("ignore", labelled))
        taken += [self.plan.column, *self.plan.masks]
        roles = self._find_id(nodes, edges, roles, options)
        names = [] if self.level == LINK else choice.targets(labelled, taken)
        taken += names
        found = [find_target(labelled, *each) for each in options.tasks_of(names).items()]
        self.targets = found or [LINK_TARGET]
        roles = replace(roles, weight=self._find_weight(edges, roles, choice))
        report_tables(report, nodes, edges, roles)

        self._read_features(nodes, edges, roles, choice)
        skipped = {*self.of_edges.taken, roles.weight, *choice.named("ignore", edges)}
        spare = [column for column in edges.columns if column not in skipped]
        if node_time and not edge_time:
            _check_undated(edges, spare, report)
        if self.level == LINK:
            _check_all_links(edges, spare)
        asked = edges.directed if options.directed is None else options.directed
        directed = bool(asked) and edges.directed is not False
        self.network = Network(nodes, edges, roles, directed, not self.of_nodes.values)
        if asked is None:
            self._direct_by_labels(report)
        self.times = Times.read(self.network, node_time, edge_time)
        report.problems([nodes, edges], stop=not options.skip_invalid)

        self._find_units(labelled)
        if nodes is not None and self.level != LINK:
            self._leave_out_joined_targets(nodes, edges)
        if self.times:
            times, batch = self.times.of_nodes, self.network.batch
            if self.level == GRAPH and batch is not None:  # a graph is whole with its last node
                times = Units(labelled, batch, self.units.count).reduce(times, "max")
            elif self.level != NODE:
                times = self.units.reduce(self.times.of_edges, "min")
            columns = listing(dict.fromkeys(filter(None, [node_time, edge_time])))
            self.plan = SplitPlan("time", columns, times, self.times.is_date)

    def labels(self, report: Report) -> np.ndarray:
        """[units, targets]"""
        if self.level == LINK:
            report.say("target", "links: the edges against as many pairs that are none")
            return np.ones((self.units.count, 1))
        of_rows = self._labels_of_rows
        y = self.units.agreed(of_rows)
        disputed = np.isnan(y) & ~np.isnan(self.units.reduce(of_rows, "min"))
        if count := int(disputed.any(1).sum()):
            report.say("checks", f"{counted(count, 'id')} with differing labels left unlabelled")
        report_targets(report, f"{self.level}s", self.targets, y)
        return y

    def graphs_give_labels_away(self, y: np.ndarray, graphs: np.ndarray) -> bool:
        """Whether, for some target, the units of a graph nearly all have one label."""
        for target, labels in zip(self.targets, y.T, strict=True):
            frame = pd.DataFrame({"graph": graphs, "label": labels})
            counts = frame.value_counts()
            strays = counts.sum() - counts.groupby("graph").max().sum()
            others = counts.sum() - counts.groupby("label").sum().max()
            spread = (labels - frame.groupby("graph")["label"].transform("mean")).std()
            is_narrow = not target.classes and spread <= _STRAY_LABELS * frame["label"].std()
            if strays <= _STRAY_LABELS * others or is_narrow:
                return True
        return False

    @cached_property
    def _labels_of_rows(self) -> np.ndarray:
        table = self.units.table
        of_rows = np.column_stack([target.read(table, target.name) for target in self.targets])
        of_rows[~table.valid_rows] = np.nan
        return of_rows

    def _direct_by_labels(self, report: Report) -> None:
        """No undirected model could learn labels that often differ between u -> v and v -> u."""
        network, edges = self.network, self.network.edges
        if self.level != EDGE or network.directed:
            return
        y = np.column_stack([target.read(edges, target.name) for target in self.targets])
        source, dest = network.ends
        forward, backward = (
            Units(edges, np.where(way, network.link_of_row, ABSENT), len(edges)).reduce(y, "mean")
            for way in (source < dest, source > dest)
        )
        noise = np.where([bool(t.classes) for t in self.targets], 0, pd.DataFrame(y).std() / 4)
        differing = (abs(forward - backward) > noise).sum(0)
        labelled = (~np.isnan(np.fmax(forward, backward))).sum(0)
        if (differing >= np.maximum(_FEWEST_REVERSED, labelled / 20)).any():
            self.network = network.as_directed()
            reason = "many have another label than their reverse; --no-directed overrules that"
            report.say("checks", f"the edges are taken as directed, as {reason}")

    def _graphs_if_uniform(self) -> Units | None:
        """The graphs, if each has one label in all its rows: then the target is the graphs'."""
        network, table = self.network, self.units.table
        if network.batch is None or not network.size:
            return None
        nodes = network.node_of_row if self.level == NODE else network.ends[0]
        graphs = np.where(
            (self.units.of_row != ABSENT) & table.valid_rows, network.batch[nodes], ABSENT
        )
        units, y = Units(table, graphs, int(network.batch.max()) + 1), self._labels_of_rows
        is_uniform = np.isnan(units.reduce(y, "min")) == np.isnan(units.agreed(y))
        is_whole = ~(units.reduce(np.isnan(y).astype(float), "mean") % 1 > 0)
        labelled = graphs[(graphs != ABSENT) & ~np.isnan(y).all(1)]
        is_enough = len(labelled) > len(np.unique(labelled)) >= _FEWEST_GRAPHS
        return units if is_enough and (is_uniform & is_whole).all() else None

    def _find_id(self, nodes: Table | None, edges: Table, roles: Roles, options: Options) -> Roles:
        """The roles with the columns of ids and of graphs."""
        first = edges if nodes is None else nodes
        roles = replace(roles, graph=roles.graph and first.require(roles.graph, "--graph"))
        if nodes is None:
            options.refuse(["id"], "needs --nodes")
            return roles
        self.of_nodes.taken += [roles.id, roles.graph]
        return roles

    def _find_weight(self, edges: Table, roles: Roles, choice: ColumnChoice) -> str | None:
        """The column of weights. A copy of the target would leak through the weighted degrees."""
        taken, targets = self.of_edges.taken, self.targets if self.level == EDGE else []

        def reveals(column: str) -> bool:
            if not targets:
                return False
            labels = ((target, target.read(edges, target.name)) for target in targets)
            copies = copies_of_targets(edges, [column], [target.name for target in targets])
            return bool(copies or recodings({column: read_numbers(edges, column).values}, labels))

        if roles.weight is None:
            column = edges.find(*WEIGHT_NAMES)
            if column is None or column in (*taken, *choice.named("ignore", edges)):
                return None
            return None if reveals(column) else column
        if (column := edges.require(roles.weight, "--weight")) in taken:
            raise ValueError(f"--weight {column} has another role in {edges.name}")
        if reveals(column):
            raise ValueError(f"--weight {column} is a copy, recoding or prediction of the target")
        return column

    def _read_features(
        self, nodes: Table | None, edges: Table, roles: Roles, choice: ColumnChoice
    ) -> None:
        of_nodes, of_edges, targets = self.of_nodes, self.of_edges, self.targets
        if nodes is not None:
            node_targets = targets if self.level == NODE else []
            of_nodes.values, of_nodes.left_out = choice.features(
                nodes, of_nodes.taken, node_targets
            )
        if self.level == EDGE:
            of_edges.values, of_edges.left_out = choice.features(edges, of_edges.taken, targets)
        elif self.level == NODE:
            is_feature = roles.weight in choice.named("features", edges)
            taken = of_edges.taken if is_feature else [*of_edges.taken, roles.weight]
            of_edges.values, of_edges.left_out = choice.features(edges, taken, [])
        else:
            unused = [name for name in edges.columns if name not in (*of_edges.taken, roles.weight)]
            of_edges.left_out = dict.fromkeys(unused, "of the edges; see --weight")

    def _leave_out_joined_targets(self, nodes: Table, edges: Table) -> None:
        """A join copies the nodes' target to their edges, or the edges' target to their nodes."""
        network, of_nodes = self.network, self.units.table is nodes
        table, columns = (edges, self.of_edges) if of_nodes else (nodes, self.of_nodes)
        doubted = self.choice.not_named(table, columns.values)
        weight = network.roles.weight
        if of_nodes and weight and network.weights is not None:
            doubted[weight] = network.weights
        listed = np.flatnonzero(network.node_of_row != ABSENT)
        row_of_node = np.full(network.size, ABSENT)
        row_of_node[network.node_of_row[listed]] = listed
        for ends in network.ends if doubted else ():
            edge_rows = np.flatnonzero(network.usable & (row_of_node[ends] != ABSENT))
            node_rows = row_of_node[ends[edge_rows]]
            labelled, at = (node_rows, edge_rows) if of_nodes else (edge_rows, node_rows)
            labels = zip(self.targets, self._labels_of_rows[labelled].T, strict=True)
            for column in sorted(recodings_at_ends(doubted, labels, at, node_rows)):
                if of_nodes and column == weight:
                    raise ValueError(
                        f"the weights in column {weight} of {edges.name} are a copy or a recoding "
                        "of the target of each edge's end; remove that column"
                    )
                del doubted[column], columns.values[column]
                columns.left_out[column] = RECODING

    def _find_units(self, table: Table) -> None:
        """What the rows of the labelled table are split as: nodes, edges, links or whole graphs."""
        network, rows = self.network, len(table)
        if self.level == NODE:
            self.units = Units(table, network.node_of_row, network.size)
        elif self.level == LINK:
            self.units = Units(table, network.link_of_row, network.links.shape[1])
        else:
            self.units = Units(table, np.where(network.usable, np.arange(rows), ABSENT), rows)
        if self.level != LINK and (graphs := self._graphs_if_uniform()):
            self.level, self.units = GRAPH, graphs


def _check_undated(edges: Table, spare: list[str], report: Report) -> None:
    """Without the edges' times, a late edge between early nodes is trained on."""
    for column in spare:
        if looks_like_dates(edges.text(column).head(_SAMPLE)):
            raise ValueError(
                f"{edges.name} has dates in {column}; pass --edge-time-column {column} to hide "
                f"later edges from training, or else --ignore {column}"
            )
    report.say(
        "warning", "the edges have no times, so each is as old as its ends; see --edge-time-column"
    )


def _check_all_links(edges: Table, spare: list[str]) -> None:
    for column in map(edges.find, LABEL_NAMES):
        if column and column in spare:
            is_none = read_numbers(edges, column, booleans=True).values <= 0
            if is_none.any():
                raise edges.error(
                    int(is_none.argmax()),
                    f"{column} says that this is no link, but --task link takes every row for one; "
                    f"remove such rows, or pass --ignore {column} if they are links",
                )


def _find_level(nodes: Table | None, edges: Table, roles: Roles, choice: ColumnChoice) -> str:
    """Targets are those of nodes, unless the nodes lack one and the edges have any."""
    if nodes is None:
        return EDGE
    if all(map(nodes.matching, choice.patterns["target"])):
        return NODE
    return EDGE if set(choice.named("target", edges)) - {roles.source, roles.dest} else NODE
