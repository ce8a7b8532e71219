"""fastdiff's commands, with all that takes time made tiny."""

import functools
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from fastdiff.bench import floors, session
from fastdiff.check import compare
from fastdiff.check.cases import Sample
from fastdiff.cli import main
from fastdiff.datasets import DATASETS, Dataset, _files, _synthetic
from tests import graphs
from tests.tables.samples import assay, customers

SHORTER = {
    "train": "--epochs 1",
    "reproduce": "--epochs 1 --runs 1 --points 2",
    "tune": "--epochs 1 --trials 1",
    "bench": "--seconds 0 --no-memory",
}


def write_tables():
    """The files that the manual's user has."""
    for seed, prefix in enumerate(["", "new_", "february_"]):
        for name, table in zip(["nodes", "edges"], customers(60, seed), strict=True):
            table.to_csv(f"{prefix}{name}.csv", index=False)
    assay()[::3].to_csv("assay.csv", index=False)
    assay()[["structure"]][:3].to_csv("candidates.csv", index=False)


def stand_in(load):
    @functools.wraps(load)  # whose keywords are the data set's settings
    def tiny(root, **options):
        x, nodes = torch.rand(60, 8, generator=torch.Generator().manual_seed(0)), torch.arange(60)
        data = Data(x, graphs.undirected(60, 150).edge_index, y=nodes % 3)
        return Dataset.transductive(data, *nodes.split(20))

    return tiny


def only_first(select):
    return lambda names, **options: select(names, **options)[:1]  # every name is still checked


def shrink(patch):
    patch.setattr(_files, "download", lambda url, *_, **__: pytest.fail(f"would download {url}"))
    patch.setattr(_synthetic, "NODES", 60)
    for name, entry in DATASETS.items():
        if entry.level == "node" and not name.startswith("synthetic"):
            patch.setitem(DATASETS, name, replace(entry, load=stand_in(entry.load)))
    patch.setattr(compare, "SAMPLES", [Sample((9, 30), 7)])
    patch.setattr("fastdiff.cli.bench.CPU_SCALE", 0.001)
    for name in ("select_cases", "select_baselines"):
        patch.setattr(session, name, only_first(getattr(session, name)))
    for name in ("copy_bandwidth", "peak_operations"):
        patch.setattr(floors, name, lambda device: 1e9)


def run(arguments):
    if not torch.cuda.is_available():
        arguments = ["cpu" if word == "cuda" else word for word in arguments]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        return main([*arguments, *SHORTER.get(arguments[0], "").split()])
