"""A .smi file without a header: on each line a molecule, and perhaps its name or other cells."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

import pandas as pd

from fastdiff.data.tables._spelling import name_key

SMILES_SYMBOLS = re.compile(r"(?:Cl|Br|\[[^]]*+\]?|[BCNOPSFIbcnops\d()=#\\/.%:*-])+")


def is_smi(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(".smi")


def is_bare_list(preview: Sequence[str], names: Collection[str]) -> bool:
    """Whether none of `names` heads the molecules, and no comma or semicolon follows one."""
    rows = [line.split() for line in preview if _is_row(line)]
    above = takewhile(lambda row: not SMILES_SYMBOLS.fullmatch(row[0]), rows)
    has_header = {name_key(word) for row in above for word in row} & {*map(name_key, names)}
    return bool(rows) and not has_header and not any(re.search("[,;]", row[0]) for row in rows)


def list_cells(lines: Iterable[str]) -> pd.DataFrame:
    """Indexed by line. If spaces give rows of unlike widths, all after the first is one name."""
    rows = {number: line.strip() for number, line in enumerate(lines, start=1) if _is_row(line)}
    texts = pd.Series(rows, dtype="str")
    if texts.str.contains("\t").any():
        return texts.str.split("\t", expand=True).fillna("")
    is_even = texts.str.split().str.len().nunique() == 1
    return texts.str.split(n=-1 if is_even else 1, expand=True).fillna("")


def _is_row(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")
