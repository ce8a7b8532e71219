"""Columns that give a target away."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from fastdiff.data.tables._numbers import TRUTHS, is_blank
from fastdiff.data.tables._spelling import category_keys, name_key
from fastdiff.data.tables._table import Table, as_text

_SAMPLE = 64


def revealing(table: Table, columns: list[str], targets: Collection[str]) -> set[str]:
    """By their values, or by a name that pandas gives to a repeat or `predict` to its output."""
    found: set[str] = set()
    for target in targets if columns else ():
        pattern = re.escape(name_key(target)) + r"(\.\d+|( pred| prob .+| std)( input)*)?"
        found.update(c for c in columns if re.fullmatch(pattern, name_key(table.header[c])))
        found.update(_copies(table, columns, target))
    return found


def _copies(table: Table, columns: list[str], target: str) -> list[str]:
    labels = table.text(target)
    labels = labels[~is_blank(table, labels)]
    # Most columns differ within a few rows, if these have several labels.
    rows = labels.index[:_SAMPLE].union(labels.drop_duplicates().index[:_SAMPLE])
    sample = pd.Series(table.frame.loc[rows, columns].astype(object).to_numpy().T.ravel())
    differs = _differs(table, as_text(sample), labels[np.tile(rows, len(columns))])
    copies = []
    for place in np.flatnonzero(~differs.reshape(len(columns), len(rows)).any(1)):
        column = columns[place]
        texts = table.text(column)[labels.index]
        is_filled = 2 * is_blank(table, texts).sum() < len(texts)
        if is_filled and not _differs(table, texts, labels).any():
            copies.append(column)
    return copies


def _differs(table: Table, texts: pd.Series, labels: pd.Series) -> np.ndarray:
    """1, 1.00 and yes say the same, and a blank says nothing else."""
    keys = [category_keys(t).replace(TRUTHS | {"y": "1", "n": "0"}) for t in (texts, labels)]
    first, second = (pd.to_numeric(k, errors="coerce").to_numpy(dtype=float) for k in keys)
    rounding = np.where(second == second.round(), 0, np.finfo(np.float32).eps)  # of a fraction
    is_close = np.isclose(first, second, rtol=rounding, atol=0)
    return (keys[0].to_numpy() != keys[1].to_numpy()) & ~is_close & ~is_blank(table, texts)
