"""Writing a table so that a spreadsheet runs none of its text as a formula."""

import gzip
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from openpyxl import Workbook
from openpyxl.cell.cell import WriteOnlyCell

from fastdiff._atomic import replacing
from fastdiff.tables.reading._spelling import fullmatch
from fastdiff.tables.reading._table import TEXT

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?%?\s*|\s*-\s*")
_PLAIN_NUMBER = r"(?:0|-?[1-9]\d{0,8})|-?(?:0|[1-9]\d{0,8})\.\d{0,5}[1-9]|"
_MAYBE_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_destination(path: Path, suffixes: tuple[str, ...]) -> None:
    if not path.name.lower().endswith(suffixes):
        choice = f"one of {', '.join(suffixes)}" if len(suffixes) > 1 else suffixes[0]
        raise ValueError(f"--out {path} must end in {choice}")
    if path.is_dir():
        raise IsADirectoryError(f"--out {path} is a folder")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """In the format that the suffix names. An earlier file stays until the new one is whole."""
    name = path.name.lower()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            if name.endswith(".xlsx"):
                _write_workbook(frame, scratch)
            elif name.endswith(".parquet"):
                frame.apply(_storable).rename(columns=str).to_parquet(scratch, index=False)
            else:
                separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
                content = csv_bytes(frame, separator)
                scratch.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def csv_bytes(frame: pd.DataFrame, separator: str = ",") -> bytes:
    write = partial(_escape_formulas(frame).to_csv, sep=separator, index=False)
    text = write()
    # Python quotes a carriage return only if it is part of the line end.
    return (write(lineterminator="\r\n") if "\r" in text else text).encode()


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before each text that would be taken for a formula."""
    columns = {
        place: pd.Series([*map(_escape_formula, cells.tolist())], dtype=object)
        if cells.dtype.kind in "OU"
        else cells
        for place, (_, cells) in enumerate(frame.reset_index(drop=True).items())
    }
    return pd.DataFrame(columns).set_axis([_escape_formula(name) for name in frame.columns], axis=1)


def _storable(cells: pd.Series) -> pd.Series:
    """As texts, if Parquet cannot hold the column's type, or its mixture of types."""
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if cells.dtype == TEXT or cells.dtype.kind in "iufb":
        return cells
    try:
        cells.to_frame("cells").to_parquet(index=False)
    except (pyarrow.ArrowException, OverflowError):
        return cells.map(str, na_action="ignore")
    return cells


def _flat(cell: object) -> object:
    """NumPy would print a long array with a gap."""
    return str(cell.tolist()) if isinstance(cell, np.ndarray) else cell


def _escape_formula(cell: object) -> object:
    cell = _flat(cell)
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _check_fits_sheet(frame: pd.DataFrame) -> None:
    """openpyxl would cut a long text without a word."""
    if len(frame) >= _SHEET_ROWS or len(frame.columns) > _SHEET_COLUMNS:
        size = f"{len(frame):,} rows of {len(frame.columns):,} columns"
        raise ValueError(f"{size} do not fit on a sheet; write CSV or Parquet")
    for name, cells in frame.items():
        texts = [name] if cells.dtype.kind in "iufb" else [name, *cells]
        if (longest := max(len(str(_flat(text))) for text in texts)) > _CELL_CHARACTERS:
            raise ValueError(
                f"column {str(name)[:60]!r} has a text of {longest:,} characters, but a cell of a "
                f"sheet holds {_CELL_CHARACTERS:,}; write CSV or Parquet"
            )


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    _check_fits_sheet(frame)
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: object) -> object:
        if value is None or value is pd.NA or value != value or value == "":
            return None
        if isinstance(value, pd.Timestamp) and value.tzinfo is None:
            return value
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15):
            return value
        text = WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", str(value)))
        text.data_type = "s"  # openpyxl would take =1+1 for a formula
        return text

    sheet.append([cell(str(name)) for name in frame.columns])
    for row in zip(*(_typed(cells).tolist() for _, cells in frame.items()), strict=True):
        sheet.append([cell(_flat(value)) for value in row])
    book.save(path)


def _typed(cells: pd.Series) -> pd.Series:
    """Texts as numbers, if a sheet would show every one of them just as it was written."""
    if cells.dtype != TEXT or not fullmatch(cells.fillna(""), _PLAIN_NUMBER).all():
        return cells
    pointed = cells[cells.str.contains(".", regex=False, na=False)]
    is_doubtful = len(pointed) and fullmatch(pointed, _MAYBE_THOUSANDS).all()
    return cells if is_doubtful else pd.to_numeric(cells)
