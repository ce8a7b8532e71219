"""Choosing the split that the options and the table ask for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fastdiff.tables._options import Options
from fastdiff.tables._report import Report
from fastdiff.tables._splitter import Splitter
from fastdiff.tables._targets import Target
from fastdiff.tables.reading._dates import spell_time
from fastdiff.tables.reading._spelling import category_keys, counted, listing
from fastdiff.tables.reading._split_columns import (
    PARTS,
    SPLIT_NAME,
    UNUSED,
    find_masks,
    holds_parts,
    read_masks,
    read_parts,
)
from fastdiff.tables.reading._table import Table


@dataclass(frozen=True)
class Units:
    """What is split, such as nodes, and the unit that each row of `table` describes (or -1)."""

    table: Table
    of_row: np.ndarray
    count: int

    def reduce(self, values: np.ndarray, how: str) -> np.ndarray:
        """Per unit, the `min`, `max` or `mean` of its rows' values, or NaN."""
        rows = self.of_row >= 0
        if np.bincount(self.of_row[rows], minlength=1).max() > 1:
            reduced = pd.DataFrame(values[rows]).groupby(self.of_row[rows]).agg(how)
            units, values = reduced.index, reduced.to_numpy().reshape(-1, *values.shape[1:])
        else:
            units, values = self.of_row[rows], values[rows]
        out = np.full((self.count, *values.shape[1:]), np.nan, np.result_type(values, np.float32))
        out[units] = values
        return out

    def agreed(self, values: np.ndarray) -> np.ndarray:
        """Per unit, the value on which its rows that have one agree, or NaN."""
        least = self.reduce(values, "min")
        return np.where(least == self.reduce(values, "max"), least, np.nan)

    def rows(self, of_units: np.ndarray, absent: object) -> np.ndarray:
        return np.append(of_units, np.array(absent, dtype=of_units.dtype))[self.of_row]


@dataclass
class SplitPlan:
    """A way to split, with the column it reads. That is read at once, to show invalid rows."""

    method: str | None
    column: str | None = None
    values: np.ndarray = field(default_factory=lambda: np.empty(0))  # per row; per unit for times
    is_date: bool = False
    cuts: list[float] = field(default_factory=list)
    repeats: int = 0  # units left out, as another part has their original
    masks: list[str] = field(default_factory=list)  # the columns, if several make up the split

    @classmethod
    def read(cls, options: Options, table: Table, ignored: Collection[str]) -> "SplitPlan":
        method = options.split_method
        if method is None and (column := table.find(SPLIT_NAME)) and column not in ignored:
            method = "column" if holds_parts(table, column) else None
        masks = find_masks(table, [column for column in table.columns if column not in ignored])
        named = table.find(options.split_column or SPLIT_NAME)
        is_free = method is None or (method == "column" and not (named or options.split_column))
        if masks and (is_free or named in masks.values()):
            columns = list(masks.values())
            return cls("column", columns[0], read_masks(table, masks), masks=columns)
        if method == "column":
            column = table.require(options.split_column or SPLIT_NAME, "--split-column")
            return cls(method, column, read_parts(table, column))
        # A --graph column may be in the other table only.
        if method == "group" and (options.group_column or table.find(str(options.roles.graph))):
            column = table.require(str(options.group_column or options.roles.graph), "the groups")
            names = category_keys(table.text(column))
            return cls(method, column, pd.factorize(names, sort=True)[0])
        return cls(method)

    def apply(self, splitter: Splitter, units: Units, original: np.ndarray) -> np.ndarray:
        """The parts, for a split that has a column.

        Units of one `original`, such as the rows of an edge, would give each other away, so they
        are in one part. A given test set stays whole. By time it is the past that stays, as the
        future must not shape training.
        """
        column = str(self.column)
        if self.method == "time":
            parts, self.cuts = splitter.by_time(self.values, original, column)
        else:
            values = np.nan_to_num(units.reduce(self.values, "max"), nan=UNUSED).astype(int)
            if self.method == "group":
                parts = splitter.by_group(values, f"values of {column}")
            else:
                parts = splitter.as_given(values, column)
        kept = splitter.drop_copies_across_parts(
            parts, original, "min" if self.method == "time" else "max"
        )
        self.repeats = int((kept != parts).sum())
        for part, name in enumerate(PARTS):
            if not (kept == part).any():
                raise ValueError(
                    f"split by {column}, every {name} row repeats the edge or molecule of a row in "
                    "another part, and would give it away; split by another column, or at random"
                )
        return kept

    def report(self, report: Report, parts: np.ndarray, labelled: np.ndarray) -> None:
        how = {
            "random": "at random",
            "column": f"as in column {listing(self.masks or [self.column])}",
        }.get(str(self.method), f"by {self.method}" + (f" ({self.column})" if self.column else ""))
        sizes = [f"{(parts == part).sum():,} {name}" for part, name in enumerate(PARTS)]
        for part, cut in enumerate(self.cuts):
            sizes[part] += f" up to {spell_time(cut, self.is_date)}"
        if unused := int((labelled & (parts == UNUSED)).sum()) - self.repeats:
            sizes.append(f"{unused:,} not scored, as {self.column} is blank")
        if self.repeats:
            sizes.append(f"{counted(self.repeats, 'repeat')} of rows in another part left out")
        report.say("split", f"{how}: {', '.join(sizes)}")


def report_single_classes(
    report: Report, targets: Sequence[Target], y: np.ndarray, parts: np.ndarray
) -> None:
    for part, name in enumerate(PARTS):
        columns = zip(targets, y[parts == part].T, strict=True)
        if single := [t.name for t, labels in columns if t.classes and _kinds(labels) == 1]:
            reason = f"the {name} rows hold one class only; more labels of the others would help"
            report.say("no score", f"{listing(single, 4)}: {reason}")


def _kinds(labels: np.ndarray) -> int:
    return len(np.unique(labels[~np.isnan(labels)]))


def split_table(units: Units, parts: np.ndarray, columns: list[str | None]) -> pd.DataFrame:
    """The content of split.csv."""
    frame = units.table.frame[[column for column in dict.fromkeys(columns) if column]]
    names = np.array([*PARTS, ""])[units.rows(parts, UNUSED)]
    added = pd.DataFrame({"line": units.table.lines, "split": names})
    return pd.concat([frame, added], axis=1)
