"""Target columns: classes as their indices, values scaled, and NaN where there is no label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastdiff.tables._features import shifts_and_scales
from fastdiff.tables.reading._numbers import NOT_APPLICABLE, Numbers, read_numbers
from fastdiff.tables.reading._spelling import (
    category_keys,
    counted,
    fullmatch,
    listing,
    name_key,
    whole_numbers,
)
from fastdiff.tables.reading._table import TEXT, Table

MAX_CLASSES = 1000
_MOST_NUMBERED_CLASSES = 10  # more whole numbers than that may as well be a quantity
_CLASS_NAME = re.compile(r"class|label|categ|community|cluster|type|\b(code|group|id)\b")
_QUANTITY_NAME = re.compile(
    r"^(n|num|number of) |\b(count|total|amount|quantity|size|age|days|price|cost|score|views)s?\b"
)
_YES_OR_NO = {"yes", "no", "y", "n", "true", "false", "t", "f"}
_BOUND = r"[<>≤≥~]=? ?[-+.]?\d"  # >10 among numbers is a censored measurement, and no class


@dataclass(frozen=True)
class Target:
    """Regression if `classes` is None. Classes that are `numbered` are compared by value."""

    name: str
    classes: list[str] | None = None
    numbered: bool = False
    shift: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.classes) if self.classes else 1

    def read(self, table: Table, column: str) -> np.ndarray:
        """Class indices or unscaled values. A cell that is neither gives NaN."""
        if self.classes is None:
            return read_numbers(table, column).values
        if self.numbered:
            known, cells = (
                [float(name) for name in self.classes],
                read_numbers(table, column, booleans=True)[0],
            )
        else:
            known = category_keys(pd.Series(self.classes, dtype=TEXT))
            cells = category_keys(table.text(column))
        codes = pd.Index(known).get_indexer(cells)
        return np.where(codes < 0, np.nan, codes)

    def describe(self, labels: np.ndarray) -> str:
        known = labels[~np.isnan(labels)]
        if not len(known):
            return "no label"
        if self.classes is None:
            return f"regression, from {known.min():.6g} to {known.max():.6g}"
        counts = np.bincount(known.astype(int), minlength=self.width)
        sizes = (f"{name} ({count:,})" for name, count in zip(self.classes, counts, strict=True))
        return f"classification into {listing(sizes)}"


def find_target(table: Table, column: str, task: str | None) -> Target:
    """`task` is classification, regression, or None to go by the values."""
    numbers = read_numbers(table, column)
    texts, missing = table.text(column), table.dialect.missing
    keys = category_keys(texts)
    if numbers.invalid.any():  # such as yes, TRUE and 1 in one column
        booleans = read_numbers(table, column, booleans=True)
        is_known = ~np.isnan(booleans.values)
        is_binary = not booleans.invalid.any() and set(booleans.values[is_known]) == {0, 1}
        if is_binary and keys[is_known].nunique() > 2 and task != "regression":
            return target_of_numbers(column, booleans, task)
    has_leading_zeros = fullmatch(texts, r"0\d+").any()
    has_text = has_leading_zeros or (task == "classification" and numbers.invalid.any())
    bounds = numbers.invalid & texts.str.match(_BOUND).to_numpy()
    words = numbers.invalid & ~bounds
    if task != "regression" and (has_text or not numbers._replace(invalid=words).mostly_valid):
        return _of_texts(table, column, task)
    target = target_of_numbers(column, numbers, task, bounds.any())
    if target.classes and (is_none := keys == "none").any():
        if missing is None:
            raise _class_or_blank(table, column, is_none)
        if "none" not in map(str.lower, missing):
            return _of_texts(table, column, task)
    may_be_classes = task is None and keys.nunique() <= 2 * _MOST_NUMBERED_CLASSES
    classes = "; for classes, --task classification" if may_be_classes else ""
    table.reject(
        bounds, f"is not a number but a bound (write a value in its place{classes})", column
    )
    table.reject(words, f"is not a number (see --missing{classes})", column)
    return target


def fit_targets(targets: Sequence[Target], training_labels: np.ndarray) -> list[Target]:
    """With the scale of each regression. One rare target among many may well be constant."""
    fitted, varies = [], False
    for target, labels in zip(targets, training_labels.T, strict=True):
        known = np.sort(labels[~np.isnan(labels)])
        if not len(known):
            raise ValueError(f"no training row has a label in {target.name}; see --ignore")
        varies |= known[0] < known[-1]
        ((shift, scale),) = shifts_and_scales([known])
        fitted.append(target if target.classes else replace(target, shift=shift, scale=scale))
    if not varies:
        value = target.classes[int(known[0])] if target.classes else f"{known[0]:g}"
        raise ValueError(
            f"{target.name} is {value} in every training row: nothing to learn; if other rows "
            "differ, choose another --split"
        )
    return fitted


def _evident_task(column: str, known: np.ndarray, has_bounds: bool) -> str:
    distinct, name = np.unique(known), name_key(column)
    if (distinct % 1 != 0).any():
        return "regression"
    # Codes lie close together, unlike doses of 10, 50 and 250.
    is_few = len(distinct) <= min(_MOST_NUMBERED_CLASSES, len(known) // 3)
    if len(distinct) <= 2 or (is_few and np.ptp(distinct) < 2 * len(distinct)):
        return "classification"
    if has_bounds or len(distinct) > min(MAX_CLASSES, len(known) // 2):
        return "regression"
    is_quantity = bool(_QUANTITY_NAME.search(name)) or distinct[0] < -1
    if is_quantity != bool(_CLASS_NAME.search(name)):
        return "regression" if is_quantity else "classification"
    raise ValueError(
        f"{column} holds {len(distinct):,} different whole numbers, which may be classes or a "
        "quantity; pass --task classification or --task regression"
    )


def target_of_numbers(
    column: str, numbers: Numbers, task: str | None, has_bounds: bool = False
) -> Target:
    known = numbers.values[~np.isnan(numbers.values)]
    distinct = np.unique(known)
    if not len(known) or (task or _evident_task(column, known, has_bounds)) != "classification":
        return Target(column)
    _check_count(column, len(distinct), len(known))
    names = [np.format_float_positional(value, trim="-") for value in distinct]
    return Target(column, names, numbered=True)


def _of_texts(table: Table, column: str, task: str | None) -> Target:
    texts, missing = table.text(column), table.dialect.missing
    keys = category_keys(texts)
    absent = keys.isin(["", *NOT_APPLICABLE, *map(str.lower, missing or ())])
    if missing is None and (doubtful := keys.isin(["na", "-"])).any():
        if not set(keys[~absent & ~doubtful]) <= _YES_OR_NO:
            raise _class_or_blank(table, column, doubtful)
        absent |= doubtful
    if absent.all():
        raise ValueError(f"{table.name} has no label in {column}")
    # A class is shown in its most frequent spelling.
    spellings = pd.DataFrame({"key": keys, "text": whole_numbers(texts)})[~absent]
    counts = spellings.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    names = counts.reset_index().drop_duplicates("key").sort_values("key")["text"].tolist()
    _check_count(column, len(names), len(spellings))
    return Target(column, names)


def _class_or_blank(table: Table, column: str, doubtful: pd.Series) -> ValueError:
    row = int(doubtful.argmax())
    text = table.text(column)[row]
    remedy = f"pass --missing={text} if it does, and else --missing="
    return table.error(row, f"{column} {text!r} may be a class or mean no label; {remedy}")


def _check_count(column: str, classes: int, labels: int) -> None:
    if classes > min(max(_MOST_NUMBERED_CLASSES, labels // 2), MAX_CLASSES):
        raise ValueError(
            f"{column} has {counted(classes, 'different value')} in {labels:,} rows, too many to "
            "be classes; is it the right --target, and the right --task?"
        )
