"""The data sets by name."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from fastdiff._printable import printable_errors
from fastdiff.datasets._arxiv import load_arxiv_by_year, load_ogbn_arxiv
from fastdiff.datasets._dataset import Dataset
from fastdiff.datasets._dppin import load_dppin_edge, load_dppin_link, load_dppin_node
from fastdiff.datasets._ham import load_ham
from fastdiff.datasets._molecules import load_molecules
from fastdiff.datasets._planetoid import load_planetoid
from fastdiff.datasets._prepared import load_prepared, read_source
from fastdiff.datasets._products import load_ogbn_products
from fastdiff.datasets._synthetic import load_synthetic
from fastdiff.datasets._twitch import load_twitch
from fastdiff.datasets._web import load_filtered_graph, load_web_graph


@dataclass(frozen=True)
class DatasetEntry:
    """`load(root, **options)`. Its keyword defaults are the data set's settings."""

    load: Callable[..., Dataset]
    summary: str
    level: str = "node"  # or "edge" or "graph"
    edge_features: bool = False


DATASETS = {
    "synthetic-homophily": DatasetEntry(
        partial(load_synthetic, "homophily"), "generated graphs, ever more edges between blocks"
    ),
    "synthetic-density": DatasetEntry(
        partial(load_synthetic, "density"), "generated graphs, ever more edges everywhere"
    ),
    "synthetic-block": DatasetEntry(
        partial(load_synthetic, "block"), "generated graphs, ever more blocks"
    ),
    "cora": DatasetEntry(partial(load_planetoid, "Cora"), "citations, 2,708 papers"),
    "citeseer": DatasetEntry(partial(load_planetoid, "CiteSeer"), "citations, 3,327 papers"),
    "pubmed": DatasetEntry(partial(load_planetoid, "PubMed"), "citations, 19,717 papers"),
    "chameleon": DatasetEntry(partial(load_web_graph, "chameleon"), "Wikipedia, 2,277 pages"),
    "squirrel": DatasetEntry(partial(load_web_graph, "squirrel"), "Wikipedia, 5,201 pages"),
    "chameleon-filtered": DatasetEntry(
        partial(load_filtered_graph, "chameleon"), "Chameleon without duplicates, 890 pages"
    ),
    "squirrel-filtered": DatasetEntry(
        partial(load_filtered_graph, "squirrel"), "Squirrel without duplicates, 2,223 pages"
    ),
    "actor": DatasetEntry(partial(load_web_graph, "film"), "Wikipedia, 7,600 actors"),
    "twitch": DatasetEntry(load_twitch, "friendships, trained in one region and tested in five"),
    "arxiv": DatasetEntry(load_arxiv_by_year, "citations, trained to 2014 and tested from 2018"),
    "ogbn-arxiv": DatasetEntry(load_ogbn_arxiv, "the same 169,343 papers, with OGB's split"),
    "ogbn-products": DatasetEntry(load_ogbn_products, "co-purchases, 2,449,029 products"),
    "bace": DatasetEntry(
        partial(load_molecules, "bace"), "1,513 molecules, one assay", "graph", edge_features=True
    ),
    "sider": DatasetEntry(
        partial(load_molecules, "sider"),
        "1,427 drugs, 27 side effects",
        "graph",
        edge_features=True,
    ),
    "dppin-node": DatasetEntry(load_dppin_node, "12 protein networks: the next expression"),
    "dppin-edge": DatasetEntry(load_dppin_edge, "12 protein networks: edge weights", "edge"),
    "dppin-link": DatasetEntry(load_dppin_link, "12 protein networks: links", "edge"),
    "ham": DatasetEntry(
        load_ham, "1,180 molecules: the bonds between groups", "edge", edge_features=True
    ),
}
_DEFAULT_PRESET = "ogbn-products"  # of a prepared graph that came from no data set


def data_root(data_dir: str | PathLike[str] | None = None) -> Path:
    """`data_dir`, else `FASTDIFF_DATA`, else the user's cache folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fastdiff")
    return Path(data_dir or os.environ.get("FASTDIFF_DATA") or cache).expanduser()


@printable_errors()
def load(
    name: str | PathLike[str], data_dir: str | PathLike[str] | None = None, **options: Any
) -> Dataset:
    """A data set, which is downloaded if it is not there yet.

    Args:
        name: A name from `fastdiff list`, or the path of a prepared file.
        data_dir: Where the files are. By default `FASTDIFF_DATA`, else ~/.cache/fastdiff.
        **options: The data set's settings, such as `split=3` for Actor. Those of a preset apply
            only when `fit` gets the name, and not the loaded data.

    Examples:
        >>> load("synthetic-block").task
        'node-regression'
    """
    if is_prepared(name := str(name)):
        if options:
            raise ValueError(f"{min(options)} was fixed when {name} was prepared; prepare it anew")
        preset, options = describe_prepared(Path(name))
        return replace(load_prepared(Path(name)), name=name, options=options, preset=preset)
    if name not in DATASETS:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    _, *keywords = inspect.signature(DATASETS[name].load).parameters.values()
    defaults = {each.name: each.default for each in keywords if each.default is not each.empty}
    for key in options:
        if key not in defaults:
            raise TypeError(
                f"{name} has no setting {key!r}; it has {', '.join(defaults) or 'none'}"
            )
    dataset = DATASETS[name].load(data_root(data_dir), **options)
    return replace(dataset, name=name, options=defaults | options, preset=name)


def is_prepared(dataset: str) -> bool:
    """Whether what the user named is a file, or was meant to be."""
    path = Path(dataset)
    return dataset not in DATASETS and (path.suffix == ".safetensors" or path.is_file())


def describe_prepared(path: Path) -> tuple[str, dict[str, Any]]:
    """The data set whose presets apply, and the settings that tell this file from any other."""
    options = read_source(path)
    name = options.pop("dataset", None)
    return name if isinstance(name, str) and name in DATASETS else _DEFAULT_PRESET, options
