"""The ogbn-arxiv citation graph (Hu et al. 2020), read from OGB's raw files."""

import zipfile
import zlib
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import mask_to_index, to_undirected

from fastdiff.data._dataset import Dataset, Split
from fastdiff.data._files import download, parse

URL = "http://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"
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
        _download_missing(folder)
    if not random_features and not (raw / FEATURES).exists():
        raise FileNotFoundError(
            f"Arxiv's node features are missing: expected {raw / FEATURES}, which is "
            f"arxiv/raw/{FEATURES} in {URL}. Put it there, or pass --random-features 128 to "
            "train on the real graph with stand-in features"
        )

    year = _read_table(raw / "node_year.csv.gz", "int64")[:, 0]
    y = _read_table(raw / "node-label.csv.gz", "int64", len(year))[:, 0]
    edge_index = _read_table(raw / "edge.csv.gz", "int64").T.contiguous()
    if random_features:
        x = torch.randn(len(year), random_features, generator=torch.Generator().manual_seed(0))
    else:
        x = _read_table(raw / FEATURES, "float32", len(year))
    return Data(x=x, edge_index=edge_index, y=y), year


def _read_table(path: Path, dtype: str, rows: int | None = None) -> Tensor:
    def read(path: Path) -> Tensor:
        table = pd.read_csv(path, header=None, dtype=dtype)
        if rows not in (None, len(table)):
            raise ValueError(f"it has {len(table)} rows, expected {rows}")
        if table.isna().any(axis=None):
            raise ValueError("it has empty cells")
        return torch.tensor(table.to_numpy()).contiguous()

    return parse(path, read)


def _download_missing(folder: Path) -> None:
    """Add what `folder` lacks from OGB's archive: all of it, so that ogb accepts the folder too."""
    with download(URL, folder / "raw") as archive:
        try:
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(archive.parent)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise OSError(f"the download from {URL} is damaged ({error})") from error
        unpacked = archive.parent / "arxiv"
        # The structure goes last, since its presence marks the download as finished.
        for source in sorted(unpacked.rglob("*"), key=lambda path: path.name in STRUCTURE):
            target = folder / source.relative_to(unpacked)
            if source.is_dir():
                target.mkdir(parents=True, exist_ok=True)
            elif not target.exists():
                source.rename(target)
