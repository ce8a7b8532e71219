"""Delimited text. charset-normalizer decodes it, and pyarrow or pandas parses it."""

import io
import re
from collections.abc import Callable, Collection
from itertools import islice
from typing import TextIO

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow.csv

from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._layout import (
    PREVIEW_ROWS,
    Layout,
    find_layout,
    find_separator,
    records,
)
from fastdiff.tables.reading._memory import check_table_fits
from fastdiff.tables.reading._smi import is_bare_list, list_cells
from fastdiff.tables.reading._spelling import listing
from fastdiff.tables.reading._table import TEXT, Table, where_text

_SAMPLE_CHARACTERS = 1 << 21
_CHUNK_ROWS = 8192  # three times as fast as a million, whose strings leave the cache
_SPARE_CELLS = 100
_PLACEHOLDER = "\x01"  # for a separator of several characters, which pandas parses slowly
_TOO_WIDE = (
    "has more cells than the header; put quotes around a cell that holds the separator, "
    "or pass --separator"
)


def find_codec(name: str, content: bytes, dialect: Dialect) -> str:
    """UTF-8 if it is valid, UTF-16 if it is marked, and else the code page."""
    wide = b"\0" in content[:4]
    codecs = ["utf_16", "utf_32", dialect.encoding or "cp1252", *([] if wide else ["utf_8"])]
    # With a sample of one byte, validity alone decides, and not how the text looks.
    found = charset_normalizer.from_bytes(
        content,
        cp_isolation=codecs,
        steps=1,
        chunk_size=1,
        threshold=np.inf,
        preemptive_behaviour=False,
    ).best()
    if found is None or (wide and found.encoding == "cp1252"):
        raise ValueError(
            f"{name} is not text in UTF-8, UTF-16 or {dialect.encoding or 'cp1252'}; save it as "
            "CSV in UTF-8, or name its encoding, such as --encoding "
            + ("utf-16-le" if wide else "shift-jis")
        )
    return "utf-8-sig" if found.encoding in ("utf_8", "ascii") else found.encoding


def opened(name: str, content: bytes, dialect: Dialect) -> TextIO:
    return io.TextIOWrapper(io.BytesIO(content), find_codec(name, content, dialect))


def read_text(
    name: str, content: bytes, role: str, names: Collection[str], dialect: Dialect
) -> Table:
    found = codec = find_codec(name, content, dialect)

    def lines() -> TextIO:
        return io.TextIOWrapper(io.BytesIO(content), codec)

    sample = lines().read(_SAMPLE_CHARACTERS)
    if not sample.strip():
        raise ValueError(f"{name} is empty")
    preview = list(islice(io.StringIO(sample), PREVIEW_ROWS))
    samples = len(content) / len(sample.encode(codec))
    separator = dialect.delimiter or find_separator(preview, names)
    if len(separator) > 1:
        content, codec = lines().read().replace(separator, _PLACEHOLDER).encode(), "utf-8"
        preview, separator = list(islice(lines(), PREVIEW_ROWS)), _PLACEHOLDER
    layout = find_layout(preview, separator, names)
    check_table_fits(name, sample.count("\n") * samples, layout.width, len(content))
    if layout.width > 2 * layout.header_width + _SPARE_CELLS:  # every row would be padded to it
        line = max(records(preview, layout.separator), key=lambda record: len(record[1]))[0] + 1
        raise ValueError(f"{name}: line {line} {_TOO_WIDE}")

    if role == "molecules" and not dialect.delimiter and is_bare_list(name, preview, names):
        grid = list_cells(lines())
        table = Table.of_grid(name, grid.fillna(""), grid.index.to_numpy(), role, dialect, " ")
        if grid.shape[1] > 2:  # a lone name may well be missing
            _note_short(table, grid.index[grid.iloc[:, -1].isna()].tolist())
        table = table.with_header_as_row()
    else:
        grid = _parse_plain(content, layout) if codec.startswith("utf-8") else None
        grid = _parse(name, lines(), layout) if grid is None else grid
        table = _read_rows(name, grid, lines, layout, role, dialect)
    if not found.startswith("utf"):
        table.notes.append(f"read as {found}")
    return table


def _read_rows(
    name: str,
    grid: pd.DataFrame,
    text: Callable[[], TextIO],
    layout: Layout,
    role: str,
    dialect: Dialect,
) -> Table:
    if layout.has_row_names:
        grid.iloc[0] = ["", *grid.iloc[0, :-1]]
    if layout.separator == "|" and len(grid) > 1 and re.fullmatch("[-: ]+", "".join(grid.iloc[1])):
        grid.iloc[1] = ""  # Markdown's rule
    lines = np.arange(len(grid)) + layout.lines_above + 1
    broken = [place for place, cells in grid.items() if cells.str.contains("\n", regex=False).any()]
    for place in broken:
        breaks = grid[place].str.count("\n").to_numpy()
        lines += breaks.cumsum() - breaks
    multiline: set[int] = set()
    for place in broken:
        chosen = grid[place].str.contains("\n", regex=False).to_numpy()
        multiline.update(lines[chosen].tolist())
        for line, cell in zip(lines[chosen], grid[place][chosen], strict=True):
            if _holds_rows(cell, place, layout):
                last = line + cell.count("\n")
                raise ValueError(
                    f'{name}: lines {line} to {last} look like rows, but a quote (") makes them '
                    "one; remove it, or save the table as xlsx or Parquet if the cell is meant so"
                )
    beyond = where_text(grid.iloc[:, layout.header_width :], lambda texts: texts != "")
    for line in lines[beyond.any(1)][:1]:
        hint = "; if it lists each node's neighbours, rename it to end in .adjlist"
        raise ValueError(f"{name}: line {line} {_TOO_WIDE}{hint if role == 'edges' else ''}")
    grid = grid.iloc[:, : layout.header_width]
    if layout.header_width == 1:  # pandas writes a lone blank cell as "", also on the last line
        last = max(number for number, line in enumerate(text(), start=1) if line.strip())
        grid, lines = grid[lines <= last], lines[lines <= last]
    table = Table.of_grid(name, grid, lines, role, dialect, layout.separator)
    if multiline:
        table.notes.append(f"a cell of several lines from line {listing(sorted(multiline), 5)}")
    if (grid.iloc[:, -1] == "").any():
        _note_short(table, _short_lines(text(), layout))
    return table


def _note_short(table: Table, lines: list[int]) -> None:
    if lines:
        table.notes.append(f"too few cells on line {listing(lines, 5)}, read as blanks at the end")


def _holds_rows(cell: str, place: int, layout: Layout) -> bool:
    """Whether each line of a quoted cell would be a whole row without the quotes."""
    first, *middle, last = cell.split("\n")
    whole, separator = layout.header_width - 1, layout.separator
    return (
        first.count(separator) == whole - place
        and all(line.count(separator) == whole for line in middle if line.strip())
        and place <= last.count(separator) <= whole
    )


def _parse_plain(content: bytes, layout: Layout) -> pd.DataFrame | None:
    """As `_parse`, and much faster, if no cell is quoted or padded and no row is short."""
    start = re.match(
        rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*(?:\r\n?|\n)){%d}" % layout.lines_above, content
    )
    if start is None or not layout.separator.isascii():
        return None
    padding = [b"  ", b"\t", b"\n ", b" \n", b" \r", b"\r "] if layout.separator == " " else [b" "]
    if any(content.find(signs, start.end()) >= 0 for signs in (b'"', b"\0", *padding)):
        return None
    names = [str(place) for place in range(layout.width)]
    try:
        cells = pyarrow.csv.read_csv(
            pyarrow.BufferReader(pyarrow.py_buffer(content)[start.end() :]),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        )
    except pyarrow.ArrowInvalid:
        return None
    return cells.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(TEXT)).rename(
        columns=int
    )


def _parse(name: str, file: TextIO, layout: Layout) -> pd.DataFrame:
    """Every cell as text, from the header on, with a spare column to show overlong rows."""
    for _line in range(layout.lines_above):
        file.readline()
    try:
        chunks = pd.read_csv(
            file,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            header=None,
            names=range(layout.width + 1),
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=_CHUNK_ROWS,
        )
        return pd.concat(chunks)
    except pd.errors.ParserError as error:
        reason = str(error)
        if wide := re.search(r"fields in line (\d+)", reason):
            reason = f"line {int(wide[1]) + layout.lines_above} {_TOO_WIDE}"
        elif unclosed := re.search(r"string starting at row (\d+)", reason):
            line = int(unclosed[1]) + layout.lines_above + 1
            reason = f"line {line} opens a quote that is never closed"
        raise ValueError(f"{name}: {reason}") from error


def _short_lines(file: TextIO, layout: Layout) -> list[int]:
    """Finds the short rows, which pandas pads silently though a middle cell may be missing."""
    return [
        start + 1
        for start, row in records(file, layout.separator)
        if start > layout.lines_above and len(row) < layout.header_width
    ]
