"""Cells that hold several values: a vector such as [0.5, 1.2], or tokens such as Action|Comedy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from fastdiff.tables.reading._dates import looks_like_dates
from fastdiff.tables.reading._memory import MAX_COLUMNS, check_fits
from fastdiff.tables.reading._numbers import is_blank, parse_both_marks
from fastdiff.tables.reading._spelling import category_keys, fullmatch
from fastdiff.tables.reading._table import Table, as_text, text_blocks

VECTOR, TOKENS = "vector", "tokens"

_SAMPLE, _SAMPLE_CHARACTERS = 1000, 1 << 18
_WRAPPING = r"^(?:array|tensor|c)?[\[({\s]+|[\])}\s]+$|np\.\w+\(|\)"
_BRACKETED = r"(?s)(?:array\(|tensor\()?[\[{].*[\]}]\)?|c?\(.*, .*\)"
_NUMBER = r"[+-]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|none|null|na)|\.\.\."
_FEW = 0.1  # of the cells
_BYTES_PER_ITEM = 60


@dataclass(frozen=True)
class Lists:
    """The cells' `items` end to end, as texts or as numbers, and how many each cell has."""

    items: pd.Series
    lengths: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def usual_length(self) -> int:
        return int(np.bincount(self.lengths[self.lengths > 0], minlength=1).argmax())

    def numbers(self) -> np.ndarray:
        if self.items.dtype.kind in "iufb":
            return self.items.to_numpy(float, na_value=np.nan)
        point, comma = parse_both_marks(self.items)
        has_commas = self.items.str.contains(",", regex=False).any()
        return comma if has_commas and np.isnan(comma).sum() <= np.isnan(point).sum() else point


def list_kinds(table: Table, columns: list[str]) -> dict[str, str]:
    """VECTOR or TOKENS, for each of the columns that holds lists."""
    sample = table.frame.iloc[:: 1 + len(table) // _SAMPLE]
    kinds = sample.dtypes.to_dict()
    native = [c for c in columns if kinds[c].kind == "O" and _holds_objects(table.frame[c])]
    written = [c for c in columns if kinds[c].kind == "O" and c not in native]
    has_signs = [
        found
        for texts, count in text_blocks([sample[column] for column in written])
        for found in texts.str.contains(r"[|;,\[{ ]").to_numpy(bool).reshape(count, -1).any(1)
    ]
    found = {column: _kind_of_lists(_of_objects(table, column)) for column in native}
    for column in np.compress(has_signs, np.array(written, dtype=object)):
        found[column] = _kind_of_texts(table, column)
    return {column: kind for column, kind in found.items() if kind}


def read_lists(table: Table, column: str) -> Lists:
    if _holds_objects(table.frame[column]):
        return _of_objects(table, column)
    texts = table.text(column)
    check_fits(f"{column} of {table.name}", _BYTES_PER_ITEM / 4 * texts.str.len().sum())
    return _split(texts.mask(is_blank(table, texts), ""))


def read_vectors(table: Table, column: str, length: int | None = None) -> np.ndarray:
    """[rows, length], NaN where a cell is blank. A cell of another length is an invalid row."""
    lists = read_lists(table, column)
    length, values = length or lists.usual_length, lists.numbers()
    if length > MAX_COLUMNS:
        raise ValueError(
            f"{column} holds {length:,} numbers, but a vector may have {MAX_COLUMNS:,}"
        )
    check_fits(f"{column} of {table.name}", 16 * len(table) * length)
    is_wrong, is_invalid = lists.lengths != length, ~np.isfinite(values)
    if lists.items.dtype.kind in "iufb":
        is_invalid = np.isinf(values)
    elif is_invalid.any():
        if (is_cut := (lists.items == "...").to_numpy()).any():
            reason = "was cut short with ... when it was printed; save it as a list, or as Parquet"
            raise table.error(int(lists.rows[is_cut.argmax()]), f"{column} {reason}")
        is_invalid[is_invalid] = ~is_blank(table, lists.items[is_invalid])
    is_wrong[lists.rows[is_invalid]] = True
    table.reject(is_wrong & (lists.lengths > 0), f"is not a vector of {length:,} numbers", column)
    vectors = np.full((len(table), length), np.nan, order="F")
    vectors[~is_wrong] = values[np.repeat(~is_wrong, lists.lengths)].reshape(-1, length)
    return vectors


def _holds_objects(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.StringDtype) or (first := cells.first_valid_index()) is None:
        return False
    cell = cells[first]
    return isinstance(cell, list | tuple | set | frozenset) or getattr(cell, "ndim", 0) > 0


def _of_objects(table: Table, column: str) -> Lists:
    cells = [
        _flat(cell) if is_known else ()
        for cell, is_known in zip(table.frame[column], table.frame[column].notna(), strict=True)
    ]
    items = pd.Series(np.concatenate([cell for cell in cells if len(cell)] or [np.empty(0)]))
    lengths = np.array([len(cell) for cell in cells], dtype=int)
    return Lists(items if items.dtype.kind in "iufb" else as_text(items), lengths)


def _flat(cell: Any) -> np.ndarray:
    try:
        return np.ravel(list(cell) if isinstance(cell, set | frozenset) else cell)
    except ValueError:  # lists of several lengths are items themselves
        return np.array([str(item) for item in cell])


def _split(texts: pd.Series) -> Lists:
    """At the first of bars, semicolons and commas that the column has, and else at spaces."""
    is_bracketed = fullmatch(texts, _BRACKETED)
    bare = texts.mask(is_bracketed, texts.str.replace(_WRAPPING, "", regex=True))
    sign = next((sign for sign in "|;," if bare.str.contains(sign, regex=False).any()), None)
    if sign == "," and fullmatch(bare, r"(?:-?\d+(?:,\d+)?(?: |$))*").all():
        sign = None if bare.str.contains(" ", regex=False).any() else sign  # decimal commas
    if sign is None and bare.str.contains(r"^[^'\"\d.+-]").any():
        sign = "|"  # each cell is one token, such as Science Fiction
    pattern = f"[{sign}]" if sign else r"['\"]\s+['\"]" if bare.str.match("['\"]").any() else r"\s+"
    cells = pyarrow.array(bare.where(bare != ""), pyarrow.large_string())
    parts = pyarrow.compute.split_pattern_regex(cells, pattern)
    lengths = np.asarray(pyarrow.compute.list_value_length(parts).fill_null(0), dtype=int)
    items = as_text(pyarrow.compute.list_flatten(parts).to_pandas()).str.strip("'\"")
    return Lists(items, lengths)


def _kind_of_texts(table: Table, column: str) -> str | None:
    texts = table.text(column)
    texts = texts[~is_blank(table, texts)]
    texts = texts.iloc[:: 1 + len(texts) // _SAMPLE].reset_index(drop=True)
    texts = texts[: max(20, int((texts.str.len().cumsum() < _SAMPLE_CHARACTERS).sum()))]
    if texts.empty or looks_like_dates(texts):
        return None
    lists = _split(texts)
    if fullmatch(texts, _BRACKETED).mean() > 0.5 and not texts.str.contains(":").any():
        return _kind_of_lists(lists)
    if (lists.lengths > 1).mean() < _FEW and not texts.str.contains("|", regex=False).any():
        return None
    if fullmatch(lists.items, _NUMBER).mean() < 1 - _FEW:
        return TOKENS if _are_tokens(texts, lists) else None
    is_whole = fullmatch(lists.items, r"\d+").all()
    if is_whole and lists.lengths.max() <= 4 and texts.str.contains(r"\d \d").any():
        return None  # a telephone number, or thousands
    if np.isnan(parse_both_marks(texts)).all(0).mean() >= _FEW:
        return _kind_of_lists(lists)
    return TOKENS if is_whole and _are_index_lists(table, column, lists) else None


def _kind_of_lists(lists: Lists) -> str | None:
    if not len(lists.items):
        return None
    if lists.items.dtype.kind not in "iufb" and fullmatch(lists.items, _NUMBER).mean() < 0.5:
        return TOKENS
    values, lengths = lists.numbers(), lists.lengths[lists.lengths > 0]
    if (values % 1 > 0).any():
        return VECTOR
    is_even = (lengths == lists.usual_length).mean() > 1 - _FEW
    is_sorted = _rises(values, lists.rows).all() and lists.usual_length > 2
    return VECTOR if is_even and not is_sorted else TOKENS


def _are_tokens(texts: pd.Series, lists: Lists) -> bool:
    """Tells tokens from prose and names, whose parts are long or hardly repeat."""
    if lists.items.str.count(" ").mean() >= 2:
        return False
    repeats = 2 * category_keys(lists.items).nunique() <= len(lists.items)
    if texts.str.contains("[|;]").any():
        return bool(repeats or (lists.lengths > 1).mean() >= _FEW)
    return bool(repeats and np.ptp(lists.lengths))


def _are_index_lists(table: Table, column: str, lists: Lists) -> bool:
    """Whether cells like 120,455,801 are lists, though they would pass for one number each."""
    if table.dialect.decimal or lists.lengths.max() < 3:
        return False
    rises = _rises(lists.numbers(), lists.rows)
    is_later = np.diff(lists.rows, prepend=-1) == 0
    # A tenth of the groups of thousands start with a zero, and half are below the one before.
    if lists.items[is_later].str.startswith("0").any():
        return False
    firsts = lists.items[~is_later]
    if len(rises) >= 20 and rises.all() and (firsts.str.len() == 3).mean() > 0.5:
        return True
    if is_later.sum() < 60:
        return False
    raise ValueError(
        f"{column} of {table.name} may hold lists, or numbers with commas between thousands; pass "
        f"--categorical {column} for lists, or --decimal point for numbers"
    )


def _rises(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (np.diff(values) > 0)[np.diff(rows) == 0]
