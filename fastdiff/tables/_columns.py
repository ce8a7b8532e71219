"""Choosing the target and feature columns of the training tables, and saying which they are."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from fastdiff.tables._copies import copies_of_targets, recodings
from fastdiff.tables._features import Category, Encoder, Number, Values, read_features
from fastdiff.tables._list_features import Bag, column_of
from fastdiff.tables._options import Options
from fastdiff.tables._report import Report
from fastdiff.tables._targets import Target
from fastdiff.tables.reading._spelling import listing
from fastdiff.tables.reading._split_columns import find_masks, holds_parts, mask_part
from fastdiff.tables.reading._table import Table

NOTHING_TO_LEARN = "nothing to learn from the training rows"
RECODING = "a recoding of the target; --features '*,NAME' keeps one"
_DESCRIBED_TARGETS = 4


class ColumnChoice:
    """The columns that --target, --features, --ignore and --categorical name in the tables."""

    def __init__(self, options: Options, tables: Sequence[Table]) -> None:
        self._tables = tables
        self.patterns = {
            flag: _split_lists(getattr(options, flag), tables)
            for flag in ("target", "features", "ignore", "categorical")
        }
        for flag in ("features", "ignore", "categorical"):
            self._require(flag, tables)

    def named(self, flag: str, table: Table) -> list[str]:
        columns = (column for pattern in self.patterns[flag] for column in table.matching(pattern))
        return list(dict.fromkeys(columns))

    def require_used(self, encoders: Iterable[Encoder], reasons: Mapping[str, str]) -> None:
        """Refuses to drop a column that the user named. One that only fits a pattern may go."""
        used = {column_of(column.name) for encoder in encoders for column in encoder.columns}
        for flag in ("features", "categorical"):
            for name in self.patterns[flag]:
                found = {column for table in self._tables if (column := table.find(name))}
                if found and not found & used:
                    reason = reasons.get(min(found), "it has another role")
                    if flag == "features" or reason == NOTHING_TO_LEARN:
                        raise ValueError(
                            f"--{flag} names {min(found)}, which cannot be a feature ({reason})"
                        )

    def _require(self, flag: str, tables: Sequence[Table]) -> None:
        if absent := [p for p in self.patterns[flag] if not any(t.matching(p) for t in tables)]:
            raise tables[0].lacks(absent, f"--{flag}")

    def targets(self, table: Table, taken: Collection[str | None]) -> list[str]:
        """A pattern such as * passes over the columns that have another role or no name."""
        if not self.patterns["target"]:
            raise ValueError(
                f"say what to predict with --target; {table.name} has {listing(table.columns, 30)}"
            )
        self._require("target", [table])
        by_name = [*filter(None, map(table.find, self.patterns["target"]))]
        skipped = {*taken, *self.named("ignore", table)}
        if any(table.header.values()):  # pandas writes its index without a name
            unnamed = {c for c, name in table.header.items() if name in ("", "Unnamed: 0")}
            skipped |= unnamed - set(by_name)
        columns = self.named("target", table)
        if not (free := [column for column in columns if column not in skipped]):
            raise ValueError(f"--target {listing(columns)} has another role, or is ignored")
        for column in by_name:
            if column in taken:
                raise ValueError(f"--target {column} has another role in {table.name}")
        found = [table.require(table.header[column] or column, "--target") for column in free]
        return list(dict.fromkeys(found))

    def features(
        self, table: Table, taken: Collection[str | None], targets: Sequence[Target]
    ) -> tuple[Values, dict[str, str]]:
        """The values of the feature columns, and why each other free column is left out."""
        taken = set(taken)
        free = [column for column in table.columns if column not in taken]
        wanted, ignored = set(self.named("features", table)), set(self.named("ignore", table))
        named = self._named_features(table)
        reasons, copies = {}, copies_of_targets(table, free, [target.name for target in targets])
        has_masks = bool(find_masks(table, table.columns))
        for column in free:
            if column in ignored or (self.patterns["features"] and column not in wanted):
                reasons[column] = "as asked"
            elif holds_parts(table, column) or (has_masks and mask_part(table, column) is not None):
                reasons[column] = "a split; see --split-column"
            elif column not in named and column in copies:
                reasons[column] = "a copy or a prediction of the target"
        usable = [column for column in free if column not in reasons]
        values, left_out = read_features(table, usable, named, {*self.named("categorical", table)})
        labels = ((target, target.read(table, target.name)) for target in targets)
        for column in sorted(recodings(self.not_named(table, values), labels)):
            del values[column]
            left_out[column] = RECODING
        return values, reasons | left_out

    def not_named(self, table: Table, values: Values) -> Values:
        """The features that are there by default, and may be left out as recodings of a target."""
        named = self._named_features(table)
        return {name: cells for name, cells in values.items() if column_of(name) not in named}

    def _named_features(self, table: Table) -> set[str]:
        """A bare * stands for the default choice, so it does not count as naming a column."""
        patterns = [pattern for pattern in self.patterns["features"] if pattern != "*"]
        return {column for pattern in patterns for column in table.matching(pattern)}


def report_targets(report: Report, what: str, targets: Sequence[Target], y: np.ndarray) -> None:
    for target, labels in zip(targets[:_DESCRIBED_TARGETS], y.T, strict=False):
        blank = int(np.isnan(labels).sum())
        rest = f"; {blank:,} without a label" if blank else ""
        report.say("target", f"{target.name}, of {what}: {target.describe(labels)}{rest}")
    if others := targets[_DESCRIBED_TARGETS:]:
        classified = sum(bool(target.classes) for target in others)
        kinds = f"{classified} classification, {len(others) - classified} regression"
        report.say("target", f"and {listing((target.name for target in others), 4)} ({kinds})")


def report_features(
    report: Report, label: str, encoder: Encoder, values: Values, left_out: dict[str, str]
) -> None:
    numbers = [column.name for column in encoder.columns if isinstance(column, Number)]
    categories = [f"{c.name} ({c.width})" for c in encoder.columns if isinstance(c, Category)]
    bags = [f"{c.name} ({c.width} {c.kind})" for c in encoder.columns if isinstance(c, Bag)]
    sizes = Counter(map(column_of, numbers))
    numeric = [name if size == 1 else f"{name} ({size:,})" for name, size in sizes.items()]
    for kind, names in (("numeric", numeric), ("categorical", categories), ("multi-hot", bags)):
        if names:
            count = len(numbers if names is numeric else names)
            report.say(label, f"{count:,} {kind}: {listing(names, 20)}")
    reasons = why_unused(encoder, values, left_out)
    for reason in dict.fromkeys(reasons.values()):
        report.say("left out", f"{listing(n for n in reasons if reasons[n] == reason)} ({reason})")


def why_unused(encoder: Encoder, values: Values, left_out: dict[str, str]) -> dict[str, str]:
    used = {column_of(column.name) for column in encoder.columns}
    return left_out | dict.fromkeys(
        (c for c in map(column_of, values) if c not in used), NOTHING_TO_LEARN
    )


def _split_lists(given: Sequence[str], tables: Sequence[Table]) -> list[str]:
    """With lists like `a,b` taken apart, unless that is a column's name."""
    return [
        part.strip()
        for pattern in given
        for part in ([pattern] if any(t.matching(pattern) for t in tables) else pattern.split(","))
        if part.strip()
    ]
