"""Which columns hold the two ends of an edge, by their names or by their values."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

import pandas as pd

from fastdiff.tables.reading._dates import looks_like_dates
from fastdiff.tables.reading._node_ids import id_candidates
from fastdiff.tables.reading._roles import (
    END_NAMES,
    FRACTION,
    INTEGER,
    MOST_CANDIDATES,
    SAMPLE,
    WEIGHT_NAMES,
    Roles,
    sample_cells,
    share_among,
    typed_column,
    word_heads_numbers,
)
from fastdiff.tables.reading._spelling import (
    fullmatch,
    is_id_name,
    listing,
    name_words,
    whole_numbers,
)
from fastdiff.tables.reading._table import Table, as_text

_PAIRED_WORDS = (*END_NAMES, ("1", "2"), ("a", "b"), ("x", "y"))
_LARGE_SAMPLE = 100_000
_NOTABLE_OVERLAP = 0.03  # two samples of a million ids share little more


def find_ends(
    edges: Table,
    nodes: Sequence[Table],
    given: Roles,
    taken: Collection[str] = (),
    has_flags: bool = False,
) -> tuple[Table, Roles]:
    """The table, its first line restored if that is an edge, and the roles with its two ends.

    `has_flags` says whether --source and --dest reach this table.
    """
    if len(edges.columns) < 2:
        raise ValueError(f"{edges.name} has one column, but an edge has two ids; see --separator")
    if len(set(edges.header.values())) == 1 and is_id_name(name := edges.columns[0]):
        edges = edges.with_header([f"{name} {place + 1}" for place in range(len(edges.columns))])
    remedy = "head the two columns of node ids with source and dest"
    if has_flags:
        remedy += ", or pass --source and --dest (1 and 2 if there is no header)"
    named = _by_name(edges, given, taken)
    if len(named) > 1:
        ids = _ids_of(nodes, given)
        named = [pair for pair in named if _hold_ids(edges, pair, ids)] or named[:1]
        # Of user1_id and user1_name, the id counts.
        named = [pair for pair in named if is_id_name(pair[0])] or named
        if len({source for source, _ in named}) > 1:
            choices = " or ".join(f"{source} and {dest}" for source, dest in named)
            raise ValueError(f"the ends of {edges.name} may be {choices}; {remedy}")
    if named:
        ends = named[0]
    else:
        ids = _ids_of(nodes, given)
        places = str(given.source), str(given.dest)
        by_place = edges.header_line and all(map(str.isdigit, places))
        has_words = by_place and word_heads_numbers(edges, edges.columns)
        if by_place and (not has_words or _recurs(edges)):
            edges = edges.with_header_as_row()
        elif by_place:
            given = replace(given, source=_at(edges, places[0]), dest=_at(edges, places[1]))
        elif not (given.source and given.dest) and _starts_with_edge(edges, ids, remedy):
            edges = edges.with_header_as_row()
        if given.source and given.dest:
            ends = given.source, given.dest
        elif one := given.source or given.dest:
            have, lack = ("--source", "--dest") if given.source else ("--dest", "--source")
            raise ValueError(f"with {have} {edges.require(one, have)}, also pass {lack}")
        else:
            ends = _by_content(edges, ids, given, taken, remedy)
            if edges.header_line:
                edges.notes.append(f"line {edges.header_line} taken as the header")
    source, dest = edges.require(ends[0], "--source"), edges.require(ends[1], "--dest")
    if source == dest:
        raise ValueError(f"--source and --dest are both {source!r} in {edges.name}")
    if not nodes:
        _reject_units_row(edges, source, dest)
    _reject_size_line(edges, source, dest)
    _check_single_ids(edges, source, dest)
    return edges, replace(given, source=source, dest=dest)


def names_its_ends(edges: Table) -> bool:
    return bool(_by_name(edges, Roles(), ()))


def _at(table: Table, place: str) -> str:
    return table.columns[int(place) - 1] if 0 < int(place) <= len(table.columns) else place


def _by_name(edges: Table, given: Roles, taken: Collection[str]) -> list[tuple[str, str]]:
    """The pairs of columns that are named as ends, the most usual first."""
    if edges.header_line and str(given.source).isdigit() and _recurs(edges):
        return []  # the place of a column, which an id in the first line may equal
    typed = typed_column(edges, "start_id") or "", typed_column(edges, "end_id") or ""
    found = []
    for names in (typed, *END_NAMES):
        source, dest = edges.find(given.source or names[0]), edges.find(given.dest or names[1])
        if source and dest and (names == typed or given.source or given.dest):
            return [(source, dest)]
        if source and dest:
            found.append((source, dest))
    if given.source or given.dest:
        return []
    # Such as node_1 and node_2, or from_account and to_account.
    by_words = {tuple(name_words(name)): column for column, name in edges.header.items()}
    for first, second in _PAIRED_WORDS if not found or len(edges.columns) > 3 else ():
        for words, source in by_words.items():
            other = by_words.get(tuple(second if word == first else word for word in words))
            is_pair = len(words) > 1 and other not in (None, source)
            # Beside other ends, f1 and f2 are features.
            if is_pair and (not found or is_id_name(source)) and _is_header(edges, source, other):
                found.append((source, str(other)))
    others = set(map(edges.find, taken))
    usable = [pair for pair in found if _hold_ids(edges, pair, None)]
    if len(edges.columns) == 2 or (not usable and found and found[0][0] == edges.find("source")):
        return found
    return [pair for pair in usable if not others & set(pair)] or usable


def _hold_ids(edges: Table, columns: Sequence[str], ids: pd.Series | None) -> bool:
    for texts in (sample_cells(edges, column) for column in columns):
        if ids is not None and share_among(texts, ids) > 0.5:
            continue
        if ids is not None or fullmatch(texts, FRACTION).mean() > 0.2:
            return False
        if looks_like_dates(texts.head(MOST_CANDIDATES)):
            return False
    return True


def _is_header(edges: Table, *columns: str | None) -> bool:
    """user_1 and user_2 are an edge above user_7, unless a word heads a column of numbers."""
    shapes = {re.sub(r"\d+", "0", str(column)) for column in columns}
    below = sample_cells(edges, str(columns[0])).str.replace(r"\d+", "0", regex=True)
    return not below.isin(shapes).any() or word_heads_numbers(edges, edges.columns)


def _by_content(
    edges: Table, ids: pd.Series | None, given: Roles, taken: Collection[str], remedy: str
) -> tuple[str, str]:
    has_header = any(edges.header.values())
    others = {edges.find(name) for name in (*taken, *WEIGHT_NAMES, given.weight or "")}
    columns = [column for column in edges.columns if edges.header[column] or not has_header]
    if len(columns) > 2 or ids is None:  # else a name that is taken must be of the nodes table
        spare = [column for column in columns if column not in others]
        # Without a header, a place may be meant for the nodes table.
        columns = columns if ids is not None and not has_header else spare
    if len(columns) > 2:
        columns = [c for c in columns[:MOST_CANDIDATES] if _hold_ids(edges, [c], None)]
    if len(columns) > 2 and has_header:
        named = [
            c for c in columns if is_id_name(c) and name_words(c) not in (["id"], ["edge", "id"])
        ]
        columns = named if len(named) == 2 else columns
    if len(columns) > 2 and ids is not None:
        known = [column for column in columns if _hold_ids(edges, [column], ids)]
        columns = known if has_header or len(known) > 1 else columns
    if len(columns) > 2 and not (has_header and ids is not None):
        columns = _by_overlap(edges, columns)
    if len(columns) != 2:
        raise ValueError(f"{edges.name} has the columns {listing(edges.columns)}; {remedy}")
    return columns[0], columns[1]


def _by_overlap(edges: Table, columns: list[str]) -> list[str]:
    """The two that share their values, beside words. Without a header, else the first two.

    All of them, if the values leave a doubt.
    """
    texts = {column: sample_cells(edges, column, _LARGE_SAMPLE) for column in columns}
    values = {column: set(cells.unique()) - {""} for column, cells in texts.items()}
    words = {column for column in columns if not fullmatch(texts[column], INTEGER).any()}
    overlap = {
        (a, b): len(values[a] & values[b]) / max(len(values[a] | values[b]), 1)
        for a, b in combinations(columns, 2)
    }
    shared = [pair for pair in overlap if overlap[pair] > _NOTABLE_OVERLAP]
    first, second, third = columns[:3]
    if any(edges.header.values()):
        return (
            [*shared[0]] if len(shared) == 1 and set(columns) - words <= {*shared[0]} else columns
        )
    if (texts[third] == "").any() and len(columns) > 3 and overlap[first, third]:
        raise ValueError(
            f"{edges.name} looks like a list of each node's neighbours; if it is, rename it to "
            "end in .adjlist, and else pass --source 1 --dest 2"
        )
    if second in words and not overlap[first, second] and not overlap[second, third]:
        if (first, third) in shared or len(values[second]) == 1:
            return [first, third]
        if third in words and len(values[second]) < len(values[third]):
            return columns
    is_beaten = any(overlap[pair] > 1.25 * overlap[first, second] for pair in shared)
    return columns if is_beaten else columns[:2]


def _check_single_ids(edges: Table, source: str, dest: str) -> None:
    cells = sample_cells(edges, dest)
    if cells.str.contains("[ ,;|]").mean() > 0.3:
        known = sample_cells(edges, source, _LARGE_SAMPLE)
        pieces = as_text(cells.str.split(r"[][ ,;|'\"]+", regex=True).explode())
        if share_among(pieces[pieces != ""], known) > 0.5 > share_among(cells, known):
            raise ValueError(f"{dest} of {edges.name} holds lists of ids; give each edge a row")


def _starts_with_edge(edges: Table, ids: pd.Series | None, remedy: str) -> bool:
    if edges.header_line is None:  # a DataFrame or Parquet, which always has names
        return False
    first = edges.header_cells[:2]
    if fullmatch(first, INTEGER).any() or _recurs(edges):
        return True
    if not _is_header(edges, *edges.columns[:2]):
        return True
    if ids is not None:
        return share_among(first, ids) > 0
    if not word_heads_numbers(edges, edges.columns):
        if any(re.fullmatch(f"{INTEGER}|{FRACTION}", cell) for cell in edges.header.values()):
            return True
        if len(edges.columns) == 2 and not all(map(is_id_name, first)):
            raise ValueError(
                f"{edges.name}: line {edges.header_line} ({', '.join(first)}) may be a header or "
                f"an edge; {remedy}"
            )
    return False


def _reject_units_row(edges: Table, *ends: str) -> None:
    """Rejects a second row of headings, which without a nodes table would become an edge."""
    heads = [whole_numbers(as_text(edges.frame[end].head(SAMPLE))) for end in ends]
    numeric = fullmatch(heads[0], INTEGER) & fullmatch(heads[1], INTEGER)
    if len(numeric) > 2 and not numeric[0] and numeric[1:].all():
        edges.problems[0] = f"{heads[0][0]}, {heads[1][0]} is text, but the other ids are numbers"


def _reject_size_line(edges: Table, source: str, dest: str) -> None:
    """Rejects a first line that gives the numbers of nodes and edges, as some formats do."""
    if len(edges) > MOST_CANDIDATES and not any(edges.header.values()):
        first = [cell for cell in as_text(edges.frame.iloc[0]) if cell]
        if first[-1] == str(len(edges) - 1) and first[0].isdecimal() and len(first) <= 3:
            ids = pd.concat([edges.frame[end].iloc[1:] for end in (source, dest)])
            if ids.nunique() <= int(first[0]) and (len(first) == 3 or not (ids == first[1]).any()):
                edges.problems[0] = f"{' '.join(first)} counts the nodes and the edges"


def _recurs(edges: Table) -> bool:
    """Whether a cell of the first line is among the ids below it."""
    first = list(edges.header.values())[:2]
    return any(first[0] and edges.text(column).isin(first).any() for column in edges.columns[:2])


def _ids_of(nodes: Sequence[Table], given: Roles) -> pd.Series | None:
    found = [(table, table.find(given.id or "")) for table in nodes]
    texts = [
        table.text(c)
        for table, named in found
        for c in ([named] if named else id_candidates(table))
    ]
    return whole_numbers(pd.concat(texts, ignore_index=True)) if texts else None
