"""Measurements as assays report them: some only as bounds, and each with its unit."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from fastdiff.tables.reading._numbers import is_blank, parse_both_marks, read_numbers
from fastdiff.tables.reading._spelling import category_keys, listing, name_words, normalized
from fastdiff.tables.reading._table import TEXT, Table

_SIGNS = dict.fromkeys([">", ">=", ">>", "≥", "gt"], 1) | dict.fromkeys(
    ["", "=", "==", "~", "eq"], 0
)
_SIGNS |= dict.fromkeys(["<", "<=", "<<", "≤", "lt"], -1)
_CELL = (
    r"^(?P<sign>[<>]{1,2}=?|[≤≥~=])? ?(?P<value>[-+.\d][-+.,\deE ]*?)"
    r" ?(?P<unit>[fpnuμmk]?(?:M|g|mol)(?:[/.]\S+)?)?$"
)
_RELATION_WORDS = {"relation", "qualifier", "operator", "modifier", "prefix", "censored", "sign"}
_UNIT_WORDS = {"unit", "units", "uom"}
_VALUE_WORDS = {"value", "result"}


def read_measurements(
    table: Table, target: str, targets: Sequence[str], ignored: Collection[str]
) -> tuple[Table, np.ndarray, list[str]]:
    """The column as a table of bare numbers, each row's bound, and the other columns consulted.

    A bound is 1 if the truth is at least the number, -1 if it is at most that, and else 0.
    """
    cells, signs = table.frame[target], np.zeros(len(table))
    units = pd.Series("", index=cells.index, dtype=TEXT)
    if cells.dtype.kind == "O":
        texts = normalized(table.text(target), "NFKC").str.strip("'")
        parts = texts.str.extract(_CELL).fillna("")
        is_number = ~np.isnan(parse_both_marks(parts["value"])).all(0)
        values = parts["value"][is_number]
        # Two ranges, such as <10 and >=10, are classes.
        if is_number.sum() > (~is_number & ~is_blank(table, texts)).sum() and values.nunique() > 2:
            cells = texts.mask(is_number, parts["value"])
            signs = parts["sign"].map(_SIGNS).where(is_number).fillna(0).to_numpy(float)
            units = parts["unit"].where(is_number, "")
    bare = table.with_column(target, cells)
    has_value = ~is_blank(bare, bare.text(target))
    _check_units(table, target, units[has_value], "")

    columns = [column for column in table.columns if column not in (*ignored, *targets)]
    used = []
    for column in columns:
        if _UNIT_WORDS & set(name_words(column)) and _describes(table, column, target, targets):
            remedy = f", or pass --ignore '{column}' if it describes something else"
            _check_units(table, target, table.text(column)[has_value], remedy)
            used.append(column)
    for column in (column for column in columns if _holds_relations(table, column)):
        texts = table.text(column).str.strip("'\" ").str.lower()
        found = texts.mask(is_blank(table, texts), "").map(_SIGNS).to_numpy(float)
        has_bounds = np.nan_to_num(found)[has_value].any()
        if has_bounds and (direction := _direction(bare, table, column, target, targets)):
            table.reject(np.isnan(found) & has_value, "is not =, > or <", column)
            signs = np.where(signs == 0, direction * np.nan_to_num(found), signs)
            used.append(column)
    return bare, signs * has_value, used


def _check_units(table: Table, target: str, units: pd.Series, remedy: str) -> None:
    units = units[~is_blank(table, units)]
    keys = category_keys(units).str.replace("μ", "u").str.replace(" ", "")
    if keys.nunique() > 1:
        counts = units.groupby(keys).agg(["first", "size"]).sort_values("size", ascending=False)
        found = listing(f"{unit} ({size:,} rows)" for unit, size in counts.to_numpy())
        raise ValueError(
            f"{target} of {table.name} mixes the units {found}; convert the values to one unit or "
            f"remove the other rows{remedy}"
        )


def _holds_relations(table: Table, column: str) -> bool:
    if table.frame[column].dtype.kind != "O" or not len(table):
        return False
    first = table.frame[column].iloc[0]
    if len(str(first)) > len("'>='") + 2 and not _RELATION_WORDS & set(name_words(column)):
        return False
    texts = table.text(column).str.strip("'\" ").str.lower()
    texts = texts[~is_blank(table, texts)]
    return bool(len(texts) and texts.isin(list(_SIGNS)).mean() > 0.5)


def _stem(column: str) -> list[str]:
    words = name_words(re.sub(r"[\[(].*", "", column))
    return [word for word in words if word not in _RELATION_WORDS | _UNIT_WORDS | _VALUE_WORDS]


def _owner(table: Table, column: str) -> str | None:
    """The column of values that has the same name, as Standard Value for Standard Units."""
    stem, others = _stem(column), _RELATION_WORDS | _UNIT_WORDS
    found = [c for c in table.columns if c != column and not others & set(name_words(c))]
    exact = [c for c in found if _stem(c) == stem and table.header[c]]
    return next(
        iter(exact or [c for c in found if stem and _stem(c)[:-1] == stem and _is_unit(c)]), None
    )


def _is_unit(column: str) -> bool:
    return bool(re.search(r"[ _][fpnuμµm]?M$", column))


def _describes(table: Table, column: str, target: str, targets: Sequence[str]) -> bool:
    if owner := _owner(table, column):
        return owner == target
    return _stem(column) in ([], ["standard"], ["activity"]) and len(targets) == 1


def _direction(bare: Table, table: Table, column: str, target: str, targets: Sequence[str]) -> int:
    """1 if the relations are those of the target, -1 if of its opposite, as IC50 is to pIC50."""
    owner = _owner(table, column)
    if owner == target:
        return 1
    if owner is None:
        if len(targets) > 1 or re.match(r"p(?:[IE]C\d|K[idb]\b|ChEMBL)", target):
            raise ValueError(
                f"the bounds in {column} of {table.name} may or may not be those of {target}; "
                f"rename it to {target}_relation if they are, or pass --ignore '{column}'"
            )
        return 1
    values = [read_numbers(bare, target, booleans=True).values, read_numbers(table, owner).values]
    order = pd.DataFrame(np.column_stack(values)).corr("spearman").iloc[0, 1]
    return int(np.sign(order)) if abs(order) > 0.99 else 0
