"""Matrices: of adjacency as a table of edges, and of features as a table of nodes."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from fastdiff.tables.reading import _formats as formats
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._memory import check_fits, check_table_fits
from fastdiff.tables.reading._numbers import parse_both_marks, read_columns
from fastdiff.tables.reading._spelling import fullmatch, positions, whole_numbers
from fastdiff.tables.reading._table import Table, as_text
from fastdiff.tables.reading._text import opened

_SMALLEST_SQUARE = 5  # a smaller one may as well be a few edges with weights
_SAMPLE = 200


def read_matrix(name: str, content: bytes, form: str, role: str, dialect: Dialect) -> Table:
    try:
        matrix = _load(name, content, form, dialect)
    except (ValueError, LookupError, OverflowError, NotImplementedError, TypeError) as error:
        raise ValueError(f"cannot read {name} as {form}: {error}") from error
    return matrix_table(name, matrix, role, dialect, first=int(form == formats.MATRIX_MARKET))


def _load(name: str, content: bytes, form: str, dialect: Dialect) -> Any:
    if form == formats.NPY:
        return np.load(io.BytesIO(content), allow_pickle=False)
    if form == formats.NPZ:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_fits(name, 4 * sum(member.file_size for member in archive.infolist()))
        matrix = sparse.load_npz(io.BytesIO(content))
        if hasattr(matrix, "check_format"):  # SciPy's loops trust the indices
            matrix.check_format(full_check=True)
        return matrix
    # The Network Repository writes the banner with one percent sign.
    content = f"%%{opened(name, content, dialect).read().strip().lstrip('%')}\n".encode()
    if b"\0" in content:
        raise ValueError("it is not text")
    entries = scipy.io.mminfo(io.BytesIO(content))[2]
    if entries > len(content):
        raise ValueError(f"it announces {entries:,} entries, but is too short for them")
    check_table_fits(name, entries, 3, len(content))
    return scipy.io.mmread(io.BytesIO(content))


def matrix_table(name: str, matrix: Any, role: str, dialect: Dialect, first: int = 0) -> Table:
    """`first` is the number that the format gives to the first row."""
    if matrix.ndim == 1 and role == "nodes":
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} must have two axes of real numbers, got {matrix.shape}")
    rows, columns = matrix.shape
    if role == "nodes":
        check_table_fits(name, rows, columns, 0)
        dense = matrix.toarray() if sparse.issparse(matrix) else matrix
        frame = pd.DataFrame(dense).add_prefix("x")
        table = Table.of_frame(name, frame.assign(id=np.arange(rows) + first), dialect)
        table.id, table.numbers = "id", range(first, first + rows)
        return table
    if rows != columns and not sparse.issparse(matrix):
        if 2 not in matrix.shape:
            raise ValueError(f"{name} is {rows} by {columns}: neither square, nor pairs of ids")
        pairs = matrix if columns == 2 else matrix.T
        return Table.of_frame(name, pd.DataFrame(pairs, columns=["source", "dest"]), dialect)
    table = _entries(name, sparse.coo_array(matrix.astype(float)), dialect)
    table.frame[["source", "dest"]] += first
    if rows == columns:
        table.numbers = range(first, first + rows)
    else:
        table.kinds = {"source": "row", "dest": "column"}
    return table


def unless_square(table: Table) -> Table:
    """The table, or its edges if it is an adjacency matrix, with or without labels."""
    rows, columns = len(table), table.columns
    heads = table.header_cells
    if table.header_line and rows == 1 and len(columns) > 2 * _SMALLEST_SQUARE:
        ends = {"source": heads, "dest": as_text(table.frame.iloc[0].reset_index(drop=True))}
        if fullmatch(heads, r"\d+").all():  # PyG's edge_index, saved as it is
            return Table.of_frame(table.name, pd.DataFrame(ends), table.dialect)
    labels, body = None, None
    if rows > 1 and len(columns) == rows + 1:
        labels = whole_numbers(table.text(columns[0]))
        # R puts an X before a name that starts with a digit.
        for spelled in (heads[1:], heads[1:].str.removeprefix("X")):
            if labels.is_unique and set(labels) == set(spelled):
                body = _numbers(table, [columns[1 + at] for at in positions(labels, spelled)])
    is_headed = table.find("source", "src", "from")  # a table of edges may be square by chance
    if body is None and table.header_line and len(columns) == rows + 1 > 2 and not is_headed:
        labels, whole = None, table.with_header_as_row()
        body = _unless_small(_numbers(whole, whole.columns))
    if body is None and table.header_line and len(columns) == rows + 2 > _SMALLEST_SQUARE:
        whole = table.with_header_as_row()
        labels = whole.text(whole.columns[0])
        body = _numbers(whole, whole.columns[1:]) if labels.is_unique and not is_headed else None
    if body is None and len(columns) == rows > 2 and heads.is_unique and not is_headed:
        is_counted = heads.tolist() in (
            [*map(str, range(rows))],
            [f"V{n + 1}" for n in range(rows)],
        )
        labels, body = None if is_counted else heads, _unless_small(_numbers(table, columns))
    if body is None:
        if not is_headed:
            _check_not_a_matrix(table)
        return table
    edges = _entries(table.name, sparse.coo_array(body), table.dialect)
    if labels is None:
        edges.numbers = range(len(body))
    else:
        for end in ("source", "dest"):
            edges.frame[end] = labels.array.take(edges.frame[end].to_numpy())
    return edges


def number_as(matrix: Table, columns: Sequence[str], ids: pd.Series, may_order: bool) -> bool:
    """Turns the numbers in a matrix's `columns` into `ids`, if those fit its rows.

    They fit if they count the rows, from 0 or from 1, or if they `may_order` and are as many.
    """
    assert matrix.numbers is not None
    count, first, ids = len(matrix.numbers), matrix.numbers.start, whole_numbers(ids)
    if len(ids) and fullmatch(ids, r"0|[1-9][0-9]{0,17}").all():
        values = ids.astype("int64")
        for start in (first, 1 - first):
            if start <= values.min() and values.max() < start + count:
                matrix.frame[list(columns)] += start - first
                matrix.notes.append(f"its first row is node {start}")
                return True
    if not (may_order and len(ids) == count and ids.is_unique):
        return False
    for column in columns:
        matrix.frame[column] = ids.array.take(matrix.frame[column].to_numpy() - first)
    matrix.notes.append("its rows are the nodes in the order of their table")
    return True


def _entries(name: str, matrix: sparse.coo_array, dialect: Dialect) -> Table:
    """Row u and column v is the edge u -> v. A symmetric matrix gives each edge once."""
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    mirrored = matrix.T.copy()
    mirrored.has_canonical_format = False
    mirrored.sum_duplicates()
    entries, other = ((each.row, each.col, each.data) for each in (matrix, mirrored))
    is_symmetric = mirrored.shape == matrix.shape and all(map(np.array_equal, entries, other))
    frame = pd.DataFrame(dict(zip(("source", "dest", "weight"), entries, strict=True)))
    frame = frame.astype({"source": "int64", "dest": "int64"})
    if is_symmetric:
        frame = frame[frame["source"] <= frame["dest"]]
    if (frame["weight"] == 1).all():
        frame = frame.drop(columns="weight")
    table = Table.of_frame(name, frame, dialect)
    table.is_matrix, table.directed = True, False if is_symmetric else None
    table.notes.append("the entries of an adjacency matrix")
    return table


def _numbers(table: Table, columns: Sequence[str]) -> np.ndarray | None:
    found = read_columns(table, columns, booleans=True)
    invalid = np.column_stack([found[column].invalid for column in columns])
    if len(columns) >= _SMALLEST_SQUARE and 0 < invalid.sum() < len(columns) / 2:
        row, place = np.argwhere(invalid)[0]
        cell = table.text(columns[place])[row]
        raise table.error(row, f"the table is square like a matrix, but {cell!r} is no number")
    if invalid.any():
        return None
    return np.nan_to_num(np.column_stack([found[column].values for column in columns]))


def _unless_small(body: np.ndarray | None) -> np.ndarray | None:
    is_large = body is not None and (len(body) >= _SMALLEST_SQUARE or np.isin(body, (0, 1)).all())
    return body if is_large else None


def _check_not_a_matrix(table: Table) -> None:
    """Refuses a matrix, whose first two columns would pass for the ends of a few edges."""
    is_wide = len(table.columns) > 2 * _SMALLEST_SQUARE
    if len(table.columns) < _SMALLEST_SQUARE or len(table) < (1 if is_wide else _SMALLEST_SQUARE):
        return
    head = table.frame.iloc[:_SAMPLE, 1:_SAMPLE]
    texts = as_text(pd.Series(head.to_numpy(object).T.ravel()))
    values = parse_both_marks(texts.mask(texts == "", "0"))[0].reshape(-1, len(head))
    is_sparse = min((values == 0).mean(), (values[0] == 0).mean()) > 0.5
    # The second column holds no ids if it is like all those after it.
    is_alike = (
        np.isin(values[0], values[1:]).mean() > 0.9 and np.isin(values[-1], values[0]).mean() > 0.5
    )
    is_alike &= len(np.unique(values[0])) <= 2 * len(np.unique(values[-1]))
    is_matrix = (
        is_sparse or np.isin(values, (0, 1)).all() or (is_wide and (is_alike or len(table) < 4))
    )
    if is_matrix and not np.isnan(values).any():
        raise ValueError(
            f"{table.name} looks like an adjacency matrix, but has {len(table):,} rows of "
            f"{len(table.columns):,} columns; make it square, or list its edges, one to a row"
        )
