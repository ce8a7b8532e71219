"""The loaders on the real files, against PyG's loaders and the papers' counts."""

import csv
import gzip
import json
import shutil

import pytest
import torch
from torch_geometric.datasets import Actor, Planetoid, WikipediaNetwork
from torch_geometric.utils import mask_to_index, sort_edge_index

from fastdiff import datasets


def assert_equals_pyg(dataset, expected, masks):
    data = dataset.train.data
    assert torch.equal(data.x, expected.x)
    assert torch.equal(data.y, expected.y)
    assert torch.equal(sort_edge_index(data.edge_index), sort_edge_index(expected.edge_index))
    for split, mask in zip(dataset.splits.values(), masks, strict=True):
        assert split.data is data
        assert torch.equal(split.index, mask_to_index(mask))


@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
@pytest.mark.slow(keep=1)
def test_planetoid_equals_pyg(name, real, data_dir, tmp_path, host):
    shutil.copytree(real(f"Planetoid/{name}/raw"), tmp_path / name / "raw")
    expected = Planetoid(tmp_path, name)[0]
    dataset = datasets.load(name.lower(), data_dir)
    masks = expected.train_mask, expected.val_mask, expected.test_mask
    assert_equals_pyg(dataset, expected, masks)
    assert not host.requests


@pytest.mark.parametrize(("name", "split"), [("chameleon", 0), ("actor", 7)])
@pytest.mark.slow(keep=1)
def test_web_graph_equals_pyg(name, split, real, data_dir, tmp_path):
    if name == "actor":
        shutil.copytree(real("Actor/raw"), tmp_path / "raw")
        expected = Actor(tmp_path)[0]
    else:
        shutil.copytree(real(f"WikipediaNetwork/{name}"), tmp_path / name)
        expected = WikipediaNetwork(tmp_path, name)[0]
    dataset = datasets.load(name, data_dir, split=split)
    masks = expected.train_mask, expected.val_mask, expected.test_mask
    assert_equals_pyg(dataset, expected, [mask[:, split] for mask in masks])
    assert dataset.flow == "target_to_source"


def test_squirrel_has_its_published_size(real, data_dir):
    real("WikipediaNetwork/squirrel")
    dataset = datasets.load("squirrel", data_dir)
    assert dataset.train.data.x.shape == (5201, 2089)
    assert dataset.train.data.num_edges == 217_073
    assert [len(split.index) for split in dataset.splits.values()] == [2496, 1664, 1041]


def test_twitch_regions_match_their_files(real, data_dir):
    folder = real("twitch") / "FR"
    dataset = datasets.load("twitch", data_dir)
    assert {name: (len(s.index), s.data.num_edges) for name, s in dataset.splits.items()} == {
        "train": (9498, 153_138),
        "valid": (7126, 35_324),
        "test_ES": (4648, 59_382),
        "test_FR": (6549, 112_666),
        "test_PTBR": (1912, 31_299),
        "test_RU": (4385, 37_304),
        "test_TW": (2772, 63_462),
    }
    france = dataset.tests["test_FR"].data
    with open(folder / "musae_FR_target.csv") as file:
        rows = reversed(list(csv.DictReader(file)))
    mature = {int(row["new_id"]): row["mature"] == "True" for row in rows}
    assert france.y.tolist() == [mature[node] for node in range(6549)]
    features = json.loads((folder / "musae_FR_features.json").read_text())
    ones = sorted({(int(node), column) for node in features for column in features[node]})
    assert list(map(tuple, (france.x == 1).nonzero().tolist())) == ones
    assert france.edge_index[:, 0].tolist() == [0, 6420]


def test_arxiv_stages_match_the_paper(real, data_dir):
    real("ogbn_arxiv")
    dataset = datasets.load("arxiv", data_dir, random_features=2)
    sizes = [(len(s.index), s.data.num_nodes, s.data.num_edges) for s in dataset.splits.values()]
    assert sizes == [
        (41_125, 41_125, 102_316),
        (49_816, 90_941, 374_839),
        (29_799, 120_740, 622_466),
        (39_711, 160_451, 1_061_197),
        (8_892, 169_343, 1_166_243),
    ]


def test_ogbn_arxiv_has_the_official_split(real, data_dir):
    folder = real("ogbn_arxiv/split/time")
    dataset = datasets.load("ogbn-arxiv", data_dir, random_features=2)
    assert dataset.train.data.num_edges == 2_315_598
    for name, split in dataset.splits.items():
        with gzip.open(folder / f"{name}.csv.gz") as file:
            assert split.index.tolist() == sorted(map(int, file))
