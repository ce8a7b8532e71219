"""Which column of a table of nodes holds the ids, and whether its first line is a node."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from fastdiff.tables.reading._layout import cell_shape
from fastdiff.tables.reading._roles import (
    FRACTION,
    ID_NAMES,
    INTEGER,
    MOST_CANDIDATES,
    SAMPLE,
    sample_cells,
    share_among,
    typed_column,
    word_heads_numbers,
)
from fastdiff.tables.reading._spelling import (
    fullmatch,
    is_id_name,
    listing,
    name_key,
    whole_numbers,
)
from fastdiff.tables.reading._table import Table

_DISTINCT = 0.9  # of the cells in a column of ids


def named_id(nodes: Table) -> str | None:
    return nodes.id or typed_column(nodes, "id") or nodes.find(*ID_NAMES)


def id_candidates(nodes: Table) -> list[str]:
    named = [nodes.id, typed_column(nodes, "id"), *map(nodes.find, ID_NAMES)]
    alike = [column for column in nodes.columns if is_id_name(column)]
    first = next((column for column in nodes.columns if nodes.header[column]), None)
    return [c for c in dict.fromkeys([*named, *alike, first, nodes.columns[0]]) if c is not None]


def find_id(
    nodes: Table,
    ends: Sequence[tuple[Table, str]],
    graph: str | None,
    taken: Collection[str],
    usual: Collection[str] = (),
) -> str:
    """The likeliest name among the columns in which the edges' `ends` are found.

    `usual` are the columns of ids in other tables of nodes.
    """
    samples, graph = [sample_cells(*end) for end in ends], nodes.find(graph or "")
    free = [column for column in nodes.columns if column not in taken and column != graph]
    as_ends = [nodes.find(column) for table, column in ends if table.header[column]]
    named = {typed_column(nodes, "id"), *map(nodes.find, ID_NAMES)}
    likely = [c for c in dict.fromkeys([*as_ends, *id_candidates(nodes)]) if c and c in free]

    def share(column: str) -> float:
        """0 for a column like age, some of whose values are ids by chance."""
        texts = whole_numbers(nodes.text(column))
        keys = nodes.text(graph) + "/" + texts if graph else texts
        if column not in named and keys.nunique() < _DISTINCT * len(keys):
            return 0.0
        shares = [share_among(sample, texts) for sample in samples]
        is_named = column in named or is_id_name(column) or not nodes.header[column]
        return float(np.mean(shares)) if is_named or max(shares) > 0.5 else 0.0

    def could_be_ids(column: str) -> bool:
        """Guards against a column such as a rank, which matches edges that count the rows."""
        texts = nodes.text(column)
        return texts.is_unique and not fullmatch(whole_numbers(texts), INTEGER).all()

    for candidates in (likely, filter(could_be_ids, free)):
        shares = {column: share(column) for column in candidates}
        if best := max(shares.values(), default=0):
            return next(column for column in shares if shares[column] >= 0.9 * best)
    if usual and (column := nodes.find(*usual, *ID_NAMES[:3])):  # of nodes without an edge
        return column
    raise ValueError(
        f"no column of {nodes.name} holds the ids that {ends[0][0].name} uses, such as "
        f"{listing(map(repr, samples[0].head(3)))}, once each; name the columns with --id, "
        "--source and --dest, or add a column id if the edges count the rows"
    )


def starts_with_node(nodes: Table, edges: Sequence[Table], names: Collection[str]) -> bool:
    """Whether the first line is a row, as its cells are like those below or its id is in use."""
    heads = nodes.header_cells
    keys = {name_key(name) for name in names if not name.isdecimal()}
    if not nodes.header_line or not heads[0] or keys & set(map(name_key, heads)):
        return False
    columns = nodes.columns[:MOST_CANDIDATES] + nodes.columns[-1:]
    below = whole_numbers(nodes.text(columns[0]))
    is_counted = heads.tolist() == [*map(str, range(len(heads)))]  # as pandas names columns
    if is_counted and (len(heads) > 2 or (below == "0").any()):
        return False
    if re.fullmatch(INTEGER, heads[0]) and fullmatch(below, INTEGER).any():
        return True
    if word_heads_numbers(nodes, columns[:1]):
        return False
    if any((t.text(c) == heads[0]).any() for t in edges for c in t.columns[:3]):
        return True
    if word_heads_numbers(nodes, columns):
        return False
    return bool(
        fullmatch(heads, FRACTION).any()
        or (re.search(r"\d", heads[0]) and cell_shape(heads[0]) in map(cell_shape, below[:SAMPLE]))
        or any(nodes.header[c] and (nodes.text(c) == nodes.header[c]).sum() > 1 for c in columns)
    )
