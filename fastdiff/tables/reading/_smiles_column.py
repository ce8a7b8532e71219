"""The SMILES column of a table, and its molecules."""

import re
from collections.abc import Collection, Iterable, Sequence

from fastdiff.chem import read_smiles
from fastdiff.tables.reading._combine import stack
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._graph_input import Sources, each_source
from fastdiff.tables.reading._layout import cell_shape
from fastdiff.tables.reading._read import read_table
from fastdiff.tables.reading._smi import SMILES_SYMBOLS, is_smi
from fastdiff.tables.reading._spelling import listing, name_key
from fastdiff.tables.reading._table import Table, as_text

SMILES_NAMES = ("smiles", "canonical smiles", "isomeric smiles", "mol", "molecule", "structure")
_SAMPLE = 30
_LONGEST_SMILES = 10_000  # RDKit's time grows with the square of the length


def read_molecule_tables(
    sources: Sources,
    names: Collection[str],
    dialect: Dialect,
    named: str | None,
    trained: str | None,
) -> tuple[Table, str]:
    """The tables under each other, and the column of SMILES, which may be `named` or `trained`."""
    names, found = [*names, *filter(None, [trained]), *SMILES_NAMES], []
    for source in each_source(sources):
        table = read_table(source, "molecules", names, dialect)
        found.append(_named_smiles(table, named) if named else _find_smiles(table, trained))
    if not found:
        raise ValueError("molecules holds no table")
    column = found[0][1]
    return stack([(table, {name: column}) for table, name in found]), column


def _find_smiles(table: Table, trained: str | None = None) -> tuple[Table, str]:
    """The table, its first line restored if that is a molecule, and its column of SMILES.

    `trained` is the name that the column had in training.
    """
    if trained and re.fullmatch(r"column \d+", trained):  # it had none
        trained = None
    if column := table.find(*filter(None, [trained, "smiles"])):
        return table, column
    found = [column for column in table.columns if "smiles" in name_key(column)]
    found = found or [column for column in table.columns if _holds_smiles(table, column)]
    if not found and len(table.columns) == 1:
        found = table.columns
    if len(found) > 1:
        found = [column for column in found if name_key(column) in SMILES_NAMES] or found
    if len(found) > 1:
        if table.header_line and _is_smiles(table.header[found[0]]):
            found = [str(table.columns.index(column) + 1) for column in found]
        raise ValueError(
            f"{table.name} has SMILES in {listing(found)}; choose one with --smiles-column"
        )
    if not found:
        raise table.lacks([trained or "smiles"], "name the column of SMILES with --smiles-column")
    return _with_first_row(table, found[0])


def _named_smiles(table: Table, name: str) -> tuple[Table, str]:
    """As `_find_smiles`, for a column's name or its place."""
    is_place = name.isdecimal() and 0 < int(name) <= len(table.columns)
    if is_place and not any(_holds_smiles(table, column) for column in table.matching(name)):
        return _with_first_row(table, table.columns[int(name) - 1])
    return table, table.require(name, "--smiles-column")


def _with_first_row(table: Table, column: str) -> tuple[Table, str]:
    if not table.header_line or any(name in name_key(column) for name in SMILES_NAMES):
        return table, column
    if _header_is_a_molecule(table, column):
        place, table = table.columns.index(column), table.with_header_as_row()
        return table, table.columns[place]
    table.notes.append(f"line {table.header_line} taken as the header")
    return table, column


def read_smiles_column(table: Table, column: str) -> list[str]:
    """The texts, with a blank and a problem for each that is too long to parse."""
    texts = as_text(table.frame[column]).tolist()
    for row, smiles in enumerate(texts):
        if len(smiles) > _LONGEST_SMILES:
            limit = f"but at most {_LONGEST_SMILES:,} are read"
            table.problems[row] = f"{column} has {len(smiles):,} characters, {limit}"
            texts[row] = ""
    return texts


def reject_smiles(table: Table, column: str, texts: Sequence[str], rows: Iterable[int]) -> None:
    for row in map(int, rows):
        reason = f"{texts[row][:80]!r} is not valid SMILES" if texts[row] else "is blank"
        table.problems.setdefault(row, f"{column} {reason}")


def _holds_smiles(table: Table, column: str) -> bool:
    """Whether a column holds molecules. N and Y, or grades B, C and F, would parse too."""
    texts = [text for text in as_text(table.frame[column].head(_SAMPLE)) if text]
    parsed = [text for text in texts if _is_smiles(text)]
    return 2 * len(parsed) > len(texts) and max(map(len, parsed)) > 1


def _header_is_a_molecule(table: Table, column: str) -> bool:
    """An invalid molecule on the first line must not vanish as the header."""
    first = table.header[column]
    if is_smi(table.name):
        return True
    if first.isdigit():  # as pandas names columns
        return False
    others = [other for other in table.columns if other != column]
    repeated = [
        cell_shape(table.header[other])
        in map(cell_shape, as_text(table.frame[other].head(_SAMPLE)))
        for other in others
    ]
    return bool(
        SMILES_SYMBOLS.fullmatch(first) or (any(map(table.header.get, others)) and all(repeated))
    )


def _is_smiles(text: str) -> bool:
    try:
        read_smiles(text[:_LONGEST_SMILES])
    except ValueError:
        return False
    return True
