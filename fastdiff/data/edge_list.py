"""A user's edge list: a text table with one edge per row."""

from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

SEPARATORS = ("\t", ";", "|", ",", r"\s+")
HEADERS = (("source", "target"), ("source", "dest"), ("src", "dst"), ("from", "to"))
PREVIEW_ROWS, PREVIEW_COLUMNS = 100, 256
# Spreadsheets and NumPy write the id 7 as 7.0 or 7.000e+00, sometimes in one column only.
FLOAT_SPELLING = r"^\d+(?:\.0+|(?:\.\d+)?[eE]\+\d\d)$"
NUMBER = rf"[+-]?\d+|{FLOAT_SPELLING}"


def read_edge_list(path: Path) -> Data:
    """The edges as listed, with the nodes numbered in the order of their ids.

    Ids are any text. Their columns are those headed source and target (or src and dst, or from
    and to), else the first two. Other columns, blank rows and lines above the table are ignored.
    """
    try:
        separator, first_row, columns = _layout(path)
        table = _stripped(_read(path, separator, skiprows=first_row, usecols=columns)[columns])
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: {error}") from error

    table = table[(table != "").any(axis=1)]
    for line in table.index[(table == "").any(axis=1)][:1] + first_row + 1:
        raise ValueError(f"{path}: line {line} has one node id, expected two")
    numeric = _are_numbers(table.head(PREVIEW_ROWS)).all(axis=1)
    if len(numeric) > 2 and not numeric.iloc[0] and numeric.iloc[1:].all():
        cells = ", ".join(table.iloc[0])
        raise ValueError(f"{path}: line {first_row + 1} ({cells}) is text, but the ids are numbers")

    spelled, spellings = pd.factorize(table.to_numpy().T.ravel())
    names = pd.Series(spellings).str.normalize("NFKC")
    names = names.str.replace(
        FLOAT_SPELLING, lambda id_: f"{Decimal(id_[0]).normalize():f}", regex=True
    )
    codes, ids = pd.factorize(names)
    rank = np.lexsort((ids, ids.str.len())).argsort()
    edge_index = torch.from_numpy(rank[codes][spelled]).view(2, -1)
    return Data(edge_index=edge_index, num_nodes=len(ids))


def _read(path: Path, separator: str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        path,
        sep=separator,
        header=None,
        index_col=False,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        **options,
    )


def _stripped(table: pd.DataFrame) -> pd.DataFrame:
    return table.apply(lambda column: column.str.strip())


def _are_numbers(table: pd.DataFrame) -> pd.DataFrame:
    return table.apply(lambda column: column.str.fullmatch(NUMBER))


def _preview(path: Path, separator: str) -> pd.DataFrame:
    """The first rows that this separator splits, labelled by line and column."""
    cells = _read(path, separator, nrows=PREVIEW_ROWS, names=range(PREVIEW_COLUMNS))
    cells = _stripped(cells.loc[:, (cells.to_numpy() != "").any(axis=0)])
    return cells[cells.ne("").sum(axis=1) >= 2]


def _layout(path: Path) -> tuple[str, int, list[int]]:
    """The separator, the number of lines above the first edge, and the two columns of ids."""
    previews = {separator: _preview(path, separator) for separator in SEPARATORS}
    # A title can hold any separator, so the lower half of the rows decides.
    middle = max((line for rows in previews.values() for line in rows.index), default=0) / 2
    separator = max(SEPARATORS, key=lambda sep: (previews[sep].index >= middle).sum())
    rows = previews[separator]
    if rows.empty:
        raise ValueError("no row has two node ids, separated by commas, semicolons, tabs or spaces")

    for line, cells in rows.iterrows():
        names = cells.str.lower().tolist()
        for header in HEADERS:
            if set(header) <= set(names):
                if line == rows.index[-1]:
                    raise ValueError("there is a header but no edge")
                below = rows.index[rows.index > line][0]
                return separator, below, [cells.index[names.index(name)] for name in header]

    rows = rows.loc[:, (rows != "").any()]
    ends = rows.iloc[:, :2]
    numeric = _are_numbers(ends).any(axis=1)
    first = numeric.idxmax()
    if numeric.loc[first:].all():
        has_header = first != rows.index[0] and not ends.loc[: first - 1].iat[-1, 0].startswith("#")
        if has_header and (rows.loc[first] != "").sum() > 2:
            raise ValueError("name the two columns of node ids source and target")
    elif not ends.iloc[0].isin(ends.iloc[1:].to_numpy().ravel()).any():
        raise ValueError(
            f"line {rows.index[0] + 1} ({', '.join(ends.iloc[0])}) may be a header or an edge; "
            "head the two columns of node ids with source and target"
        )
    else:
        first = rows.index[0]
    return separator, first, list(ends.columns)
