"""The ogbn-arxiv citation graph (Hu et al. 2020), read from OGB's raw files."""

from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import mask_to_index, to_undirected

from fastdiff.datasets._dataset import Dataset, Split
from fastdiff.datasets._files import read_numbers, unpack_missing

URL = "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"
FEATURES = "node-feat.csv.gz"
STRUCTURE = ("edge.csv.gz", "node-label.csv.gz", "node_year.csv.gz")


def load_arxiv_by_year(root: Path, *, random_features: int = 0) -> Dataset:
    """ADiT's protocol: a stage sees all papers up to its last year and scores its own years."""
    data, year = _load_papers(root, random_features)

    def stage(first: int, last: int) -> Split:
        published = year <= last
        return Split(data.subgraph(published), mask_to_index(year[published] >= first))

    tests = {f"test_{last}": stage(last, last) for last in (2018, 2019, 2020)}
    return Dataset(stage(0, 2014), stage(2015, 2017), tests, stand_in_features=random_features > 0)


def load_ogbn_arxiv(root: Path, *, random_features: int = 0) -> Dataset:
    """OGB's protocol: one symmetrized graph, split at 2018."""
    data, year = _load_papers(root, random_features)
    data.edge_index = to_undirected(data.edge_index, num_nodes=len(year))
    train, valid, test = map(mask_to_index, (year < 2018, year == 2018, year > 2018))
    return Dataset.transductive(data, train, valid, test, stand_in_features=random_features > 0)


def _load_papers(root: Path, random_features: int) -> tuple[Data, Tensor]:
    if random_features < 0:
        raise ValueError(f"random_features must not be negative, got {random_features}")
    folder = root / "ogbn_arxiv"
    raw = folder / "raw"
    if not all((raw / name).exists() for name in STRUCTURE):
        unpack_missing(URL, "arxiv", folder, last=STRUCTURE)  # all of it, as ogb expects
    if not random_features and not (raw / FEATURES).exists():
        raise FileNotFoundError(
            f"Arxiv's node features are missing: expected {raw / FEATURES}, which is "
            f"arxiv/raw/{FEATURES} in {URL}. Put it there. To profile without it, "
            "pass --random-features 128"
        )

    year = read_numbers(raw / "node_year.csv.gz", "int64")[:, 0]
    y = read_numbers(raw / "node-label.csv.gz", "int64", len(year))[:, 0]
    ends = read_numbers(raw / "edge.csv.gz", "int64", columns=2, below=len(year))
    if random_features:
        x = torch.randn(len(year), random_features, generator=torch.Generator().manual_seed(0))
    else:
        x = read_numbers(raw / FEATURES, "float32", len(year))
    return Data(x=x, edge_index=ends.T.contiguous(), y=y), year
