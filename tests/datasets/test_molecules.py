"""BACE, SIDER, HAM and SMILES strings, against ogb and the papers' counts."""

import csv
import gzip
import io
import json
import sys
import zipfile

import pandas as pd
import pytest
import torch

from fastdiff import datasets
from fastdiff.chem import featurize, read_smiles, scaffold
from fastdiff.datasets import _ham, molecule_graphs
from fastdiff.datasets._molecule_inputs import both_ways
from tests.tiny_data import tiny_files, write_tiny_data

AWKWARD = ["C", "[Na+].[Cl-]", "F/C=C\\F", "N[C@@H](C)C(=O)O", "[CH3]", "*C#N", "FS(F)(F)(F)(F)F"]


def assert_equals_ogb(ogb, data, expected):
    def multi_hot(codes, widths):
        columns = zip(torch.tensor(codes).T, widths, strict=True)
        return torch.cat([torch.eye(width, dtype=torch.bool)[code] for code, width in columns], 1)

    features = ogb("utils.features")
    assert torch.equal(data.x, multi_hot(expected["node_feat"], features.get_atom_feature_dims()))
    bonds = multi_hot(expected["edge_feat"], features.get_bond_feature_dims())
    assert torch.equal(data.edge_attr, bonds)
    assert data.edge_index.tolist() == expected["edge_index"].tolist()


def archive(files, folder, inner):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as contents:
        for name in files:
            if name.startswith(folder):
                contents.writestr(inner + name.removeprefix(folder), files[name])
    return content.getvalue()


@pytest.mark.parametrize("smiles", [*AWKWARD, "c1ccccc1O", "[NH3]->[Pt]"])
def test_a_smiles_graph_equals_ogbs(smiles, ogb):
    assert_equals_ogb(ogb, molecule_graphs(featurize([smiles])), ogb("utils").smiles2graph(smiles))


@pytest.mark.parametrize("smiles", ["", " ", "C1CC", "C(C)(C)(C)(C)C", "CC O", "CCé", "nan"])
def test_a_bad_smiles_is_named_and_rdkit_stays_quiet(smiles, capfd):
    pytest.importorskip("rdkit")
    with pytest.raises(ValueError, match="is not a valid SMILES"):
        read_smiles(smiles)
    assert not capfd.readouterr().err


def test_a_scaffold_is_the_rings_and_their_links():
    pytest.importorskip("rdkit")
    assert scaffold("Cc1ccccc1") == scaffold(" c1ccccc1CCO ") == "c1ccccc1"
    assert scaffold("OCC") == "CCO"


def test_salts_and_stereoisomers_share_a_scaffold():
    pytest.importorskip("rdkit")
    forms = ["C1CCNC1", "C1CCN[C@H]1", "C1CCN[C@@H]1", "[Cl-].C1CC[NH2+]C1", "c1ccncc1.C1CCNC1"]
    assert {scaffold(f"{form}c1ccccc1") for form in forms} == {"c1ccc(C2CCCN2)cc1"}
    fluorouracil = "O=c1[nH]cc(F)c(=O)[nH]1"
    assert scaffold(f"CCNCC.{fluorouracil}") == scaffold(fluorouracil)


@pytest.mark.parametrize(
    ("name", "sizes"), [("bace", [1210, 151, 152]), ("sider", [1141, 143, 143])]
)
def test_test_molecules_equal_ogbs(name, sizes, ogb, real, data_dir):
    folder, dataset = real(f"ogbg_mol{name}"), datasets.load(name, data_dir)
    assert [len(split.y) for split in dataset.splits.values()] == sizes
    graphs = ogb("io.read_graph_raw").read_csv_graph_raw(str(folder / "raw"), add_inverse_edge=True)
    chosen = sorted(pd.read_csv(folder / "split/scaffold/test.csv.gz", header=None)[0])
    with gzip.open(folder / "raw/graph-label.csv.gz", "rt") as file:
        labels = [list(map(float, row)) for row in csv.reader(file)]
    test = dataset.tests["test"]
    assert test.y.tolist() == [labels[index] for index in chosen]
    for place, index in enumerate(chosen):
        assert_equals_ogb(ogb, test.data.subgraph(test.data.batch == place), graphs[index])


@pytest.mark.slow
def test_descriptors_belong_to_their_molecules(real, data_dir):
    pytest.importorskip("rdkit")
    real("ogbg_molbace")
    for split in datasets.load("bace", data_dir, descriptors=True).splits.values():
        assert split.descriptors[:, 1].tolist() == split.data.batch.bincount().tolist()
        assert len(split.extras) == len(split.fingerprints) == len(split.y)


def test_bace_needs_neither_rdkit_nor_ogb(tmp_path, monkeypatch):
    write_tiny_data(tmp_path, monkeypatch)
    for module in ("rdkit", "rdkit.Chem", "ogb"):
        monkeypatch.setitem(sys.modules, module, None)
    assert datasets.load("bace", tmp_path).valid.y.tolist() == [[0], [1], [1], [0]]


def test_a_blank_label_is_missing_and_a_short_table_is_named(tmp_path, monkeypatch):
    write_tiny_data(tmp_path, monkeypatch)
    labels = tmp_path / "ogbg_molsider/raw/graph-label.csv.gz"
    labels.write_bytes(gzip.compress(b"1,,0\n" * 24))
    assert datasets.load("sider", tmp_path).train.y.isnan().all(0).tolist() == [False, True, False]
    labels.write_bytes(gzip.compress(b"1,,0\n" * 23))
    with pytest.raises(ValueError, match=r"graph-label\.csv\.gz is damaged.*23 rows"):
        datasets.load("sider", tmp_path)


@pytest.mark.parametrize(
    ("name", "folder", "inner"),
    [("bace", "ogbg_molbace", "bace"), ("ham", "HAM", f"HAM_dataset-{_ham.COMMIT}")],
)
def test_an_archive_adds_only_what_is_missing(name, folder, inner, host, tmp_path, monkeypatch):
    pytest.importorskip("rdkit")
    files = tiny_files(monkeypatch)
    host.files[f"/{name}.zip"] = archive(files, folder, "elsewhere")
    with pytest.raises(OSError, match="has no folder"):
        datasets.load(name, tmp_path)
    host.files[f"/{name}.zip"] = archive(files, folder, inner)
    expected = datasets.load(name, tmp_path).train.y
    datasets.load(name, tmp_path)
    assert len(host.requests) == 2

    lost, kept, *_ = (tmp_path / file for file in files if file.startswith(folder))
    lost.unlink()
    before = kept.stat().st_ino
    assert torch.equal(datasets.load(name, tmp_path).train.y, expected)
    assert (len(host.requests), kept.stat().st_ino) == (3, before)


def test_ham_has_the_papers_split(real, data_dir):
    descriptors = pytest.importorskip("rdkit.Chem.Descriptors")
    from rdkit.Chem import MolFromSmiles

    real("HAM")
    splits = datasets.load("ham", data_dir).splits.values()
    masses = [[descriptors.MolWt(MolFromSmiles(s)) for s in split.data.smiles] for split in splits]
    assert list(map(len, masses)) == [1390, 298, 299]
    limits = [round(limit(part), 2) for part in masses for limit in (min, max)]
    assert limits == [108.18, 273.34, 273.34, 311.14, 311.14, 762.94]
    assert 1 - float(list(splits)[2].y.mean()) == pytest.approx(0.629, abs=5e-4)


def test_ham_labels_the_bonds_between_groups(tmp_path, monkeypatch):
    pytest.importorskip("rdkit")
    write_tiny_data(tmp_path, monkeypatch)
    train = datasets.load("ham", tmp_path).train
    assert train.data.smiles[0] == "CCCCO"
    assert train.index[:, 4:6].tolist() == [[2, 3], [3, 2]]
    assert train.y[:8, 0].tolist() == [0, 0, 0, 0, 1, 1, 0, 0]

    (tmp_path / "HAM/data/000003.json").write_text(json.dumps({"nodes": []}))
    with pytest.raises(ValueError, match=r"000003\.json is damaged"):
        datasets.load("ham", tmp_path)
    (tmp_path / "HAM/data/mine.json").write_text("{}")
    with pytest.raises(ValueError, match="holds 21 JSON files"):
        datasets.load("ham", tmp_path)


def test_groups_are_joined_by_the_bonds_that_are_not_cut():
    ring_with_tail = both_ways(torch.tensor([[0, 1], [1, 2], [2, 0], [2, 3], [3, 4]]))
    logits = torch.tensor([1.0, 1, -1, -1, -1, -1, 3, -1, 1, -2])
    assert _ham.groups_from_cuts(ring_with_tail, logits, 6).tolist() == [0, 0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("raw/edge", lambda table: table[[0]], "edge.csv.gz .*1 columns"),
        ("raw/edge", lambda table: table + 99, "edge.csv.gz .*outside its molecule"),
        ("raw/graph-label", lambda table: table + 6, "graph-label.csv.gz .*0, 1 or empty"),
        ("split/scaffold/test", lambda table: table + 999, "test.csv.gz .*must lie from 0"),
        ("split/scaffold/test", lambda table: pd.concat([table, table]), "scaffold .*than once"),
    ],
)
def test_a_damaged_table_is_named(file, harm, message, tmp_path, monkeypatch):
    write_tiny_data(tmp_path, monkeypatch)
    path = tmp_path / "ogbg_molbace" / f"{file}.csv.gz"
    harm(pd.read_csv(path, header=None)).to_csv(path, header=False, index=False)
    with pytest.raises(ValueError, match=message):
        datasets.load("bace", tmp_path)


@pytest.mark.parametrize(
    "change", [{"smiles": "C((("}, {"edges": [{"source": 0, "target": 99, "bondtype": 1}]}]
)
def test_a_damaged_annotation_is_named(change, tmp_path, monkeypatch):
    pytest.importorskip("rdkit")
    write_tiny_data(tmp_path, monkeypatch)
    path = min((tmp_path / "HAM/data").iterdir())
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        datasets.load("ham", tmp_path)
