"""Columns that give a target away."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

import numpy as np
import pandas as pd

from fastdiff.tables._features import Values
from fastdiff.tables._list_features import Bags
from fastdiff.tables._targets import Target
from fastdiff.tables.reading._numbers import BOOLEANS, is_blank, parse_both_marks
from fastdiff.tables.reading._spelling import category_keys, name_key
from fastdiff.tables.reading._table import Table, as_text

_SAMPLE = 64
_FEWEST_REPEATS = 10
_FEWEST_STEPS = 20  # with fewer, the column may be a real cause: a threshold, or a few groups
_SLACK = 0.1  # the share of rows for which one-hot columns may be blank, or lack a class

Labels = Iterable[tuple[Target, np.ndarray]]
Blank = Callable[[pd.Series], np.ndarray]


def copies_of_targets(table: Table, columns: list[str], targets: Collection[str]) -> set[str]:
    """Found by their values, or by a name such as y.1 (from pandas) or y_pred (from `predict`)."""
    found: set[str] = set()
    for target in targets if columns else ():
        pattern = re.escape(name_key(target)) + r"(\.\d+|( pred| prob .+| std)( input)*)?"
        found.update(c for c in columns if re.fullmatch(pattern, name_key(table.header[c])))
        found.update(_copies(table, columns, target))
    return found


def recodings(values: Values, labels: Labels, at: np.ndarray | None = None) -> set[str]:
    """The columns that are a target under other names, or in other units.

    `at` has the row of the values for each label, if the two are in different tables.
    """
    found = set()
    columns = {
        name: _as_numbers(cells) for name, cells in values.items() if not isinstance(cells, Bags)
    }
    for target, y in labels:
        rows, is_quantity = np.flatnonzero(~np.isnan(y)), not target.classes or target.numbered
        y, rows = y[rows], rows if at is None else at[rows]
        for name, x in columns.items():
            has_order = is_quantity and not isinstance(values[name], pd.Series)
            # Most columns differ within a few rows.
            is_possible = _recodes(x[rows[:_SAMPLE]], y[:_SAMPLE], has_order, proof=False)
            if is_possible and _recodes(x[rows], y, has_order, proof=True):
                found.add(name)
        if target.classes:
            found |= _joint_recoding({n: x for n, x in columns.items() if n not in found}, rows, y)
    return found


def recodings_at_ends(values: Values, labels: Labels, at: np.ndarray, ends: np.ndarray) -> set[str]:
    """The same between the nodes and the edges, given a label and a row for each edge's end.

    The edges of one node repeat its cells, so only one of them counts as evidence.
    """
    labels, firsts = list(labels), np.unique(ends, return_index=True)[1]
    found = recodings(values, ((target, y[firsts]) for target, y in labels), at[firsts])
    return recodings({name: values[name] for name in found}, labels, at)


def _joint_recoding(columns: dict[str, np.ndarray], rows: np.ndarray, y: np.ndarray) -> set[str]:
    """Columns with one value for each class, if together they name it, as one-hot columns do."""
    _, firsts, of_rows, sizes = np.unique(
        y, return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) > min(len(y) / 2, len(y) - _FEWEST_REPEATS):
        return set()
    peers, codes = rows[firsts][of_rows], {}
    for name, x in columns.items():
        tries = slice(_SAMPLE), slice(None)
        if any((abs(x[rows[some]] - x[peers[some]]) > 0).any() for some in tries):
            continue
        cells = pd.Series(x[rows]).groupby(of_rows)
        code = cells.first().where(cells.count() >= (1 - _SLACK) * sizes)  # else it is a blank
        if cells.nunique().max() == 1 and code.nunique(dropna=False) > 1:
            codes[name] = code.fillna(np.inf)
    told = pd.Series(sizes).groupby([*codes.values()]).max().sum() if codes else sizes.max()
    return set(codes) if len(y) - told <= _SLACK * (len(y) - sizes.max()) else set()


def _as_numbers(cells: np.ndarray | pd.Series) -> np.ndarray:
    if isinstance(cells, pd.Series):
        return np.where(cells == "", np.nan, pd.factorize(cells)[0])
    return cells


def _recodes(x: np.ndarray, y: np.ndarray, has_order: bool, *, proof: bool) -> bool:
    """Whether x and y match one to one, or never disagree on an order.

    For `proof`, there must be too many such rows for that to be chance.
    """
    is_empty = np.isnan(x)
    if proof and is_empty.any() and np.array_equal(is_empty, y == y[is_empty][0]):
        x, has_order = np.where(is_empty, np.inf, x), False  # the blanks stand for one class
    elif proof and 2 * is_empty.sum() >= len(x):
        return False
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    (xs, of_x), (ys, of_y) = ((len(kinds), codes) for codes, kinds in map(pd.factorize, (x, y)))
    if np.array_equal(of_x, of_y) and (
        not proof or 1 < xs <= min(len(x) / 2, len(x) - _FEWEST_REPEATS)
    ):
        return True
    if not has_order or (proof and min(xs, ys) < _FEWEST_STEPS):
        return False
    return any((np.diff(each[np.lexsort((each, y))]) >= 0).all() for each in (x, -x))


def _copies(table: Table, columns: list[str], target: str) -> list[str]:
    labels = table.text(target)
    # Agreeing on a single class proves nothing. If only one is left, words like "none" are classes.
    for blank in (partial(is_blank, table), lambda texts: (texts == "").to_numpy()):
        keys = category_keys(filled := labels[~blank(labels)])
        if keys.nunique() > 1:
            return _agreeing(table, columns, filled, keys.to_numpy(), blank)
    return []


def _agreeing(
    table: Table, columns: list[str], labels: pd.Series, keys: np.ndarray, blank: Blank
) -> list[str]:
    """The columns that hold the labels wherever they are filled, if that says enough."""

    def agrees(texts: pd.Series, labels: pd.Series) -> np.ndarray:
        return _same(texts, labels) | blank(texts)

    # Most columns differ within a few rows, if these have several labels.
    rows = labels.index[:_SAMPLE].union(labels.drop_duplicates().index[:_SAMPLE])
    sample = pd.Series(table.frame.loc[rows, columns].astype(object).to_numpy().T.ravel())
    is_alike = agrees(as_text(sample), labels[np.tile(rows, len(columns))])
    copies = []
    for place in np.flatnonzero(is_alike.reshape(len(columns), len(rows)).all(1)):
        texts = table.text(columns[place])[labels.index]
        if _says_enough(blank(texts), keys) and agrees(texts, labels).all():
            copies.append(columns[place])
    return copies


def _says_enough(is_empty: np.ndarray, keys: np.ndarray) -> bool:
    """Whether a column is mostly filled, or its blanks stand for one class."""
    return 2 * is_empty.sum() < len(keys) or np.array_equal(keys == keys[is_empty][0], is_empty)


def _same(texts: pd.Series, labels: pd.Series) -> np.ndarray:
    """1, 1.00, $1 and yes say the same."""
    keys = [category_keys(t).replace(BOOLEANS | {"y": "1", "n": "0"}) for t in (texts, labels)]
    first, second = map(parse_both_marks, keys)
    rounding = np.where(second == second.round(), 0, np.finfo(np.float32).eps)  # of a fraction
    is_close = np.isclose(first[:, None], second, rtol=rounding, atol=0).any((0, 1))
    return (keys[0].to_numpy() == keys[1].to_numpy()) | is_close
