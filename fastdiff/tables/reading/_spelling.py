"""Which spellings of a column name, an id or a category mean the same."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute

# Spreadsheets, pandas, NumPy and R write 7 as 7.0, 7.000e+00 or 7e+00, sometimes in one column
# only. 7.000 is left alone: it may be seven thousand.
_WHOLE_AS_FLOAT = r"-?(?:0|[1-9][0-9]*)\.(?:00?|0000+)|-?[0-9](?:\.[0-9]+)?[eE]\+[0-9][0-9]"


def name_key(name: str) -> str:
    """The key by which `Node ID`, ` node_id` and `node-id` are one name."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip("#~ ")


def name_words(name: str) -> list[str]:
    """The words of a name: `fromUser_2` has from, user and 2."""
    return re.findall(r"[^\W\d]+|\d+", name_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def is_id_name(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name)
    return bool(re.search(r"(^| )(id|uid|uuid|guid)$|^id ", name_key(spaced)))


def normalized(texts: pd.Series, form: Literal["NFC", "NFKC"]) -> pd.Series:
    return _where(texts, texts.str.contains(r"[^\x00-\x7f]"), partial(unicodedata.normalize, form))


def fullmatch(texts: pd.Series, pattern: str) -> pd.Series:
    """Without the group, pandas 2.2 would read a|b as ^a|b$."""
    return texts.str.fullmatch(f"(?:{pattern})")


def whole_numbers(texts: pd.Series) -> pd.Series:
    """Rewrites 7.0 as 7. Other texts, 007 among them, stay as they are."""
    is_float = fullmatch(texts, _WHOLE_AS_FLOAT)
    return _where(texts, is_float, lambda text: f"{Decimal(text).normalize():f}")


def category_keys(texts: pd.Series) -> pd.Series:
    """Categories ignore letter case, character width, runs of spaces and a final period."""
    codes, distinct = pd.factorize(texts)
    folded = (
        normalized(pd.Series(distinct), "NFKC").str.lower().str.replace(r"\s+", " ", regex=True)
    )
    keys = whole_numbers(folded.str.replace(r"([a-z])\.$", r"\1", regex=True))
    return keys.take(codes).set_axis(texts.index)


def natural_order(texts: pd.Series) -> pd.Index:
    """The distinct texts, short ones first, which puts whole numbers in order."""
    ordered = texts.drop_duplicates().sort_values()
    return pd.Index(ordered.iloc[np.argsort(ordered.str.len().to_numpy(), kind="stable")])


def positions(texts: pd.Series, among: pd.Series | pd.Index) -> np.ndarray:
    """Where each text is in `among`, or -1. pandas would make a Python string of every one."""
    found = pyarrow.compute.index_in(pyarrow.array(texts), pyarrow.array(among))
    return np.asarray(found.fill_null(-1), dtype=np.int64)


def listing(items: Iterable[object], most: int = 12) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _where(texts: pd.Series, chosen: pd.Series, change: Callable[[str], str]) -> pd.Series:
    return texts.mask(chosen, texts[chosen].map(change)) if chosen.any() else texts
