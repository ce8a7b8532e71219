"""Feature columns as numbers for a model, by statistics of the rows that training sees."""

import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastdiff.tables._list_features import WORDS, Bag, Bags, read_components, read_list_features
from fastdiff.tables.reading._dates import looks_like_dates
from fastdiff.tables.reading._memory import check_fits
from fastdiff.tables.reading._numbers import read_columns
from fastdiff.tables.reading._spelling import (
    category_keys,
    fullmatch,
    is_id_name,
    name_key,
    positions,
)
from fastdiff.tables.reading._table import TEXT, Table, text_blocks, where_text

MAX_CATEGORIES = 256
MAX_DEVIATIONS = 20.0  # one absurd value would swamp every node that it reaches
_SPACES_OF_TEXT = 2  # with fewer, texts that hardly repeat are names
_SKEWED = 2.0
_FEW_VALUES = 10  # so few distinct texts are categories however short the table is
_SERIAL_NAME = re.compile(
    r"|unnamed: 0|index|row|(.* )?(no\.?|nr|number|key|code|phone)|(user|customer|account|node)id"
)
_NOT_A_NUMBER = "is not a number (see --missing, --categorical and --ignore)"
_ROUNDING = 1e-14  # a spreadsheet keeps 15 digits

Values = dict[str, np.ndarray | pd.Series | Bags]  # name -> floats, categories or terms


@dataclass(frozen=True)
class Number:
    """(t(value) - shift) / scale, where t is asinh(value / knee) if the column has a long tail."""

    name: str
    fill: float
    knee: float
    shift: float
    scale: float
    marks_blanks: bool

    @classmethod
    def fit_all(cls, columns: dict[str, np.ndarray]) -> list[Self]:
        """Without those from which nothing can be learned."""
        fitted, unscaled = [], []
        for name, values in columns.items():
            known = np.sort(values[~np.isnan(values)])  # sorted, so that row order changes no sum
            has_blanks = len(known) < len(values)
            if not len(known):
                continue
            fill, nonzero = _median(known), known[known != 0]
            if known[-1] - known[0] <= _ROUNDING * abs(fill):  # its deviation would magnify noise
                if has_blanks:
                    fitted.append(cls(name, fill, 0.0, fill, abs(fill) or 1.0, True))
                continue
            knee = _find_knee(known, np.sort(abs(nonzero)))
            if 2 * len(nonzero) < len(known):  # zeros stay zeros, and bags of words sparse
                scale = float(np.sqrt(np.mean(_compressed(nonzero, knee) ** 2)))
                fitted.append(cls(name, fill, knee, 0.0, scale, has_blanks))
            else:
                unscaled.append((cls(name, fill, knee, 0, 1, has_blanks), _compressed(known, knee)))
        scalings = shifts_and_scales([known for _, known in unscaled])
        for (column, _), (shift, scale) in zip(unscaled, scalings, strict=True):
            fitted.append(replace(column, shift=shift, scale=scale))
        return fitted

    @property
    def width(self) -> int:
        return 1 + self.marks_blanks

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return self._unclipped(values).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)

    def count_clipped(self, values: np.ndarray) -> int:
        return int((abs(self._unclipped(values)) > MAX_DEVIATIONS).sum())

    def _unclipped(self, values: np.ndarray) -> np.ndarray:
        return (_compressed(values, self.knee) - self.shift) / self.scale

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        blank = np.isnan(values)
        out[:, 0] = self.scaled(np.where(blank, self.fill, values))
        if self.marks_blanks:
            out[:, 1] = blank


@dataclass(frozen=True)
class Unscaled(Number):
    """A column that reaches the model as it is."""

    fill: float = 0.0
    knee: float = 0.0
    shift: float = 0.0
    scale: float = 1.0
    marks_blanks: bool = False
    unscaled: bool = True

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return values

    def count_clipped(self, values: np.ndarray) -> int:
        return 0


@dataclass(frozen=True)
class Category:
    """One-hot. A blank is a category, and an unseen one is all zeros."""

    name: str
    vocabulary: list[str]

    @classmethod
    def fit(cls, name: str, keys: pd.Series) -> Self | None:
        if len(distinct := sorted(keys.unique(), reverse=True)) < 2:
            return None
        # Of categories that are equally frequent, it keeps those that are listed last.
        one_hot = OneHotEncoder(
            categories=[distinct],
            min_frequency=2 if len(distinct) > _FEW_VALUES else 1,
            max_categories=MAX_CATEGORIES + 1,
        ).fit(keys.to_numpy(dtype=object)[:, None])
        (rare,) = one_hot.infrequent_categories_
        kept = sorted(set(distinct) - set(() if rare is None else rare))
        return cls(name, kept) if kept else None

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    def codes(self, keys: pd.Series) -> np.ndarray:
        return positions(keys, pd.Series(self.vocabulary, dtype=TEXT))

    def encode(self, keys: pd.Series, out: np.ndarray) -> None:
        codes = self.codes(keys)
        out[codes >= 0, codes[codes >= 0]] = 1


@dataclass(frozen=True)
class Encoder:
    columns: list[Number | Category | Bag]

    @classmethod
    def fit(cls, values: Values, training_rows: np.ndarray) -> Self:
        """Leaves out a column from which those rows can teach nothing."""
        trained = {name: cells[training_rows] for name, cells in values.items()}
        numbers = {name: cells for name, cells in trained.items() if isinstance(cells, np.ndarray)}
        fitted: list[Number | Category | Bag | None] = [*Number.fit_all(numbers)]
        fitted += [Category.fit(n, c) for n, c in trained.items() if isinstance(c, pd.Series)]
        fitted += [Bag.fit(n, c) for n, c in trained.items() if isinstance(c, Bags)]
        return cls(sorted(filter(None, fitted), key=lambda column: name_key(column.name)))

    @classmethod
    def as_given(cls, values: Values) -> Self:
        """Every number, unchanged and in order."""
        return cls([Unscaled(name) for name in values if isinstance(values[name], np.ndarray)])

    @classmethod
    def from_json(cls, content: list[dict[str, Any]]) -> Self:
        marks = {"vocabulary": Category, "terms": Bag, "unscaled": Unscaled}
        kinds = (next((marks[key] for key in marks if key in c), Number) for c in content)
        return cls([kind(**fields) for kind, fields in zip(kinds, content, strict=True)])

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(column) for column in self.columns]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def read(self, table: Table) -> Values:
        """This encoder's columns in another table."""
        values: Values = dict(read_components(table, (column.name for column in self.columns)))
        values = {
            column.name: values[column.name] for column in self.columns if column.name in values
        }
        rest = [column for column in self.columns if column.name not in values]
        found = {column.name: table.find(column.name) for column in rest}
        if absent := [name for name, column in found.items() if column is None]:
            raise table.lacks(absent, "the run was trained on it")
        numeric = [str(found[c.name]) for c in rest if isinstance(c, Number)]
        numbers = read_columns(table, numeric, booleans=True)
        keys = _categories(table, [str(found[c.name]) for c in rest if isinstance(c, Category)])
        for column in rest:
            name = str(found[column.name])
            if isinstance(column, Category):
                values[column.name] = keys[name]
            elif isinstance(column, Bag):
                values[column.name] = Bags.read(table, name, column.kind)
            else:
                values[column.name], invalid = numbers[name]
                table.reject(invalid, "is not a number (see --missing)", name)
        return values

    def encode(self, values: Values, rows: int) -> np.ndarray:
        width = self.width
        check_fits(f"a matrix of {rows:,} rows by {width:,} encoded features", 12 * rows * width)
        x, start = np.zeros((rows, width), dtype=np.float32, order="F"), 0
        for column in self.columns:
            cells: Any = values[column.name]
            column.encode(cells, x[:, start : start + column.width])
            start += column.width
        return np.ascontiguousarray(x)


def read_features(
    table: Table, columns: list[str], named: Collection[str], categorical: Collection[str]
) -> tuple[Values, dict[str, str]]:
    """The values of the usable columns, and why each of the others is left out.

    Columns that the user `named` are used even if they look like identifiers.
    """
    values: Values = {}
    left_out = {c: "repeated" for c in columns if table.find(table.header[c] or c) != c}
    columns = [column for column in columns if column not in left_out]
    lists = read_list_features(table, columns, categorical)
    values |= {name: cells for features in lists.values() for name, cells in features.items()}
    columns = [column for column in columns if column not in lists]
    read = read_columns(table, [c for c in columns if c not in categorical], booleans=True)
    # Yes, no and maybe are categories.
    read |= read_columns(table, [column for column in read if read[column].invalid.any()])
    codes = _codes(table, list(read), named)
    read = {c: numbers for c, numbers in read.items() if numbers.mostly_valid and c not in codes}
    categories = _categories(table, [column for column in columns if column not in read])
    for column in columns:
        if numbers := read.get(column):
            if column not in named and (reason := _why_not_numbers(table, column, numbers.values)):
                left_out[column] = reason
                continue
            table.reject(numbers.invalid, _NOT_A_NUMBER, column)
            values[column] = numbers.values
            continue
        keys = categories[column]
        reason = None if column in categorical else _why_not_categories(keys)
        spaces = keys.str.count(" ").mean() if reason == "identifier" else 0
        has_words = spaces >= _SPACES_OF_TEXT or (spaces and column in named)
        if reason == "free text" or has_words:
            values[column] = Bags.read(table, column, WORDS)
        elif reason and column not in named:
            left_out[column] = reason
        else:
            values[column] = keys
    return values, left_out


def _categories(table: Table, columns: list[str]) -> dict[str, pd.Series]:
    found, rows = [], len(table)
    for texts, count in text_blocks([table.frame[column] for column in columns]):
        keys = category_keys(texts.mask(texts.isin(table.dialect.missing or ()), "")).array
        found += [pd.Series(keys[place * rows : (place + 1) * rows]) for place in range(count)]
    return dict(zip(columns, found, strict=True))


def _codes(table: Table, columns: list[str], named: Collection[str]) -> set[str]:
    """Digits that name something: a store id, or a postal code with its leading zero."""
    kinds = table.frame.dtypes.to_dict()
    texts = [column for column in columns if kinds[column].kind not in "iufb"]
    has_zeros = where_text(table.frame[texts], lambda cells: fullmatch(cells, r"0\d\d+")).any(0)
    ids = {column for column in columns if is_id_name(column) and column not in named}
    return ids | {texts[place] for place in np.flatnonzero(has_zeros)}


def _why_not_numbers(table: Table, column: str, values: np.ndarray) -> str | None:
    """Whole numbers that hardly repeat, and are consecutive, long, or named like a serial."""
    values = values[~np.isnan(values)] if table.kinds else values  # other kinds lack the column
    distinct = np.unique(values)
    if not len(values) or len(distinct) < 0.99 * len(values) or (values % 1 != 0).any():
        return None
    is_many = len(values) > _FEW_VALUES
    is_consecutive = is_many and np.ptp(distinct) == len(distinct) - 1
    if is_consecutive or _SERIAL_NAME.fullmatch(name_key(table.header[column])):
        return "identifier"
    if is_many and distinct[0] >= 1e7 and distinct[-1] < 10 * distinct[0]:
        return "long numbers, like identifiers; --features '*,NAME' keeps one"
    return None


def _why_not_categories(keys: pd.Series) -> str | None:
    filled = keys[keys != ""]
    distinct = filled.drop_duplicates()
    if filled.empty:
        return "empty"
    if looks_like_dates(distinct):
        return "dates"
    if len(distinct) <= _FEW_VALUES and len(distinct) < len(filled):
        return None
    is_prose = distinct.str.count(" ").mean() >= 3
    if len(distinct) > len(filled) * (0.1 if is_prose else 0.5):
        return "free text" if is_prose else "identifier"
    return None


def _compressed(values: np.ndarray, knee: float) -> np.ndarray:
    return np.arcsinh(values / knee) if knee else values


def shifts_and_scales(columns: Sequence[np.ndarray]) -> list[tuple[float, float]]:
    """Each one's mean and deviation. One scaler fits all columns that have as many values."""
    found = np.empty((len(columns), 2))
    for length in set(map(len, columns)):
        places = [place for place, column in enumerate(columns) if len(column) == length]
        scaler = StandardScaler().fit(np.array([columns[place] for place in places]).T)
        # Its own `scale_` would be 1 where the spread is small beside the mean.
        found[places] = np.column_stack([scaler.mean_, np.sqrt(scaler.var_)])
    return [(shift, scale or 1.0) for shift, scale in found.tolist()]


def _find_knee(known: np.ndarray, sizes: np.ndarray) -> float:
    """0 without a long tail. `sizes` are those of the values other than 0, in order."""
    if sizes[-1] <= 10 * (typical := _median(sizes)):
        return 0.0
    skew = np.mean(((known - known.mean()) / (known.std() or 1.0)) ** 3)
    return typical / 10 if abs(skew) > _SKEWED else 0.0


def _median(ordered: np.ndarray) -> float:
    return float(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean())
