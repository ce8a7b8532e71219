"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, 12%, $5 or (5)."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._spelling import fullmatch, normalized
from fastdiff.tables.reading._table import TEXT, Table, text_blocks

NOT_APPLICABLE = ("n/a", "#n/a", "nan", "null", "<na>", "nat", "?", "\\n")
_SHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
_DASHES = ("-", "--", "\u2013", "\u2014")
_NO_NUMBER = (*NOT_APPLICABLE, *_SHEET_ERRORS, *_DASHES, "na", "n.a.", "none", ".")
BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_LARGEST = 1e30  # beyond it, squares of differences would overflow
_EVIDENCE_ROWS = 1000


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where a cell is missing or invalid
    invalid: np.ndarray

    @property
    def mostly_valid(self) -> bool:
        """Whether enough cells are numbers. Fractions count tenfold, being rare in categories."""
        valid = self.values[~np.isnan(self.values)]
        return bool(len(valid) + 9 * (valid % 1 != 0).sum() > self.invalid.sum())


def as_numbers(values: np.ndarray, is_empty: np.ndarray, dialect: Dialect) -> Numbers:
    """Without the numbers that stand for none, such as -999, and those too large to be meant."""
    missing = is_empty | np.isin(values, _sentinels(tuple(dialect.missing or ())))
    values = np.where(missing | (abs(values) > _LARGEST), np.nan, values)
    return Numbers(values, np.isnan(values) & ~missing)


@lru_cache(maxsize=1)
def _sentinels(missing: tuple[str, ...]) -> np.ndarray:
    words = [word.lower() for word in missing]
    finite = _parse(pd.Series(words, dtype=TEXT), ".") if words else np.empty(0)
    return np.append(finite, [float(word) for word in words if word in ("inf", "+inf", "-inf")])


def read_numbers(table: Table, column: str, *, booleans: bool = False) -> Numbers:
    """With `booleans`, yes and true are 1, and no and false are 0."""
    return read_columns(table, [column], booleans=booleans)[column]


def read_columns(
    table: Table, columns: Iterable[str], *, booleans: bool = False
) -> dict[str, Numbers]:
    """As `read_numbers`, and much faster than one column after another."""
    found, written = {}, {}
    for column in columns:
        cells = table.frame[column]
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        if cells.dtype.kind in "iuf":
            values = cells.to_numpy(dtype=float, na_value=np.nan)
            found[column] = as_numbers(values, np.isnan(values), table.dialect)
        else:
            written[column] = cells

    names = iter(written)
    for block, count in text_blocks(list(written.values())):
        codes, distinct = pd.factorize(block)
        texts = _tidied(pd.Series(distinct))
        if booleans:
            texts = texts.replace(BOOLEANS)
        point, comma, is_empty = _parse(texts, "."), _parse(texts, ","), is_blank(table, texts)
        for cell_codes in codes.reshape(count, len(table)):
            column, used = next(names), pd.unique(cell_codes)
            shown = _shown_mark(point[used], comma[used])
            mark = _choose_mark(table, column, shown, point[cell_codes], comma[cell_codes])
            values = (comma if mark == "," else point)[cell_codes]
            found[column] = as_numbers(values, is_empty[cell_codes], table.dialect)
    return found


def _choose_mark(
    table: Table, column: str, shown: str | None, point: np.ndarray, comma: np.ndarray
) -> str | None:
    """`point` and `comma` are the values by each mark, and `shown` is the one that reads more."""
    if not (doubtful := abs(point - comma) > 0).any():
        return shown
    asked = table.dialect.decimal_mark
    if asked and shown not in (None, asked):
        unread = np.isnan(comma if asked == "," else point) & ~np.isnan(np.fmax(point, comma))
        if unread.sum() > doubtful.sum():
            raise _mark_error(table, column, unread, "does not fit --decimal")
    return asked or shown or _infer_mark(table, column, doubtful)


def parse_both_marks(texts: pd.Series) -> np.ndarray:
    """[2, texts]: their values with a decimal point and with a decimal comma, or NaN."""
    codes, distinct = pd.factorize(texts)
    tidied = _tidied(pd.Series(distinct))
    return np.stack([_parse(tidied, mark) for mark in ".,"])[:, codes]


def is_blank(table: Table, texts: pd.Series) -> np.ndarray:
    """Which of the table's `texts` mean no value, where they cannot be a category."""
    words = map(str.lower, table.dialect.missing or ())
    return texts.str.lower().isin(["", *_NO_NUMBER, *words]).to_numpy()


def _infer_mark(table: Table, column: str, doubtful: np.ndarray) -> str:
    """The decimal mark of a column whose numbers all look like 1,234 or 1.234.

    Another column only confirms the mark that goes with the separator: its 1,2 may be a list.
    """
    if table.decimal_marks is None:
        heads = [cells for _, cells in table.frame.head(_EVIDENCE_ROWS).items()]
        table.decimal_marks = set()
        for block, count in text_blocks([h for h in heads if h.dtype.kind not in "iuf"]):
            marks = map(_shown_mark, *parse_both_marks(block).reshape(2, count, -1))
            table.decimal_marks.update(filter(None, marks))
    has_comma = "," in table.text(column).iloc[doubtful.argmax()]
    if table.separator == ";":
        if has_comma and table.decimal_marks == {","}:
            return ","
    elif table.decimal_marks == {"."} or not (has_comma or table.decimal_marks):
        return "."
    reason = "may be a decimal mark or separate thousands; pass --decimal comma or --decimal point"
    raise _mark_error(table, column, doubtful, reason)


def _mark_error(table: Table, column: str, rows: np.ndarray, reason: str) -> ValueError:
    row = int(rows.argmax())
    return table.error(row, f"the mark in {column} {table.text(column)[row]!r} {reason}")


def _shown_mark(point: np.ndarray, comma: np.ndarray) -> str | None:
    """The decimal mark with which more cells can be read."""
    lead = int(np.isnan(comma).sum()) - int(np.isnan(point).sum())
    if lead:
        return "." if lead > 0 else ","
    return None


def _tidied(texts: pd.Series) -> pd.Series:
    texts = normalized(texts, "NFKC").str.lower().str.replace("\u2212", "-", regex=False)
    # Accountants write -5 as (5) or 5-.
    texts = texts.str.replace(r"^\((.+)\)$|^([0-9.,]+)-$", r"-\1\2", regex=True)
    return texts.str.replace(r"^(-?)[$€£¥] ?| ?[$€£¥]$", r"\1", regex=True)


def _parse(texts: pd.Series, mark: str) -> np.ndarray:
    """The values if `mark` is the decimal mark, NaN for a text that is no such number."""
    percent = texts.str.endswith("%").to_numpy()
    if percent.any():
        texts = texts.str.removesuffix("%").str.rstrip()
    group = "[,' \u2019]" if mark == "." else "[.' \u2019]"
    grouped = fullmatch(texts, rf"[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+(?:[{mark}][0-9]*)?")
    if grouped.any():
        texts = texts.mask(grouped, texts.str.replace(group, "", regex=True))
    if mark == ",":
        texts = texts.mask(texts.str.contains(".", regex=False), "").str.replace(",", ".")
    plain = texts.where(fullmatch(texts, _PLAIN)).str.removeprefix("+")
    values = np.asarray(pyarrow.array(plain).cast(pyarrow.float64()), dtype=float)
    return np.where(percent, values / 100, values)
