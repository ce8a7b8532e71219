"""Work and memory stay in proportion to the input. Both are counted, and nothing is timed."""

import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fastdiff
from fastdiff.chem import scaffold
from fastdiff.tables.reading import _numbers
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._read import read_table
from tests.tables.samples import QUICK, assay, communities, read_tables


def read(name):
    return read_table(name, "nodes", ["id"], Dialect())


def peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("directed", [False, True])
def test_shared_neighbours_are_those_of_the_dense_matrix(directed):
    edges = communities(40, 0.4, 0.1)[1].assign(y=lambda frame: frame.index / 7)
    (view,) = read_tables(None, edges, target="y", directed=directed)[0].views["test"]
    a = np.zeros((40, 40))
    a[tuple(view.data.edge_index)] = a[tuple(view.data.edge_index.flip(0))] = 1
    u, v = view.index.numpy()
    both, either = a[u] * a[v], np.maximum(a[u], a[v])
    counts = both.sum(1), both @ (1 / np.log(a.sum(1)))
    expected = np.column_stack([*np.log1p(counts), both.sum(1) / either.sum(1)])
    np.testing.assert_allclose(view.extras[:, :3], expected, rtol=1e-6)


def test_a_hub_costs_no_more_than_its_edges():
    def peak(size):
        star = pd.DataFrame({"source": 0, "dest": range(1, size), "y": np.arange(1, size) / 7})
        return peak_bytes(read_tables, None, star, target="y")

    assert peak(4000) < 12 * peak(400)


def test_columns_share_their_parsing_and_keep_their_marks(monkeypatch):
    parse, calls = _numbers._parse, []
    monkeypatch.setattr(_numbers, "_parse", lambda *given: calls.append(1) or parse(*given))
    forms = [["1,234", "0,5"], ["1,234", "0.5"], ["NA", "12%"]]
    pd.DataFrame(dict(enumerate(forms * 100)), dtype="str").add_prefix("x").to_parquet("t.parquet")
    table = read("t.parquet")
    values = [found.values for found in _numbers.read_columns(table, table.columns).values()]
    np.testing.assert_array_equal(values, [[1.234, 0.5], [1234, 0.5], [np.nan, 0.12]] * 100)
    assert len(calls) == 2


def sheet_with(cells):
    book = openpyxl.Workbook()
    for row in (["id", "x"], ["a", 1], ["b", 2.5]):
        book.active.append(row)
    for (row, column), value in cells.items():
        book.active.cell(row, column, value)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(("stray", "lines"), [(" ", [2, 3]), ("note", [2, 3, 5000])])
def test_a_stray_cell_pads_no_sheet(stray, lines):
    name = sheet_with({(5000, 700): stray})
    assert read(name).lines.tolist() == lines
    assert peak_bytes(read, name) < 5000 * 700


def test_what_is_past_a_limit_is_refused():
    with pytest.raises(ValueError, match="scattered over 1,499 rows and 1,498 columns"):
        read(sheet_with({(place, place): 1 for place in range(4, 1500)}))
    Path("t.csv").write_text(f"id,x\na,1{',' * 5000}\nb,2\nc,3\n")
    with pytest.raises(ValueError, match="line 2 has more cells than the header"):
        read("t.csv")
    Path("t.csv").write_text(",".join("x" * 100_001))
    with pytest.raises(ValueError, match="100,001 columns, but a file may have 100,000"):
        read("t.csv")


def test_an_overlong_smiles_is_an_invalid_row():
    pytest.importorskip("rdkit")
    table = assay()
    table.loc[3, "structure"] = "C" * 100_000
    with pytest.raises(ValueError, match="row 4: structure has 100,000 characters, but at most"):
        fastdiff.fit(molecules=table, target="logS", **QUICK)


@pytest.mark.parametrize(
    "smiles",
    [
        "CC(=O)Nc1ccc(O)cc1",
        "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
        "CCC(C)=C1CC[C@@H](O)C1CC(=O)N(C)c1ccccc1",
        "CS(=O)(=O)N(c1ccccc1)S(=O)(=O)C1CC1",
        "C[n+]1ccccc1CC=Cc1ccccc1",
        "N" + "C(Cc1ccccc1)C(=O)NC(C)C(=O)N" * 5 + "C",
    ],
)
def test_the_scaffold_is_rdkits(smiles):
    murcko = pytest.importorskip("rdkit.Chem.Scaffolds.MurckoScaffold")
    assert scaffold(smiles) == murcko.MurckoScaffoldSmiles(smiles)
