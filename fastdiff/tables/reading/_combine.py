"""Several tables as one: rows under each other, and the rows of one id side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastdiff.tables.reading._numbers import is_blank, parse_both_marks, read_columns
from fastdiff.tables.reading._spelling import (
    category_keys,
    listing,
    name_key,
    normalized,
    whole_numbers,
)
from fastdiff.tables.reading._table import Table, as_text

# A table, and what each of its columns of ids is called in the result.
Part = tuple[Table, dict[str, str]]


def stack(parts: Sequence[Part]) -> Table:
    """Columns are matched by name. A file without a header takes that of a first one as wide."""
    first, frames = parts[0][0], _frames(parts, [_continues(parts[0], part) for part in parts])
    if len(parts) == 1 and list(frames[0].columns) == first.columns:
        return first
    return _table(parts, pd.concat(frames, ignore_index=True), "stacked")


def join(parts: Sequence[Part], keys: Sequence[pd.Series]) -> Table:
    """A row whose key an earlier table has adds its cells to that row. Other rows are stacked."""
    if len(parts) == 1:
        return stack(parts)
    are_more = [
        _continues(parts[0], part) and (part is parts[0] or not key.isin(keys[0]).any())
        for part, key in zip(parts, keys, strict=True)
    ]
    frames = _frames(parts, are_more)
    whole, known, kept = frames[0], keys[0], [np.ones(len(frames[0]), dtype=bool)]
    for (table, ids), frame, key in zip(parts[1:], frames[1:], keys[1:], strict=True):
        is_new = ~key.isin(known).to_numpy() | (key == "").to_numpy()
        if not is_new.all():
            is_again = set(frame.columns) == set(whole.columns)
            filled = _filled(whole, known, table, frame[~is_new], key[~is_new], [*ids.values()])
            whole, is_new = (whole, is_new | True) if is_again else (filled, is_new)
        if is_new.any():
            whole = pd.concat([whole, frame[is_new]], ignore_index=True)
        known = pd.concat([known, key[is_new]], ignore_index=True)
        kept.append(is_new)
    rows = np.concatenate(kept)
    return _table(parts, whole, "stacked" if rows.all() else "joined by id", rows)


def add_columns(table: Table, column: str, other: Table, other_column: str) -> Table:
    """`table` with the columns of `other`, which has a row for each value of its `column`."""
    parts = [(table, {column: column}), (other, {other_column: column})]
    frame, more = _frames(parts, [True, False])
    known, keys = (
        category_keys(id_keys(t, c)) for t, c in ((table, column), (other, other_column))
    )
    if not keys.isin(known).any():
        raise ValueError(f"no {other_column} of {other.name} is in {table.name}")
    rows = np.arange(len(table) + len(other)) < len(table)
    frame = _filled(frame, known, other, more, keys, [column])
    joined = _table(parts, frame, f"joined by {column}", rows)
    joined.kinds, joined.directed = table.kinds, table.directed
    return joined


def id_keys(table: Table, column: str) -> pd.Series:
    return whole_numbers(normalized(table.text(column), "NFKC"))


def _continues(first: Part, part: Part) -> bool:
    places = [[table.columns.index(column) for column in ids] for table, ids in (first, part)]
    return len(first[0].columns) == len(part[0].columns) and places[0] == places[1]


def _frames(parts: Sequence[Part], continues: Sequence[bool]) -> list[pd.DataFrame]:
    """The parts' frames, with one name for the same column and types that allow a blank."""
    spelling: dict[str, str] = {}
    frames: list[pd.DataFrame] = []
    is_mixed = len({table.separator for table, _ in parts}) > 1
    id_types = {str(table.frame[column].dtype) for table, ids in parts for column in ids}
    is_bare = [not any(table.header.values()) for table, _ in parts]
    unnamed = sum(bare and not (n and continues[n]) for n, bare in enumerate(is_bare))
    for number, ((table, ids), is_more) in enumerate(zip(parts, continues, strict=True)):
        names = []
        for place, (column, given) in enumerate(table.header.items()):
            if column in ids:
                name = ids[column]
            elif number and is_more and is_bare[number]:
                name = frames[0].columns[place]
            elif not given and (unnamed > 1 or (number and not is_more and not is_bare[number])):
                name = f"file {number + 1} {column}"
            else:
                is_taken = name_key(column) in map(name_key, ids.values())
                name = f"{column} (column {place + 1})" if is_taken else column
            name = spelling.setdefault(name_key(name).replace(" ", ""), name)
            names.append(column if name in names else name)
        frame = table.frame.copy(deep=False)
        for column, kind in frame.dtypes.items():
            if column in ids and len(id_types) > 1:
                frame[column] = table.text(column)
            elif kind.kind in "iub":  # as floats, long whole numbers would lose digits
                frame[column] = frame[column].convert_dtypes()
        if is_mixed and table.separator:
            _settle_marks(table, frame, [column for column in table.columns if column not in ids])
        frames.append(frame.set_axis(names, axis=1))
    return frames


def _settle_marks(table: Table, frame: pd.DataFrame, columns: list[str]) -> None:
    """Settles decimal marks before combining, since what 1,250 means depends on its file."""
    mark = "[.,]" if table.separator == ";" else ","
    marked = [column for column in columns if table.text(column).str.contains(mark).any()]
    for column, numbers in read_columns(table, marked).items():
        if not numbers.invalid.any():
            frame[column] = numbers.values


def _filled(
    whole: pd.DataFrame,
    known: pd.Series,
    table: Table,
    frame: pd.DataFrame,
    keys: pd.Series,
    ids: Sequence[str],
) -> pd.DataFrame:
    """`whole` with the cells that the rows of `frame` have for its keys."""
    repeats = keys.duplicated().to_numpy()
    if repeats.any():
        texts = frame.apply(as_text).assign(**{"": keys.array})
        if (differs := repeats & ~texts.duplicated().to_numpy()).any():
            row = int(frame.index[differs.argmax()])
            raise table.error(row, f"{keys[row]!r} has another row, so the files cannot be joined")
        frame, keys = frame[~repeats], keys[~repeats]
    rows = pd.Index(keys).get_indexer(known)
    added = frame.drop(columns=ids).reset_index(drop=True).reindex(rows).reset_index(drop=True)
    shared = [column for column in added.columns if column in whole.columns]
    whole = whole.copy(deep=False)
    for column in shared:
        old, new = as_text(whole[column]), as_text(added[column])
        is_empty = is_blank(table, old)
        agrees = (category_keys(old) == category_keys(new)).to_numpy() | is_blank(table, new)
        agrees |= is_empty | np.isclose(
            parse_both_marks(old)[:, None], parse_both_marks(new), atol=0
        ).any((0, 1))
        if not agrees.all():
            at = int(agrees.argmin())
            raise table.error(
                int(frame.index[rows[at]]),
                f"{column} of {known[at]!r} is {new[at]!r}, but {old[at]!r} in an earlier file; "
                "rename one column, or give other nodes other ids (see --kinds and --graph)",
            )
        if (takes := is_empty & (new != "").to_numpy()).any():
            whole[column] = whole[column].astype(object).mask(takes, added[column].astype(object))
    return pd.concat([whole, added.drop(columns=shared)], axis=1)


def _table(
    parts: Sequence[Part], frame: pd.DataFrame, how: str, rows: np.ndarray | slice = slice(None)
) -> Table:
    """`rows` are those of the parts, end to end, that the frame has."""
    tables = [table for table, _ in parts]
    sizes, names = list(map(len, tables)), [table.name for table in tables]
    lines = np.concatenate([table.lines for table in tables])[rows]
    separators = {table.separator for table in tables}
    separator = separators.pop() if len(separators) == 1 else ","
    name = listing(dict.fromkeys(names), 4).replace(", ", " + ")
    whole = Table(name, list(frame.columns), frame, lines, tables[0].dialect, separator=separator)
    for column in whole.columns:  # one without a name is still found by its place
        whole.header[column] = (tables[0].header.get(column) != "" and whole.header[column]) or ""
    if len(set(names)) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, start=1)]
    whole.origins = pd.Categorical.from_codes(np.repeat(range(len(sizes)), sizes)[rows], names)
    whole.notes = [*dict.fromkeys(note for table in tables for note in table.notes), how]
    places = pd.Index(np.arange(sum(sizes))[rows])
    for table, start in zip(tables, np.cumsum([0, *sizes]), strict=False):
        found = places.get_indexer(np.array(list(table.problems), dtype=int) + start).tolist()
        whole.problems |= {
            r: p for r, p in zip(found, table.problems.values(), strict=True) if r >= 0
        }
    if all(table.kinds for table in tables):
        for name in parts[0][1].values():
            kinds = [table.kinds.get({v: k for k, v in ids.items()}[name]) for table, ids in parts]
            if kinds[0] is not None:
                each = [
                    np.broadcast_to(np.array(k, object), n)
                    for k, n in zip(kinds, sizes, strict=True)
                ]
                whole.kinds[name] = np.concatenate(each)[rows]
    return whole
