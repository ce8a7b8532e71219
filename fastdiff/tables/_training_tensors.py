"""What a PyG graph's attributes are for in training."""

import numpy as np

from fastdiff.tables._columns import ColumnChoice
from fastdiff.tables._encoding import EDGE, LINK, NODE
from fastdiff.tables._options import Options
from fastdiff.tables._pyg import Labels, PygGraph, plain_roles
from fastdiff.tables._report import Report
from fastdiff.tables._split_plan import SplitPlan
from fastdiff.tables._targets import target_of_numbers
from fastdiff.tables._training_tables import LINK_TARGET, Columns, TrainingTables
from fastdiff.tables.reading._numbers import read_numbers
from fastdiff.tables.reading._split_columns import SPLIT_NAME

_FOR_TABLES = ["features", "ignore", "categorical", "time_column", "edge_time_column"]
_FOR_TABLES += ["id", "source", "dest", "weight", "graph", "kinds"]
_INPUTS = ("x", "edge_attr", "edge_type", "edge_weight")


class TrainingTensors(TrainingTables):
    """Nothing is guessed, as each attribute's name gives its role.

    With `as_given`, the features and edges are to reach the model unchanged.
    """

    def __init__(self, graph: PygGraph, options: Options, report: Report, as_given: bool) -> None:
        options.refuse(_FOR_TABLES, "is for tables; change the PyG graph's attributes instead")
        self.level, labels, tasks = _find_labels(graph, options)
        self.as_given = as_given and graph.has_x
        if self.as_given:
            graph.require_complete()
        directed = options.directed
        if directed is None:  # an undirected edge has the mean of its two rows of edge_attr
            keeps_rows = self.as_given and self.level != LINK
            directed = not graph.is_hetero and (keeps_rows or not graph.is_symmetric)
        # As in a Graph, repeats add up.
        has_weights = graph.has_weights or (not graph.is_hetero and graph.has_repeats)
        roles = plain_roles(has_weights, graph.has_batch, graph.kinds)
        network = graph.network(roles, directed, labels, self.level != NODE, options.dialect)
        self.network, nodes, edges = network, network.nodes, network.edges
        labelled = nodes if self.level == NODE else edges
        if nodes.find(SPLIT_NAME) and labelled is edges:
            report.say("left out", "the masks of the nodes, as only masks of the edges split those")
        self.targets = [
            target_of_numbers(name, read_numbers(labelled, name), tasks[name]) for name in labels
        ] or [LINK_TARGET]
        self.of_nodes = Columns([], graph.node_values(nodes))
        self.of_edges = Columns([], graph.edge_values(edges))
        if self.level == LINK:
            reason = "they would show the hidden links"
            self.of_edges = Columns([], {}, dict.fromkeys(self.of_edges.values, reason))
        for name in labels:
            labelled.reject(read_numbers(labelled, name).invalid, "is not a number", name)
        report.problems([nodes, edges], stop=not options.skip_invalid)

        self.choice, self.plan = (
            ColumnChoice(options, [nodes, edges]),
            SplitPlan.read(options, labelled, ()),
        )
        if roles.weight:
            self._find_weight(edges, roles, self.choice)  # which refuses a copy of the target
        if options.directed is None:
            self._direct_by_labels(report)
        self.node_time = self.times = None
        self._find_units(labelled)


def _find_labels(
    graph: PygGraph, options: Options
) -> tuple[str, dict[str, np.ndarray], dict[str, str]]:
    """The level, the columns of labels, and each one's task."""
    if options.task == "link":
        return LINK, {}, {}
    if options.split == "time":
        raise ValueError("a PyG graph has no times; give it masks instead of --split time")
    levels, columns, tasks = set(), dict[str, np.ndarray](), dict[str, str]()
    for name, asked in options.tasks_of(options.target or ["y"]).items():
        if name in _INPUTS:
            raise ValueError(f"{name} is an input, so it cannot be the target; rename it")
        if (y := graph.labels(name)) is None:
            raise ValueError(f"the graph needs {name} with one row per node, edge or graph")
        task, has_signs = _task(name, y, asked)
        named = y.columns(name, task == "classification" and not has_signs)
        levels.add(EDGE if y.of_edges else NODE)
        columns |= named
        tasks |= dict.fromkeys(named, task)
    if len(levels) > 1:
        raise ValueError("--target names attributes of both the nodes and the edges")
    return levels.pop(), columns, tasks


def _task(name: str, y: Labels, task: str | None) -> tuple[str, bool]:
    """Also whether the labels are -1 and 1."""
    values = set(np.unique(y.values[~np.isnan(y.values)])[-4:].tolist())
    is_flag = values <= {-1, 0, 1}  # which a loss for yes and no takes as floats
    if y.are_floats and is_flag and {-1, 0} <= values and not task:
        raise ValueError(
            f"{name} holds -1 and 0 as floats; pass task='classification' if -1 means "
            "no label, and else task='regression'"
        )
    usual = "regression" if y.are_floats and not is_flag else "classification"
    return task or usual, values == {-1, 1}
