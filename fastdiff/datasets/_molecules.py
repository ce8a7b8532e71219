"""BACE and SIDER with OGB's features and scaffold splits (Hu et al. 2020; Wu et al. 2018)."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.chem import ATOM_WIDTHS, BOND_WIDTHS, featurize
from fastdiff.datasets._dataset import Dataset, Split
from fastdiff.datasets._features import one_hot_columns
from fastdiff.datasets._files import damaged, parse, read_numbers, read_splits, unpack_missing
from fastdiff.datasets._molecule_inputs import HeadInputs, both_ways

URL = "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download"
_RAW = ("num-node-list", "num-edge-list", "node-feat", "edge-feat", "edge", "graph-label")
_PARTS = ("train", "valid", "test")


def _raw_files(folder: Path) -> dict[str, Path]:
    return {table: folder / "raw" / f"{table}.csv.gz" for table in _RAW}


def read_molecules(folder: Path) -> Data:
    """OGB's raw tables as one batch, which needs neither ogb nor RDKit."""
    raw = _raw_files(folder)
    atoms = read_numbers(raw["num-node-list"], "int64")[:, 0]
    bonds = read_numbers(raw["num-edge-list"], "int64", len(atoms))[:, 0]
    y = read_numbers(raw["graph-label"], "float32", len(atoms), blanks=True)
    atom_codes = read_numbers(raw["node-feat"], "int64", int(atoms.sum()))
    bond_codes = read_numbers(raw["edge-feat"], "int64", int(bonds.sum()))
    ends = read_numbers(raw["edge"], "int64", int(bonds.sum()), columns=2)
    if ((ends < 0) | (ends >= atoms.repeat_interleave(bonds)[:, None])).any():
        raise damaged(raw["edge"], "a bond ends outside its molecule")
    if not ((y == 0) | (y == 1) | y.isnan()).all():
        raise damaged(raw["graph-label"], "its labels must be 0, 1 or empty")
    x = parse(raw["node-feat"], lambda _: one_hot_columns(atom_codes, ATOM_WIDTHS))
    bond_features = parse(raw["edge-feat"], lambda _: one_hot_columns(bond_codes, BOND_WIDTHS))

    ends += (atoms.cumsum(0) - atoms).repeat_interleave(bonds)[:, None]
    edge_attr, batch = bond_features.repeat_interleave(2, 0), torch.repeat_interleave(atoms)
    return Data(x, both_ways(ends), edge_attr, y, batch=batch)


def load_molecules(name: str, root: Path, descriptors: bool = False) -> Dataset:
    """With `descriptors`, which need RDKit, a model also gets those and Morgan counts."""
    folder = root / f"ogbg_mol{name}"
    parts = [folder / "split/scaffold" / f"{part}.csv.gz" for part in _PARTS]
    if not all(path.exists() for path in (*_raw_files(folder).values(), *parts)):
        unpack_missing(f"{URL}/{name}.zip", name, folder)
    union = read_molecules(folder)
    molecule, y = union.pop("batch"), union.pop("y")

    def split(chosen: Tensor) -> Split:
        kept = torch.isin(molecule, chosen)
        data = union.subgraph(kept)
        data.batch = torch.searchsorted(chosen, molecule[kept])
        return Split(data, None, y[chosen])

    members = [listed.sort().values for listed in read_splits(parts, len(y))]
    splits = [split(chosen) for chosen in members]
    if descriptors:
        splits = _described(splits, members, folder / "mapping/mol.csv.gz", len(y))
    train, valid, test = splits
    return Dataset(train, valid, {"test": test}, task="graph-multilabel")


def _described(splits: list[Split], members: list[Tensor], path: Path, count: int) -> list[Split]:
    smiles = parse(path, lambda _: pd.read_csv(path)["smiles"].to_numpy(str))
    if len(smiles) != count:
        raise damaged(path, f"it must hold {count:,} SMILES")
    parts = [featurize(smiles[chosen.numpy()].tolist(), describes=True) for chosen in members]
    if not all(part.valid.all() for part in parts):
        raise damaged(path, "RDKit cannot read one of its SMILES")
    head = HeadInputs.fit(parts[0])
    return [
        replace(
            split,
            extras=head(molecules),
            fingerprints=torch.from_numpy(molecules.fingerprints),
            descriptors=torch.from_numpy(molecules.descriptors),
        )
        for split, molecules in zip(splits, parts, strict=True)
    ]
