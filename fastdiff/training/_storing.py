"""Storing a named data set in the forms that large runs read."""

from pathlib import Path
from typing import Any

from fastdiff._locks import locked_file, locked_folder
from fastdiff._options import DatasetOptions, parse_options, require_known
from fastdiff.datasets import DATASETS, save_prepared
from fastdiff.distributed import Shards, check_destination, is_splittable
from fastdiff.training._settings import load_preset


def prepare(dataset: str, out: Path, overwrite: bool, **keywords: Any) -> str:
    """Writes a prepared file, and says what it holds."""
    require_known("data set", dataset, DATASETS)
    options = parse_options(DatasetOptions, keywords)
    settings = load_preset(dataset, options.model, options.changes, options.preset)
    if out.is_dir():
        raise IsADirectoryError(f"--out must name a file, but {out} is a folder")
    with locked_file(out):
        if out.exists() and not overwrite:
            raise FileExistsError(f"{out} exists; choose another --out, or pass --overwrite")
        graph = save_prepared(out, settings.load_dataset(options.data_dir), settings.source)
    return f"Saved {graph.num_nodes:,} nodes and {graph.num_edges:,} edges to {out}"


def partition(dataset: str, parts: int, out: Path, overwrite: bool, **keywords: Any) -> str:
    """Writes shards, and says how the graphs were cut."""
    options = parse_options(DatasetOptions, keywords)
    settings = load_preset(dataset, options.model, options.changes, options.preset)
    with locked_folder(out):
        check_destination(out, overwrite)
        data = settings.load_dataset(options.data_dir)
        if not is_splittable(data):
            raise ValueError(f"{dataset} has many graphs, which torchrun trains without shards")
        shards = Shards(data, parts)
        shards.write(out, settings.source)
    return "\n".join([*shards.describe(), f"Saved {parts} shards to {out}"])
