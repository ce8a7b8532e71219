"""When each node and each edge appeared."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fastdiff.tables._options import Options
from fastdiff.tables._split_plan import Units
from fastdiff.tables.reading._dates import read_times
from fastdiff.tables.reading._network import Network
from fastdiff.tables.reading._table import Table

_TIME_NAMES = ("time", "timestamp", "date", "datetime", "created at", "created", "since", "year")


def find_time_columns(
    options: Options, nodes: Table | None, edges: Table, spared: Collection[str]
) -> tuple[str | None, str | None]:
    """Of the nodes and of the edges. At least one is there if the split is by time.

    The `spared` columns of the edges are not taken on the strength of a usual name.
    """
    if options.split_method != "time":
        return None, None
    name = options.time_column
    of_nodes = nodes.find(name) if nodes is not None and name else None
    of_edges: str | None
    if options.edge_time_column:
        of_edges = edges.require(options.edge_time_column, "--edge-time-column")
    else:
        usual = [each for each in _TIME_NAMES if of_nodes and edges.find(each) not in spared]
        of_edges = edges.find(str(name), *usual)
    if name and not of_nodes and not edges.find(name):
        raise (edges if nodes is None else nodes).lacks([name], "--time-column")
    return of_nodes, of_edges


@dataclass(frozen=True)
class Times:
    """NaN where a time is not known: such a node or edge is hidden until the test."""

    of_nodes: np.ndarray
    of_edges: np.ndarray  # per row
    is_date: bool

    @classmethod
    def read(
        cls, network: Network, node_column: str | None, edge_column: str | None
    ) -> "Times | None":
        """A node without a time of its own comes with its first edge; no edge before its ends.

        A node of several rows comes with the last, since each adds to its features and its label.
        """
        if not (node_column or edge_column):
            return None
        ends, usable = network.ends, network.usable
        of_nodes, of_edges = np.full(network.size, np.nan), np.full(len(usable), -np.inf)
        kinds = set()
        if edge_column:
            of_edges, is_date = read_times(network.edges, edge_column)
            kinds.add(is_date)
            for end in ends:
                np.fmin.at(of_nodes, end[usable], of_edges[usable])
        if node_column and network.nodes is not None:
            times, is_date = read_times(network.nodes, node_column)
            kinds.add(is_date)
            listed = Units(network.nodes, network.node_of_row, network.size)
            is_listed = ~np.isnan(listed.reduce(np.zeros(len(times)), "min"))
            of_nodes = np.where(is_listed, listed.reduce(times, "max"), of_nodes)
        if len(kinds) > 1:
            raise ValueError(
                f"of the nodes' {node_column} and the edges' {edge_column}, one holds dates and "
                "one numbers; write them alike, or see --edge-time-column"
            )
        return cls(of_nodes, np.maximum(of_edges, of_nodes[ends].max(0)), kinds.pop())
