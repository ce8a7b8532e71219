"""A table as it was read, with the place of each row in its file."""

import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd

from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._spelling import counted, listing, name_key, whole_numbers

# Texts in Arrow, with NaN where one is absent: the "str" of pandas 3, which 2.2 names otherwise.
TEXT = (
    pd.StringDtype("pyarrow_numpy")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=np.nan)
)

_PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
_FENCE = "```"  # ends a table that was copied from Markdown
# Neo4j and Neptune write a column's type or role after its name, as in personId:ID(Person).
TYPED_NAME = re.compile(
    r"(?P<name>.*):(?P<type>(?:start_|end_)?id|label|type|ignore|int|long|float|double|bool|boolean"
    r"|byte|short|char|string|point|date|(?:local)?(?:date)?time|duration)"
    r"(?:\[\])?(?:\((?P<kind>.*)\))?(?:\{.*\})?",
    re.IGNORECASE,
)
_LISTED_PROBLEMS = 20
_CELLS_AT_ONCE = 1 << 18


class Table:
    """`frame` has distinct column names and rows numbered from 0. Text files give only text.

    `problems` maps a row to what is wrong with it, and `notes` says what reading skipped.
    The other public attributes hold what a format declares.
    """

    def __init__(
        self,
        name: str,
        header: Sequence[object],
        frame: pd.DataFrame,
        lines: np.ndarray,
        dialect: Dialect,
        *,
        header_line: int | None = None,
        separator: str | None = None,
    ) -> None:
        self.name, self.lines, self.dialect = name, lines, dialect
        self.header_line, self.separator = header_line, separator
        self.problems: dict[int, str] = {}
        self.notes: list[str] = []
        self.decimal_marks: set[str] | None = None  # those its numbers show, once that is known
        self.id: str | None = None
        self.kinds: dict[str, str | np.ndarray] = {}  # column of ids -> its, or each row's, kind
        self.given_kinds: list[str] = []  # of its ids or its two ends, wherever those are
        self.nodes: Table | None = None  # of the graph whose edges these are
        self.attributes: dict[str, object] = {}  # of that graph as a whole
        self.directed: bool | None = None
        self.numbers: range | None = None  # of a matrix's rows, which stand in for ids
        self.is_matrix = False  # whether the rows are the entries of one
        self.added = 0  # columns that the source did not have
        self.origins: pd.Categorical | None = None  # each row's file, if there are several
        self.header: dict[str, str] = {}  # column -> its name in the file, which may repeat
        for place, cell in enumerate(header, start=1):
            given = str(cell).strip(_PADDING)
            column = given or f"column {place}"
            self.header[f"{column} (column {place})" if column in self.header else column] = given
        self.frame = frame.set_axis(list(self.header), axis=1).reset_index(drop=True)

    @classmethod
    def of_frame(cls, name: str, frame: pd.DataFrame, dialect: Dialect) -> "Table":
        """A named index, or one of texts, counts as a column."""
        index = frame.index
        is_data = any(index.names) or pd.api.types.is_string_dtype(index)
        if is_data and len(frame) and not set(index.names) & set(frame.columns):
            frame = frame.reset_index(allow_duplicates=True)
        return cls(name, list(frame.columns), frame, np.arange(1, len(frame) + 1), dialect)

    @classmethod
    def of_grid(
        cls,
        name: str,
        grid: pd.DataFrame,
        lines: np.ndarray,
        role: str,
        dialect: Dialect,
        separator: str | None = None,
    ) -> "Table":
        """The first row is the header. Blank rows, and blank columns without a name, are dropped.

        But in a list of molecules and nothing else, a blank line is a blank cell.
        """
        filled = where_text(grid, lambda texts: texts != "")
        rows, columns = np.asarray(filled.any(1)), np.asarray(filled.any(0))
        is_double_spaced = rows.sum() > 2 and (np.diff(lines[rows]) > 1).all()
        if role == "molecules" and columns.sum() == 1 and not is_double_spaced:
            rows[:] = True
        rows[0] = False
        rows[grid.iloc[:, 0] == _FENCE] = False
        header, first = list(grid.iloc[0, columns]), int(lines[0])
        frame = grid.iloc[1:, columns] if rows[1:].all() else grid.iloc[rows, columns]
        table = cls(
            name, header, frame, lines[rows], dialect, header_line=first, separator=separator
        )
        if first > 1:
            table.notes.append(f"{counted(first - 1, 'line')} above the header skipped")
        return table

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.header)

    @property
    def header_cells(self) -> pd.Series:
        """The header as texts, for when it may be a row of data."""
        return whole_numbers(as_text(pd.Series(list(self.header.values()))))

    def add(self, name: str, cells: object) -> str:
        """A further column, and the name that it gets."""
        while self._named(name):
            name += " added"
        self.frame[name], self.header[name] = cells, name
        self.added += 1
        del self._by_key
        return name

    def with_column(self, column: str, cells: pd.Series) -> "Table":
        """A view with other cells in one column. Its problems are this table's."""
        view = copy(self)
        view.frame = self.frame.assign(**{column: cells})
        return view

    def text(self, column: str) -> pd.Series:
        return as_text(self.frame[column])

    def find(self, *names: str) -> str | None:
        """The column of the first of `names` that is there, in any letter case."""
        for name in names:
            found = self._named(name)
            if any(not self.frame[other].equals(self.frame[found[0]]) for other in found[1:]):
                raise ValueError(
                    f"{self.name} has {len(found)} different columns named {name!r}; rename one"
                )
            if found:
                return found[0]
        return None

    def require(self, name: str, purpose: str) -> str:
        column = self.find(name)
        if column is None:
            raise self.lacks([name], purpose)
        return column

    def require_rows(self) -> None:
        if not len(self):
            raise ValueError(f"{self.name} has a header but no rows")

    def lacks(self, names: Sequence[str], purpose: str) -> ValueError:
        line = f" (from {self._unit} {self.header_line})" if self.header_line else ""
        one = "; if that is several, pass --separator" if len(self.header) == 1 else ""
        return ValueError(
            f"{self.name} has no column {listing(map(repr, names))} ({purpose}); "
            f"its columns{line} are {listing(self.header, 30)}{one}"
        )

    def matching(self, pattern: str) -> list[str]:
        """The columns that a name, or a pattern with *, selects."""
        if found := self._named(pattern):
            return found
        glob = name_key(pattern).replace("[", "[[]").replace("?", "[?]")
        return [column for column in self.header if fnmatchcase(name_key(column), glob)]

    def place(self, row: int) -> str:
        origin = "" if self.origins is None else f" of {self.origins[row]}"
        return f"{self._unit} {self.lines[row]}{origin}"

    def error(self, row: int, reason: str) -> ValueError:
        return ValueError(f"{self.name}, {self.place(row)}: {reason}")

    def reject(self, rows: np.ndarray | pd.Series, reason: str, column: str | None = None) -> None:
        """Record a problem of the rows in a mask, after the cell of `column` if that is given."""
        if not len(chosen := np.flatnonzero(rows)):
            return
        cells = as_text(self.frame[column].iloc[chosen]) if column else [""] * len(chosen)
        for row, cell in zip(chosen.tolist(), cells, strict=True):
            self.problems.setdefault(row, f"{column} {cell[:60]!r} {reason}" if column else reason)

    @property
    def valid_rows(self) -> np.ndarray:
        """A mask of the rows that have no problem."""
        mask = np.ones(len(self), dtype=bool)
        mask[list(self.problems)] = False
        return mask

    def describe_problems(self) -> str:
        rows = sorted(self.problems)
        shown = [f"{self.place(row)}: {self.problems[row]}" for row in rows[:_LISTED_PROBLEMS]]
        if rest := rows[_LISTED_PROBLEMS:]:
            places = self.lines[rest] if self.origins is None else map(self.place, rest)
            shown.append(f"{self._unit}s {listing(places, 200)}")
        return f"{self.name} has {counted(len(rows), 'invalid row')}: {'; '.join(shown)}"

    def with_header_as_row(self) -> "Table":
        """This table, if its first line turns out to be data."""
        first = pd.DataFrame([list(self.header.values())], columns=self.columns, dtype=TEXT)
        frame = pd.concat([first, self.frame if self.separator else self.frame.apply(as_text)])
        lines = np.append(self.header_line or 0, self.lines)
        blank = [""] * len(self.header)
        table = Table(self.name, blank, frame, lines, self.dialect, separator=self.separator)
        table.notes, table.given_kinds = [*self.notes, "no header"], self.given_kinds
        table.problems = {row + 1: problem for row, problem in self.problems.items()}
        return table

    def with_header(self, names: Sequence[str]) -> "Table":
        table = copy(self)
        table.header, table.frame = {n: n for n in names}, self.frame.set_axis(names, axis=1)
        vars(table).pop("_by_key", None)
        return table

    @property
    def _unit(self) -> str:
        return "line" if self.separator else "row"

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column, given in self.header.items():
            keys = [given] if given else [column, column.removeprefix("column ")]
            if typed := TYPED_NAME.fullmatch(given):
                keys.append(typed["name"])
            for key in filter(None, keys):
                columns.setdefault(name_key(key).replace(" ", ""), []).append(column)
        return columns

    def _named(self, name: str) -> list[str]:
        alike = self._by_key.get(name_key(name).replace(" ", ""), [])
        return [column for column in alike if self.header[column] == name.strip()] or alike


def as_text(cells: pd.Series) -> pd.Series:
    """Cells without their padding. An absent one is the empty text."""
    if not isinstance(cells.dtype, pd.StringDtype) and cells.dtype.kind not in "iuf":
        cells = cells.astype(object).map(str).where(cells.notna().to_numpy(), "")
    return cells.astype(TEXT).fillna("").str.strip(_PADDING)


def text_blocks(columns: Sequence[pd.Series]) -> Iterator[tuple[pd.Series, int]]:
    """The texts of a few columns end to end, and how many columns that is.

    A call of pandas costs as much as thousands of cells, so short columns share their calls.
    """
    step = max(1, _CELLS_AT_ONCE // max(len(columns[0]), 1)) if columns else 1
    for start in range(0, len(columns), step):
        block = [c if c.dtype == TEXT else as_text(c) for c in columns[start : start + step]]
        yield as_text(pd.concat(block, ignore_index=True)), len(block)


def where_text(frame: pd.DataFrame, test: Callable[[pd.Series], pd.Series]) -> np.ndarray:
    """[rows, columns]: which cells pass a test of their texts."""
    blocks = text_blocks([cells for _, cells in frame.items()])
    found = [test(texts).to_numpy(bool).reshape(count, len(frame)) for texts, count in blocks]
    return np.concatenate([np.empty((0, len(frame)), bool), *found]).T
