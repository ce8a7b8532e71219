"""An SD file as a table: a row per record, with its SMILES, its name and its properties."""

import re

import pandas as pd

from fastdiff._extras import require
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._spelling import name_key
from fastdiff.tables.reading._table import TEXT, Table
from fastdiff.tables.reading._text import opened

MAX_ATOMS = 5000  # RDKit writes SMILES by recursion
_UNREAD = "is not a molecule that RDKit can read"


def read_sdf(name: str, content: bytes, dialect: Dialect) -> Table:
    chem, rows, problems = require("rdkit.Chem"), [], {}
    # Record by record, as RDKit's own search for the next one may pass over a broken record.
    records = re.split(r"(?m)^\$\$\$\$.*\n?", opened(name, content, dialect).read())
    supplier = chem.SDMolSupplier()
    with require("rdkit.rdBase").BlockLogs():
        for row, record in enumerate(filter(str.strip, records)):
            cells = {"smiles": "", "name": record.partition("\n")[0]}
            supplier.SetData(f"{record}\n$$$$\n", sanitize=False, removeHs=False)
            if (molecule := next(supplier, None)) is None:
                problems[row] = f"the record {_UNREAD}"
            else:
                for key in molecule.GetPropNames():
                    column = f"{key} property" if name_key(key) in ("smiles", "name") else key
                    cells[column] = molecule.GetProp(key)
                if molecule.GetNumAtoms() > MAX_ATOMS:
                    problems[row] = f"the record has more than {MAX_ATOMS:,} atoms"
                elif (molecule := chem.MolFromMolBlock(record)) is None:
                    problems[row] = f"the record {_UNREAD}"
                else:
                    cells["smiles"] = chem.MolToSmiles(molecule)
            rows.append(cells)
    if not rows:
        raise ValueError(f"{name} is empty")
    table = Table.of_frame(name, pd.DataFrame(rows).fillna("").astype(TEXT), dialect)
    table.problems = problems
    return table
