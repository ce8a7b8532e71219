"""A split that a table gives: as a column of words, or as masks such as train_mask."""

import re

import numpy as np

from fastdiff.tables.reading._numbers import is_blank, read_numbers
from fastdiff.tables.reading._spelling import category_keys, name_key, name_words
from fastdiff.tables.reading._table import Table

SPLIT_NAME = "split"
PARTS = ("train", "valid", "test")
TRAIN, VALID, TEST, UNUSED = 0, 1, 2, -1
_PART_OF_WORD = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["valid", "val", "validation", "dev"], VALID),
    **dict.fromkeys(["test", "testing"], TEST),
}
_MASK_NAME = re.compile(
    rf"(?:(?:is|in|mask|split) )?({'|'.join(_PART_OF_WORD)})"
    r"(?: ?(?:masks?|set|split|node))?(?: \d+)?"
)


def holds_parts(table: Table, column: str) -> bool:
    """Under the name `split` one such word is enough, so that a typo is an invalid row."""
    cells = table.frame[column]
    if name_key(column) == SPLIT_NAME:
        return bool(category_keys(table.text(column)).isin(set(_PART_OF_WORD)).any())
    first = str(cells.iloc[0]).strip().lower()
    if cells.dtype.kind in "iufb" or first not in (*_PART_OF_WORD, "", "nan"):
        return False
    words = set(category_keys(table.text(column))) - {""}
    return bool(words) and words <= set(_PART_OF_WORD)


def read_parts(table: Table, column: str) -> np.ndarray:
    texts = table.text(column)
    words = category_keys(texts.mask(is_blank(table, texts), ""))
    parts = words.map(_PART_OF_WORD | {"": UNUSED}).astype(float)
    table.reject(parts.isna(), "is not train, valid, test or blank", column)
    return parts.fillna(UNUSED).to_numpy(dtype=int)


def mask_part(table: Table, column: str) -> int | None:
    """The part that a column is the mask of, if it is one."""
    if named := _MASK_NAME.fullmatch(" ".join(name_words(column.partition(":")[0]))):
        values, invalid = read_numbers(table, column, booleans=True)
        if np.isin(values[~np.isnan(values)], (0, 1)).all() and not invalid.all():
            return _PART_OF_WORD[named[1]]
    return None


def find_masks(table: Table, columns: list[str]) -> dict[int, str]:
    """The first mask of each part. One alone must be called a mask: `test` may be a feature."""
    found = ((mask_part(table, column), column) for column in reversed(columns))
    masks = dict(sorted({part: column for part, column in found if part is not None}.items()))
    is_split = len(masks) > 1 or any("mask" in column.lower() for column in masks.values())
    return masks if is_split else {}


def read_masks(table: Table, masks: dict[int, str]) -> np.ndarray:
    """Each row's part. Rows in no mask are trained on, or tested, if that mask is absent."""
    is_in = np.zeros((len(PARTS), len(table)), dtype=bool)
    for part, column in masks.items():
        values, invalid = read_numbers(table, column, booleans=True)
        table.reject(invalid, "is not true or false", column)
        is_in[part] = values == 1
    table.reject(is_in.sum(0) > 1, f"is in more than one of {', '.join(masks.values())}")
    rest = next((part for part in (TRAIN, TEST) if part not in masks), UNUSED)
    return np.where(is_in.any(0), is_in.argmax(0), rest)
