"""Reading the nodes and edges tables, for training and for prediction alike."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fastdiff.tables._options import Options
from fastdiff.tables._report import Report
from fastdiff.tables.reading._graph_input import ReadHints
from fastdiff.tables.reading._network import ABSENT, Network
from fastdiff.tables.reading._roles import Roles
from fastdiff.tables.reading._spelling import counted, listing
from fastdiff.tables.reading._table import Table


def hints_of(
    options: Options, names: Iterable[str] = (), trained: Roles | None = None
) -> ReadHints:
    taken = [*options.target, options.split_column, options.time_column]
    expected = [*options.expected_names, *names]
    return ReadHints(options.dialect, options.roles, expected, list(filter(None, taken)), trained)


def report_tables(report: Report, nodes: Table | None, edges: Table, roles: Roles) -> None:
    report.table("nodes", nodes, id=roles.id, graph=roles.graph)
    report.table("edges", edges, source=roles.source, dest=roles.dest, weight=roles.weight)


def report_network(report: Report, network: Network, dated: bool = False) -> None:
    pairs, nodes, edges = network.links, network.nodes, network.edges
    kind = "directed edge" if network.directed else "undirected edge"
    isolated = network.size - np.count_nonzero(np.bincount(pairs.ravel()))
    facts = [counted(network.size, "node"), counted(pairs.shape[1], kind), f"{isolated:,} isolated"]
    if network.batch is not None:
        facts.insert(0, counted(len(np.unique(network.batch)), "graph"))
    if network.kinds:
        sizes = zip(
            network.kinds,
            np.bincount(network.kind_of_node, minlength=len(network.kinds)),
            strict=True,
        )
        facts[-3] += f" ({listing(f'{size:,} {kind}' for kind, size in sizes)})"
    if repeats := int(network.usable.sum()) - pairs.shape[1]:
        facts.append(f"{counted(repeats, 'repeated edge')} merged")
    if nodes is not None and (
        kept := int((network.node_of_row[~nodes.valid_rows] != ABSENT).sum())
    ):
        facts.append(f"{counted(kept, 'invalid node row')} kept, with the bad cells as missing")
    report.say("graph", ", ".join(facts))
    if nodes is None:
        return

    rows = np.bincount(network.node_of_row[network.node_of_row != ABSENT], minlength=network.size)
    dangling = counted(int(network.dangling.sum()), "dangling edge")
    has_table = [kind not in network.unlisted_kinds for kind in network.kinds]
    is_unlisted = (rows == 0) & np.append(has_table, True).astype(bool)[network.kind_of_node]
    if unlisted := int(is_unlisted.sum()):
        count = int(is_unlisted[network.ends[:, network.usable]].any(0).sum())
        dangling = f"{counted(count, 'dangling edge')} kept, adding {counted(unlisted, 'node')}"
    elif network.dangling.any():
        first = int(network.dangling.argmax())
        end = network.roles.source if network.ends[0, first] == ABSENT else network.roles.dest
        name = edges.frame[end].iloc[first]
        dangling += f" dropped, such as {edges.place(first)} ({str(name)!r} is no node)"
    duplicates = counted(int((rows > 1).sum()), "duplicate id")
    if (rows > 1).any():
        duplicates += f" ({listing(network.names[rows > 1], 5)}), whose rows are averaged"
        if dated:
            duplicates += " and have the latest of their times"
    report.say("checks", f"{dangling}; {duplicates}")


def check_dangling(network: Network, remedy: str = "", may_be_part: bool = True) -> None:
    """Refuses edges that mostly end outside the nodes table, as their ids may be misspelt.

    If the table `may_be_part` of a larger graph, it is enough that half its nodes have an edge.
    """
    dangling, linked = int(network.dangling.sum()), len(pd.unique(network.links.ravel()))
    is_part = may_be_part and 2 * linked >= network.size
    if network.nodes is not None and 2 * dangling > len(network.edges) and not is_part:
        raise ValueError(
            f"{dangling:,} of {counted(len(network.edges), 'edge')} have an end that "
            f"{network.nodes.name} lacks; pass a table of all the nodes, spell the ids alike in "
            f"both tables, pass --kinds if the ends are of two kinds{remedy}"
        )
