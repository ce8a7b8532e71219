"""All that is given as nodes and edges, as one table of each, with the roles of their columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fastdiff.tables.reading._combine import add_columns, id_keys, join, stack
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._edge_ends import find_ends, names_its_ends
from fastdiff.tables.reading._kinds import Ends, Ids, assign_kinds
from fastdiff.tables.reading._matrices import number_as
from fastdiff.tables.reading._node_ids import find_id, id_candidates, named_id, starts_with_node
from fastdiff.tables.reading._read import Source, read_table
from fastdiff.tables.reading._roles import EDGE_NAMES, ID_NAMES, Roles
from fastdiff.tables.reading._spelling import category_keys
from fastdiff.tables.reading._table import TEXT, Table

# A mapping's keys are kinds of node, or for edges (source kind, relation, dest kind).
Sources: TypeAlias = Source | Sequence[Source] | Mapping[Any, Source]

KIND = "node_kind"


@dataclass(frozen=True)
class ReadHints:
    """What the user has said, and in prediction the roles that the run was `trained` with."""

    dialect: Dialect
    roles: Roles
    names: Collection[str] = ()  # that a header is likely to have
    taken: Collection[str] = ()  # by a role other than that of ids
    trained: Roles | None = None


def each_source(sources: Sources | None) -> list[Source]:
    if isinstance(sources, Mapping):
        return list(sources.values())
    return [] if sources is None else [*sources] if isinstance(sources, list | tuple) else [sources]


def read_graph(
    nodes: Sources | None, edges: Sources | None, hints: ReadHints
) -> tuple[Table | None, Table, Roles]:
    given, trained = hints.roles, hints.trained
    node_tables, edge_tables = _read_all(nodes, edges, hints)
    node_tables = [_with_first_row(table, edge_tables, hints) for table in node_tables]
    of_graphs = [table for table in node_tables if _is_of_graphs(table, hints)]
    node_tables = [table for table in node_tables if all(table is not each for each in of_graphs)]
    for table in edge_tables:
        if table.numbers is not None and node_tables:
            _number_edges(table, node_tables, hints)
    ends = _find_all_ends(edge_tables, node_tables, hints, has_flags=True)
    ids = _find_all_ids(node_tables, ends, hints)
    kinds = assign_kinds(ids, ends, given.kinds, trained)

    joined, id_ = _join_nodes(ids, given.graph, bool(kinds))
    stacked, source, dest = _stack_edges(ends)
    for table in of_graphs:
        column = table.require(str(given.graph), "--graph")
        if joined is not None:
            joined = add_columns(joined, joined.require(column, "--graph"), table, column)
        else:
            stacked = add_columns(stacked, stacked.require(column, "--graph"), table, column)
    return (
        joined,
        stacked,
        replace(given, id=id_ or given.id, source=source, dest=dest, kinds=kinds),
    )


def read_pairs(sources: Sources, ids: pd.Series, hints: ReadHints) -> tuple[Table, str, str]:
    """Pairs of the nodes `ids`, and the columns of their two ends."""
    known = Table.of_frame("the graph", pd.DataFrame({"id": ids}), hints.dialect)
    tables = _read_each(sources, "pairs", hints)
    ends = _find_all_ends(tables, [known], replace(hints, roles=Roles()), has_flags=False)
    assign_kinds([], ends, None, hints.trained)
    return _stack_edges(ends)


def _read_each(sources: Sources | None, role: str, hints: ReadHints) -> list[Table]:
    trained = hints.trained or Roles()
    of_role = (
        [trained.id, *ID_NAMES] if role == "nodes" else [trained.source, trained.dest, *EDGE_NAMES]
    )
    names = [*hints.names, *filter(None, of_role)]
    tables = [read_table(source, role, names, hints.dialect) for source in each_source(sources)]
    for key, table in zip(sources if isinstance(sources, Mapping) else (), tables, strict=False):
        words = [key] if isinstance(key, str) else list(key)
        if len(words) != (1 if role == "nodes" else 3):
            form = "kinds" if role == "nodes" else "(source kind, relation, dest kind)"
            raise ValueError(f"the keys of {role} must be {form}, got {key!r}")
        table.name = f"the {' '.join(words)} table"
        table.given_kinds = words[::2]
        if role == "edges" and len(tables) > 1 and not table.find("relation"):
            table.add("relation", " ".join(words))
    return tables


def _read_all(
    nodes: Sources | None, edges: Sources | None, hints: ReadHints
) -> tuple[list[Table], list[Table]]:
    """A whole graph under either name gives both tables, unless the other is given too."""
    node_tables, edge_tables = (
        _read_each(nodes, "nodes", hints),
        _read_each(edges, "edges", hints),
    )
    if not edge_tables:
        edge_tables = [table for table in node_tables if table.nodes is not None]
        node_tables = [table for table in node_tables if table.nodes is None]
    if not edge_tables:
        raise ValueError("a graph needs its edges; pass --edges")
    graph = hints.roles.graph
    if graph and all(t.nodes is not None and not t.nodes.find(graph) for t in edge_tables):
        edge_tables = [_as_many_graphs(edge_tables, graph)]
    node_tables = [table if table.nodes is None else table.nodes for table in node_tables]
    named = {table.name for table in node_tables}
    of_graphs = [t.nodes for t in edge_tables if t.nodes is not None and t.name not in named]
    node_tables += [table for table in of_graphs if len(table.columns) > 1 or not node_tables]
    return node_tables, edge_tables


def _as_many_graphs(graphs: list[Table], column: str) -> Table:
    """Whole graphs as one, with their numbers in `column` and their attributes at their nodes."""
    nodes = []
    for number, edges in enumerate(graphs):
        assert edges.nodes is not None
        edges.add(column, number)
        for name, value in (edges.attributes | {column: number}).items():
            edges.nodes.add(name, value)
        nodes.append((edges.nodes, {"id": "id"}))
    whole = _stack_edges([(Ids(edges, "source"), Ids(edges, "dest")) for edges in graphs])[0]
    whole.nodes = stack(nodes)
    whole.nodes.id = "id"
    return whole


def _with_first_row(table: Table, edges: Sequence[Table], hints: ReadHints) -> Table:
    names = [*hints.names, (hints.trained or Roles()).id or "id", *ID_NAMES]
    return table.with_header_as_row() if starts_with_node(table, edges, names) else table


def _is_of_graphs(table: Table, hints: ReadHints) -> bool:
    """Whether it has a row per graph, and no column of node ids."""
    column = table.find(hints.roles.graph or "")
    if column is None or table.find(hints.roles.id or "", *ID_NAMES[:3]) not in (None, column):
        return False
    return len(table) > 1 and table.text(column).is_unique


def _number_edges(matrix: Table, nodes: list[Table], hints: ReadHints) -> None:
    """Ties the rows of an adjacency matrix to the nodes' ids."""
    assert matrix.numbers is not None
    nodes = [table for table in nodes if table.numbers is None] or nodes
    first, asked = nodes[0], hints.roles.id or (hints.trained and hints.trained.id)
    named = first.find(asked or "") or named_id(first)
    for column in [named] if named else id_candidates(first):
        ids = pd.concat([t.text(c) for t in nodes if (c := t.find(column))]).drop_duplicates()
        is_id = named or (
            first.text(column).is_unique and column not in map(first.find, hints.taken)
        )
        if is_id and number_as(matrix, ["source", "dest"], ids, may_order=bool(named)):
            first.id = column
            return
    if named or len(first) != len(matrix.numbers):
        count = len(matrix.numbers)
        raise ValueError(
            f"{matrix.name} is a matrix of {count:,} nodes, but {first.name} has {len(first):,} "
            f"rows; give it a row for each, in order, or ids from 0 to {count - 1}"
        )
    first.id = first.add("id", np.array(matrix.numbers))
    matrix.notes.append("its rows are the nodes in the order of their table")


def _find_all_ends(
    tables: Sequence[Table], nodes: Sequence[Table], hints: ReadHints, has_flags: bool
) -> list[Ends]:
    """The columns of each file's ends: by the flags, else as in training, else detected."""
    trained, found = hints.trained or Roles(), []
    names = [trained.source or "", trained.dest or ""]
    places = [name.removeprefix("column ") for name in names]
    flagged = [name for name in (hints.roles.source, hints.roles.dest) if name]
    fit = [all(name.isdecimal() or table.find(name) for name in flagged) for table in tables]
    for table, has_columns in zip(tables, fit, strict=True):
        given = hints.roles
        if any(fit) and not has_columns:  # the flags are for another of the files
            given = replace(given, source=None, dest=None)
        if all(names) and all(map(table.find, names)):
            given = replace(given, source=given.source or names[0], dest=given.dest or names[1])
        elif has_flags and _are_chosen_places(names) and not names_its_ends(table):
            given = replace(given, source=given.source or places[0], dest=given.dest or places[1])
        edges, roles = find_ends(table, nodes, given, hints.names, has_flags)
        ends = Ids(edges, str(roles.source)), Ids(edges, str(roles.dest))
        for end, kind in zip(ends, table.given_kinds, strict=False):
            end.set_kind(kind)
        found.append(ends)
    return found


def _are_chosen_places(ends: list[str]) -> bool:
    """Whether the ends were other columns than the first two of a file without a header."""
    is_place = all(re.fullmatch(r"column \d+", end) for end in ends)
    return is_place and ends != ["column 1", "column 2"]


def _find_all_ids(tables: Sequence[Table], ends: Sequence[Ends], hints: ReadHints) -> list[Ids]:
    asked, trained = hints.roles.id, hints.trained
    columns = [(end.table, end.column) for pair in ends for end in pair]
    if asked and tables and not any(table.find(asked) for table in tables):
        raise tables[0].lacks([asked], "--id")
    found: list[Ids] = []
    for table in tables:
        column = table.find(asked or "") or table.id or (trained and table.find(trained.id or ""))
        if not column and trained and trained.id and len(tables) == 1 and not trained.kinds:
            raise table.lacks([trained.id], "the ids; --id names another column")
        if not column:
            table.require_rows()
            taken = [each for name in hints.taken if (each := table.find(name))]
            others = [ids.column for ids in found]
            column = find_id(table, columns, hints.roles.graph, taken, others)
        found.append(Ids(table, column))
        for kind in table.given_kinds:
            found[-1].set_kind(kind)

    listed = [ids.table.text(ids.column) for ids in found if ids.table.numbers is None]
    for ids in found:
        if ids.table.numbers is not None:  # a matrix of features
            used = listed or [table.text(column) for table, column in columns]
            known = pd.concat(used).drop_duplicates()
            if not number_as(ids.table, [ids.column], known, may_order=bool(listed)):
                raise ValueError(
                    f"{ids.table.name} has {len(ids.table):,} rows without ids, which fit neither "
                    "the rows of another table of nodes nor ids that count from 0 or 1"
                )
    return found


def _join_nodes(
    ids: list[Ids], graph: str | None, has_kinds: bool
) -> tuple[Table | None, str | None]:
    if not ids:
        return None, None
    kinds = {str(each.table.kinds.get(each.column)) for each in ids}
    name = "id" if len(kinds) > 1 else ids[0].column
    keys = []
    for each in ids if len(ids) > 1 else ():
        key = id_keys(each.table, each.column)
        scope = pd.Series(each.table.kinds[each.column], key.index) + " " if has_kinds else ""
        if graph and all(other.table.find(graph) for other in ids):
            scope = scope + category_keys(each.table.text(str(each.table.find(graph)))) + "/"
        keys.append((scope + key).astype(TEXT).where(key != "", ""))
    table = join([(each.table, {each.column: name}) for each in ids], keys)
    if len(kinds) > 1:
        table.add(KIND, table.kinds[name])
    return table, name


def _stack_edges(ends: Sequence[Ends]) -> tuple[Table, str, str]:
    kinds = {tuple(end.table.kinds.get(end.column) for end in pair) for pair in ends}
    names = ["source", "dest"] if len(kinds) > 1 else [end.column for end in ends[0]]
    table = stack([(s.table, {s.column: names[0], d.column: names[1]}) for s, d in ends])
    declared = {source.table.directed for source, _ in ends} - {None}
    table.directed = all(declared) if declared else None
    return table, names[0], names[1]
