"""The sheet of an xlsx workbook that holds the table."""

import io
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pandas as pd
from openpyxl import load_workbook
from openpyxl.cell.cell import ERROR_CODES

from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._layout import PREVIEW_ROWS, find_header
from fastdiff.tables.reading._memory import check_fits, check_table_fits
from fastdiff.tables.reading._spelling import listing, name_key
from fastdiff.tables.reading._table import Table

_BYTES_PER_XML_BYTE = 4
_SHEET_ROWS = 2**20
_FIRST_INEXACT = 10**15
_MOST_CELLS_PER_VALUE = 200
_NO_VALUE = {"", *ERROR_CODES}

_Rows = dict[int, dict[int, object]]  # row -> column -> value


def read_sheet(
    name: str, content: bytes, role: str, names: Collection[str], dialect: Dialect
) -> Table:
    grid, sheet = _find_sheet(name, content, role, names, dialect.sheet)
    if grid.shape[1] == 1:  # its empty rows may be blank cells
        grid = grid.reindex(range(grid.index[0], grid.index[-1] + 1), fill_value="")
    table = Table.of_grid(name, grid, grid.index.to_numpy() + 1, role, dialect)
    table.frame = table.frame.where(table.frame != "").convert_dtypes()
    table.notes.append(f"sheet {sheet!r}")
    return table


def _find_sheet(
    path: str, content: bytes, role: str, names: Collection[str], sheet: str | None
) -> tuple[pd.DataFrame, str]:
    """The cells from the header on, indexed by their row from 0, and the sheet's name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        xml_bytes = sum(member.file_size for member in archive.infolist())
    check_fits(path, _BYTES_PER_XML_BYTE * xml_bytes)
    try:
        with _opened(content, results=True) as book:
            filled = {each.title: _filled_cells(each) for each in book.worksheets}
    except (LookupError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or not an xlsx workbook: {error}") from error

    tables = {
        name: _from_header(_grid(f"sheet {name!r} of {path}", rows), names)
        for name, rows in filled.items()
        if rows
    }
    if not tables:
        raise ValueError(f"{path} is empty")
    keys = {name_key(name) for name in names}
    named = [name for name in tables if sheet and name_key(name) == name_key(sheet)]
    choices = (
        [name for name in tables if name_key(name) == role and not named],
        named or list(tables),
        [name for name in tables if keys & {name_key(str(cell)) for cell in tables[name].iloc[0]}],
    )
    for found in choices[:2] if sheet else choices:
        if len(found) == 1:
            if (tables[found[0]] == "").any(axis=None):
                _check_calculated(path, content, found[0], tables[found[0]].index[0])
            return tables[found[0]], found[0]
    raise ValueError(
        f"{path} has the sheets {listing(tables)}; say with --sheet which holds the {role}, "
        f"or name that sheet {role}"
    )


@contextmanager
def _opened(content: bytes, *, results: bool) -> Iterator[Any]:
    file = io.BytesIO(content)
    with (
        warnings.catch_warnings(action="ignore"),  # of styles that openpyxl does not keep
        closing(load_workbook(file, read_only=True, data_only=results, keep_links=False)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # or each row is padded to the farthest cell of all
        yield book


def _filled_cells(sheet: Any) -> _Rows:
    rows = {}
    for number, row in enumerate(sheet.iter_rows(values_only=True)):
        if number >= _SHEET_ROWS:
            raise ValueError(f"a sheet has more than {_SHEET_ROWS:,} rows")
        cells = {
            place: _as_shown(value)
            for place, value in enumerate(row)
            if value is not None and str(value).strip() not in _NO_VALUE
        }
        if cells:
            rows[number] = cells
    return rows


def _as_shown(value: object) -> object:
    """A sheet keeps 15 digits, so a longer number stays recognizable as a float."""
    if isinstance(value, int | float) and abs(value) >= _FIRST_INEXACT:
        return f"{value:.14E}"
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _grid(name: str, rows: _Rows) -> pd.DataFrame:
    """The cells without empty rows and columns, so that a distant stray cell costs nothing."""
    places = sorted({place for cells in rows.values() for place in cells})
    filled = sum(map(len, rows.values()))
    if len(rows) * len(places) > _MOST_CELLS_PER_VALUE * filled + _SHEET_ROWS:
        raise ValueError(
            f"{name} is no table: its {filled:,} values are scattered over {len(rows):,} rows and "
            f"{len(places):,} columns; delete those that do not belong to it"
        )
    check_table_fits(name, len(rows), len(places), 0)
    grid = [[cells.get(place, "") for place in places] for cells in rows.values()]
    return pd.DataFrame(grid, list(rows), dtype=object)


def _check_calculated(path: str, content: bytes, sheet: str, rows_above: int) -> None:
    """Refuses formulas without stored results, which would be read as blanks."""

    def cells(kind: str, *, results: bool) -> Iterator[Any]:
        with _opened(content, results=results) as book:
            for row in book[sheet].iter_rows(min_row=rows_above + 1):
                yield from (cell for cell in row if cell.data_type == kind and hasattr(cell, "row"))

    formulas = {cell.coordinate for cell in cells("f", results=False)}
    for cell in list(cells("n", results=True)) if formulas else ():
        if cell.value is None and cell.coordinate in formulas:
            raise ValueError(
                f"{path}: the formula in {cell.coordinate} of sheet {sheet!r} has no stored "
                "result; open the file in a spreadsheet and save it again"
            )


def _from_header(grid: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    preview = grid.head(PREVIEW_ROWS).map(str).to_numpy().tolist()
    return grid.iloc[find_header(preview, names) :]
