"""Downloads from a loopback server, and files that are missing, damaged or not what they claim."""

import gzip
import io
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix

from fastdiff import datasets
from fastdiff.datasets import _files

PUBMED = "Planetoid/PubMed/raw"
ARXIV = {
    "edge": "1,0\n2,0\n2,1\n3,2\n5,3\n4,5\n",
    "node-feat": "".join(f"{node}.5,-1\n" for node in range(6)),
    "node-label": "0\n1\n2\n0\n1\n2\n",
    "node_year": "2001\n2014\n2016\n2018\n2020\n2019\n",
}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def pubmed(host, monkeypatch):
    """Serves 513 nodes in PubMed's layout. Node i has the feature i and the label i % 3."""
    monkeypatch.setattr(_files, "CHECKSUMS", {})
    nodes = np.arange(513)
    x, y, test = nodes[:, None].astype("float32"), np.eye(3)[nodes % 3], [512, 510, 511]
    parts = {
        "allx": csr_matrix(x[:510]),
        "tx": csr_matrix(x[test]),
        "y": y[:10],
        "ally": y[:510],
        "ty": y[test],
        "graph": {0: [512, 0, 512], 512: [0]},
    }
    host.files |= {f"/ind.pubmed.{part}": pickle.dumps(parts[part], 4) for part in parts}
    host.files["/ind.pubmed.test.index"] = b"512\n510\n511\n"


@pytest.fixture
def arxiv(host):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as contents:
        contents.writestr("arxiv/RELEASE_v1.txt", "v1")
        for name, text in ARXIV.items():
            contents.writestr(f"arxiv/raw/{name}.csv.gz", gzip.compress(text.encode()))
    host.files["/arxiv.zip"] = archive.getvalue()


def test_files_are_downloaded_once(pubmed, host, tmp_path):
    datasets.load("pubmed", tmp_path)
    assert sorted(host.requests) == sorted(host.files)
    dataset = datasets.load("pubmed", tmp_path)
    assert len(host.requests) == len(host.files) == len(os.listdir(tmp_path / PUBMED))
    data = dataset.train.data
    assert torch.equal(data.x[:, 0], torch.arange(513.0))
    assert torch.equal(data.y, torch.arange(513) % 3)
    assert data.edge_index.tolist() == [[0, 512], [512, 0]]
    assert [len(split.index) for split in dataset.splits.values()] == [10, 500, 3]


@pytest.mark.parametrize(
    ("name", "folder", "remote"),
    [
        ("cora", "Planetoid/Cora/raw", lambda path: path.name),
        ("pubmed", PUBMED, lambda path: path.name),
        ("twitch", "twitch", lambda path: f"twitch/{path.parent.name}/{path.name}"),
        (
            "actor",
            "Actor/raw",
            lambda path: f"{'splits' if path.suffix == '.npz' else 'new_data/film'}/{path.name}",
        ),
    ],
)
def test_published_files_download_into_place(name, folder, remote, real, host, tmp_path):
    originals = files_in(real(folder))
    host.files |= {f"/{remote(path)}": content for path, content in originals.items()}
    datasets.load(name, tmp_path)
    downloaded = files_in(tmp_path / folder)
    assert len(downloaded) == len(host.requests) > 0
    for path, content in downloaded.items():
        assert content == originals[real(folder) / path.relative_to(tmp_path / folder)]


def test_a_broken_download_leaves_nothing_and_is_resumed(pubmed, host, tmp_path):
    host.cut_short.add("/ind.pubmed.tx")
    with pytest.raises(OSError, match=r"ind\.pubmed\.tx is missing, and downloading it from http"):
        datasets.load("pubmed", tmp_path)
    assert os.listdir(tmp_path / PUBMED) == ["ind.pubmed.allx"]
    host.cut_short.clear()
    datasets.load("pubmed", tmp_path)
    assert host.requests.count("/ind.pubmed.allx") == 1


def test_a_download_is_tried_again_and_shows_its_progress(pubmed, host, tmp_path, capsys):
    host.busy = 2
    assert datasets.load("pubmed", tmp_path).train.data.num_nodes == 513
    assert host.requests.count("/ind.pubmed.allx") == 3
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed"])
def test_a_download_with_the_wrong_checksum_is_discarded(name, host, tmp_path):
    host.files[f"/ind.{name}.allx"] = b"<html>Please sign in</html>"
    with pytest.raises(OSError, match="wrong checksum"):
        datasets.load(name, tmp_path)
    assert not files_in(tmp_path)


def test_a_table_cut_at_a_line_end_is_refused_and_kept(real, host, tmp_path):
    shutil.copytree(real("Actor"), tmp_path / "Actor")
    edges = tmp_path / "Actor/raw/out1_graph_edges.txt"
    edges.write_text("".join(edges.read_text().splitlines(keepends=True)[:-1]))
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match=r"out1_graph_edges\.txt is damaged or incomplete"):
        datasets.load("actor", tmp_path)
    assert files_in(tmp_path) == before
    assert not host.requests


@pytest.mark.parametrize("part", ["allx", "ally", "graph", "test.index"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_partial_planetoid_file_is_named(part, kept, pubmed, tmp_path):
    datasets.load("pubmed", tmp_path)
    path = tmp_path / PUBMED / f"ind.pubmed.{part}"
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match=f"{path.name} is damaged or incomplete"):
        datasets.load("pubmed", tmp_path)


def test_labels_of_another_length_are_refused(pubmed, host, tmp_path):
    host.files["/ind.pubmed.ally"] = pickle.dumps(np.eye(3)[np.arange(509) % 3], 4)
    with pytest.raises(ValueError, match="ally has 509 rows, but the test nodes start at 510"):
        datasets.load("pubmed", tmp_path)


def test_a_pickle_cannot_run_code(pubmed, host, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    host.files["/ind.pubmed.graph"] = pickle.dumps(MakesFolder())
    with pytest.raises(ValueError, match="mkdir, which is not an array"):
        datasets.load("pubmed", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_arxiv_stages_hide_later_papers(arxiv, tmp_path):
    dataset = datasets.load("arxiv", tmp_path)
    assert not dataset.stand_in_features
    scored = {name: s.data.x[s.index, 0].tolist() for name, s in dataset.splits.items()}
    assert scored == {
        "train": [0.5, 1.5],
        "valid": [2.5],
        "test_2018": [3.5],
        "test_2019": [5.5],
        "test_2020": [4.5],
    }
    assert dataset.train.data.edge_index.tolist() == [[1], [0]]
    assert dataset.tests["test_2019"].data.edge_index.tolist() == [[1, 2, 2, 3, 4], [0, 0, 1, 2, 3]]


def test_arxiv_download_keeps_the_users_files(arxiv, tmp_path):
    raw = tmp_path / "ogbn_arxiv/raw"
    raw.mkdir(parents=True)
    (raw / "notes.txt").write_text("mine")
    (raw / "node-label.csv.gz").write_bytes(gzip.compress(b"7\n" * 6))
    assert datasets.load("ogbn-arxiv", tmp_path).train.data.y.tolist() == [7] * 6
    assert (raw / "notes.txt").read_text() == "mine"
    assert sorted(os.listdir(raw.parent)) == ["RELEASE_v1.txt", "raw"]


def test_arxiv_without_features_says_where_they_come_from(arxiv, host, tmp_path):
    datasets.load("arxiv", tmp_path)
    (tmp_path / "ogbn_arxiv/raw/node-feat.csv.gz").unlink()
    with pytest.raises(FileNotFoundError, match=r"node-feat.*arxiv\.zip.*random_features=128"):
        datasets.load("arxiv", tmp_path)
    first, second = (datasets.load("ogbn-arxiv", tmp_path, random_features=5) for _ in range(2))
    assert first.stand_in_features
    assert first.train.data.x.shape == (6, 5)
    assert torch.equal(first.train.data.x, second.train.data.x)
    assert host.requests == ["/arxiv.zip"]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(ARXIV["node-feat"].encode())[:-9],
        gzip.compress(b"1,2\n"),
        gzip.compress(ARXIV["node-feat"][:-4].encode()),
        b"",
    ],
    ids=["cut archive", "missing rows", "cut row", "empty"],
)
def test_damaged_arxiv_features_are_named(content, arxiv, tmp_path):
    datasets.load("arxiv", tmp_path)
    (tmp_path / "ogbn_arxiv/raw/node-feat.csv.gz").write_bytes(content)
    with pytest.raises(ValueError, match=r"node-feat\.csv\.gz is damaged or incomplete"):
        datasets.load("arxiv", tmp_path)


def test_a_damaged_archive_is_discarded(arxiv, host, tmp_path):
    host.files["/arxiv.zip"] = host.files["/arxiv.zip"][:-30]
    with pytest.raises(OSError, match=r"arxiv\.zip is damaged"):
        datasets.load("arxiv", tmp_path)
    assert not files_in(tmp_path)


def test_the_data_folder_is_the_argument_then_the_variable_then_the_cache(
    arxiv, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FASTDIFF_DATA", str(tmp_path / "variable"))
    datasets.load("arxiv", tmp_path / "argument")
    assert os.listdir(tmp_path) == ["argument"]
    datasets.load("arxiv")
    assert sorted(os.listdir(tmp_path)) == ["argument", "variable"]
    monkeypatch.delenv("FASTDIFF_DATA")
    datasets.load("arxiv")
    assert (tmp_path / "cache/fastdiff/ogbn_arxiv").is_dir()
