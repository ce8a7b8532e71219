"""The roles of a graph's columns, their usual names, and the signs that tell them in a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastdiff.tables.reading._numbers import is_blank, parse_both_marks
from fastdiff.tables.reading._spelling import positions, whole_numbers
from fastdiff.tables.reading._table import TYPED_NAME, Table, as_text

ID_NAMES = ("id", "node id", "node", "name")
END_NAMES = (
    ("source", "dest"),
    ("source", "destination"),
    ("source", "target"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("sender", "receiver"),
    ("head", "tail"),
    ("subject", "object"),
    ("start", "end"),
    ("row", "col"),
    ("u", "v"),
    ("h", "t"),
)
WEIGHT_NAMES = ("weight", "edge weight")
EDGE_NAMES = (*(name for pair in END_NAMES for name in pair if len(name) > 1), *WEIGHT_NAMES)
SAMPLE = 2000
MOST_CANDIDATES = 12
INTEGER = r"[+-]?\d+"
FRACTION = r"[+-]?\d*[.,]\d+(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Roles:
    id: str | None = None
    source: str | None = None
    dest: str | None = None
    weight: str | None = None
    graph: str | None = None
    kinds: str | None = None  # of the source and the dest of each file of edges, with commas


def typed_column(table: Table, role: str) -> str | None:
    typed = (TYPED_NAME.fullmatch(column) for column in table.columns)
    return next((each[0] for each in typed if each and each["type"].lower() == role), None)


def word_heads_numbers(table: Table, columns: Sequence[str]) -> bool:
    """Whether one of the columns is numbers under a word, which shows that there is a header."""
    for column in columns:
        texts = pd.concat([pd.Series([table.header[column]]), sample_cells(table, column)])
        is_number = ~np.isnan(parse_both_marks(texts)).all(0)
        is_word = ~is_blank(table, texts) & ~is_number
        if is_word[0] and is_number.any() and not is_word[1:].any():
            return True
    return False


def share_among(texts: pd.Series, among: pd.Series) -> float:
    return float((positions(texts, among) >= 0).mean()) if len(texts) else 1.0


def sample_cells(table: Table, column: str, size: int = SAMPLE) -> pd.Series:
    return whole_numbers(as_text(table.frame[column].iloc[:: 1 + len(table) // size]))
