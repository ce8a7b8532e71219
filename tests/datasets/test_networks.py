"""DPPIN's protocols, the pairs of link prediction, and the web graphs without duplicates."""

from collections import Counter
from statistics import fmean
from urllib.parse import quote

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

from fastdiff import datasets
from fastdiff.datasets._dppin import non_edges
from tests.tiny_data import tiny_files, write_tiny_data


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


@pytest.mark.parametrize(("protocol", "expected"), [("release", 0.788), ("paper", 2.18)])
def test_least_squares_on_dppin_has_its_known_error(protocol, expected, real, data_dir):
    real("dppin")
    dataset = datasets.load("dppin-node", data_dir, protocol=protocol)
    fit = LinearRegression().fit(dataset.train.data.x.double(), dataset.train.y)
    errors = [root_mean_squared_error(s.y, fit.predict(s.data.x)) for s in dataset.tests.values()]
    assert fmean(errors) == pytest.approx(expected, rel=3e-3)
    assert (dataset.train.data.batch is None) == (protocol == "release")


def test_a_sample_reads_the_times_before_its_own(tmp_path, monkeypatch):
    write_tiny_data(tmp_path, monkeypatch)
    folder = tmp_path / "dppin/DPPIN-Yu"
    values = np.loadtxt(
        folder / "Node_Features.txt", "float32", delimiter=",", usecols=range(2, 38)
    )
    nodes = datasets.load("dppin-node", tmp_path).tests["test_Yu"]
    assert np.array_equal(nodes.data.x, np.concatenate([values[:, 18:28], values[:, 19:29]]))
    assert np.array_equal(nodes.y[:, 0], np.concatenate([values[:, 28], values[:, 29]]))

    rows = np.loadtxt(folder / "Dynamic_PPIN.txt", "float32", delimiter=",")
    rows = rows[np.isin(rows[:, 2], [27, 28])]
    edges = datasets.load("dppin-edge", tmp_path).tests["test_Yu"]
    assert np.array_equal(edges.index.T, rows[:, :2] + len(values) * (rows[:, 2:3] - 27))
    assert np.array_equal(edges.y, rows[:, 3:])
    assert edges.data.edge_weight is None and edges.data.edge_attr is None


@pytest.mark.parametrize("protocol", ["release", "paper"])
@pytest.mark.parametrize("leak_free", [False, True])
def test_link_targets_are_input_edges_unless_leak_free(protocol, leak_free, tmp_path, monkeypatch):
    write_tiny_data(tmp_path, monkeypatch)
    edges = as_set(datasets.load("dppin-edge", tmp_path, protocol=protocol).train.index)
    links = datasets.load("dppin-link", tmp_path, protocol=protocol, leak_free=leak_free).train
    shown = as_set(links.data.edge_index)
    positives, negatives = (as_set(links.index[:, links.y == label]) for label in (1, 0))
    assert shown | positives == edges
    assert shown & positives == (set() if leak_free else edges)
    assert len(negatives) == 3 * len(positives) > 0
    assert not negatives & edges
    assert all(u < v and u // 16 == v // 16 for u, v in negatives)


@pytest.mark.parametrize("leak_free", [False, True])
def test_held_out_links_are_training_edges_unless_leak_free(leak_free, real, data_dir):
    """A protein is known by its features, which are the same in every network."""
    real("dppin")

    def named(split, pairs):
        return {frozenset(map(tuple, ends)) for ends in split.data.x[pairs.T].tolist()}

    whole = datasets.load("dppin-edge", data_dir).train
    dataset = datasets.load("dppin-link", data_dir, leak_free=leak_free)
    splits = [dataset.valid, *dataset.tests.values()]
    held_out = [named(split, split.index[:, split.y == 1]) for split in splits]
    assert all(held_out)
    assert named(whole, whole.index).isdisjoint(set().union(*held_out)) == leak_free


def test_non_edges_are_uniform_and_may_run_out():
    edges, generator = torch.tensor([[2, 1], [0, 3]]), torch.Generator().manual_seed(0)

    def draw(count):
        return non_edges(edges, 4, count, generator)

    expected = {(0, 1), (0, 3), (1, 2), (2, 3)}
    everything = draw(100)
    assert as_set(everything) == expected and everything.size(1) == len(expected)
    counts = Counter(pair for _ in range(60 * len(expected)) for pair in as_set(draw(1)))
    assert all(35 < counts[pair] < 85 for pair in expected)


def test_networks_and_filtered_graphs_download_into_place(host, tmp_path, monkeypatch):
    files = tiny_files(monkeypatch)
    host.files |= {"/" + quote(name.partition("/")[2]): files[name] for name in files}
    for _ in range(2):
        datasets.load("dppin-node", tmp_path)
        datasets.load("squirrel-filtered", tmp_path)
    stored = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(stored) == len(host.requests) == 25
    assert all(path.read_bytes() == files[str(path.relative_to(tmp_path))] for path in stored)


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "directed_edges"),
    [("chameleon", 890, 8854, 13_584), ("squirrel", 2223, 46_998, 65_718)],
)
def test_filtered_graphs_have_their_published_size(name, nodes, edges, directed_edges, real):
    root = real("heterophilous").parent
    first = datasets.load(f"{name}-filtered", root)
    last = datasets.load(f"{name}-filtered", root, split=9, directed=True)
    assert first.train.data.is_undirected()
    assert (first.train.data.num_edges, last.train.data.num_edges) == (2 * edges, directed_edges)
    assert not torch.equal(first.train.index, last.train.index)
    assert sorted(torch.cat([split.index for split in last.splits.values()])) == list(range(nodes))


def test_unknown_options_are_refused_before_any_download(host, tmp_path):
    with pytest.raises(ValueError, match="protocol must be one of release, paper, got 'mine'"):
        datasets.load("dppin-link", tmp_path, protocol="mine")
    with pytest.raises(ValueError, match="split must be from 0 to 9, got 10"):
        datasets.load("chameleon-filtered", tmp_path, split=10)
    assert not host.requests
