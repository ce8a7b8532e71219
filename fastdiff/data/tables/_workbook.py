"""The sheet of an xlsx workbook that holds the table."""

import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from fastdiff.data.tables._layout import PREVIEW_ROWS, find_header
from fastdiff.data.tables._memory import check_fits
from fastdiff.data.tables._spelling import listing, name_key

_BYTES_PER_XML_BYTE = 4


def read_sheet(
    path: Path, role: str, names: Collection[str], sheet: str | None
) -> tuple[pd.DataFrame, str]:
    """The cells from the header on, indexed by their row from 0, and the sheet's name."""
    with zipfile.ZipFile(path) as archive:
        xml_bytes = sum(member.file_size for member in archive.infolist())
    check_fits(str(path), _BYTES_PER_XML_BYTE * xml_bytes)
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles that openpyxl does not keep
            grids = pd.read_excel(
                path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except (LookupError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or not an xlsx workbook: {error}") from error

    # pandas gives NaN for a cell like #DIV/0!
    tables = {
        name: _from_header(grid.fillna(""), names) for name, grid in grids.items() if len(grid)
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
                _check_calculated(path, found[0], tables[found[0]].index[0])
            return tables[found[0]], found[0]
    raise ValueError(
        f"{path} has the sheets {listing(tables)}; say with --sheet which holds the {role}, "
        f"or name that sheet {role}"
    )


def _check_calculated(path: Path, sheet: str, rows_above: int) -> None:
    """A program that writes formulas stores no results, and pandas would read them as blanks."""
    from openpyxl import load_workbook

    def cells(kind: str, *, results: bool) -> Iterator[Any]:
        with closing(load_workbook(path, read_only=True, data_only=results)) as book:
            book[sheet].reset_dimensions()
            for row in book[sheet].iter_rows(min_row=rows_above + 1):
                yield from (cell for cell in row if cell.data_type == kind and hasattr(cell, "row"))

    with warnings.catch_warnings(action="ignore"):
        formulas = {cell.coordinate for cell in cells("f", results=False)}
        for cell in cells("n", results=True) if formulas else ():
            if cell.value is None and cell.coordinate in formulas:
                raise ValueError(
                    f"{path}: the formula in {cell.coordinate} of sheet {sheet!r} has no stored "
                    "result; open the file in a spreadsheet and save it again"
                )


def _from_header(grid: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    preview = grid.head(PREVIEW_ROWS).map(str).to_numpy().tolist()
    return grid.iloc[find_header(preview, names) :]
