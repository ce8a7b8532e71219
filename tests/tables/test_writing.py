import gzip
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow
import pytest

from fastdiff.data.tables._write import write_table


@pytest.mark.parametrize("kind", [object, "str", "category", pd.ArrowDtype(pyarrow.string())])
@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz"])
def test_no_text_starts_a_row_or_a_formula(name, kind):
    write_table(pd.DataFrame({"note": ["a\r=1+1", "=1+1"]}, dtype=kind), Path(name))
    assert pd.read_csv(name)["note"].tolist() == ["a\r=1+1", "'=1+1"]


def test_a_packed_file_does_not_name_its_scratch_file():
    write_table(pd.DataFrame({"a": [1]}), Path("p.tsv.gz"))
    packed = Path("p.tsv.gz").read_bytes()
    assert b"partial" not in packed and gzip.decompress(packed) == b"a\n1\n"


@pytest.mark.parametrize(
    ("texts", "cells"),
    [
        (["12", "1.25"], [12, 1.25]),
        (["0.125", "1.234"], [0.125, 1.234]),
        (["12", "1.234"], ["12", "1.234"]),  # perhaps 1,234
        (["12", "007"], ["12", "007"]),
        (["a\x07", "b\uffff"], ["a\ufffd", "b\ufffd"]),
    ],
)
def test_what_a_sheet_holds(texts, cells):
    write_table(pd.DataFrame({"a": texts}), Path("p.xlsx"))
    assert [cell.value for cell in openpyxl.load_workbook("p.xlsx").active["A"]] == ["a", *cells]
