"""OGB's nine atom and three bond features (Hu et al. 2020), as columns of a multi-hot row."""

from collections.abc import Sequence

import numpy as np

from fastdiff._extras import require
from fastdiff.chem._smiles import Mol

# RDKit's method for a feature, and its values. One that is not listed counts as the last.
_Features = dict[str, Sequence[int]]
_OTHER = -100
_ATOM: _Features = {
    "GetAtomicNum": (*range(1, 119), _OTHER),
    "GetChiralTag": (0, 1, 2, 3, _OTHER),  # none, clockwise, anticlockwise, other
    "GetTotalDegree": (*range(11), _OTHER),
    "GetFormalCharge": (*range(-5, 6), _OTHER),
    "GetTotalNumHs": (*range(9), _OTHER),
    "GetNumRadicalElectrons": (*range(5), _OTHER),
    "GetHybridization": (2, 3, 4, 6, 7, _OTHER),  # sp, sp2, sp3, sp3d, sp3d2
    "GetIsAromatic": (0, 1),
    "IsInRing": (0, 1),
}
_BOND: _Features = {
    "GetBondType": (1, 2, 3, 12, _OTHER),  # single, double, triple, aromatic
    "GetStereo": (0, 2, 3, 4, 5, 1),  # none, Z, E, cis, trans, any
    "GetIsConjugated": (0, 1),
}
ATOM_WIDTHS = tuple(map(len, _ATOM.values()))
BOND_WIDTHS = tuple(map(len, _BOND.values()))


def atom_columns(molecules: Sequence[Mol]) -> np.ndarray:
    """[atoms, 9]"""
    atoms = [a for m in molecules for a in map(m.GetAtomWithIdx, range(m.GetNumAtoms()))]
    return _columns(atoms, require("rdkit.Chem").Atom, _ATOM)


def bond_columns(molecules: Sequence[Mol]) -> tuple[np.ndarray, np.ndarray]:
    """[bonds, 3], and each bond's ends [bonds, 2] in its molecule."""
    kind = require("rdkit.Chem").Bond
    bonds = [b for m in molecules for b in map(m.GetBondWithIdx, range(m.GetNumBonds()))]
    ends = [_read(bonds, kind, method) for method in ("GetBeginAtomIdx", "GetEndAtomIdx")]
    return _columns(bonds, kind, _BOND), np.column_stack(ends)


def _columns(items: list[object], kind: type, features: _Features) -> np.ndarray:
    columns, start = np.empty((len(items), len(features)), np.uint8), 0
    for place, (method, values) in enumerate(features.items()):
        code_of = np.full(256, len(values) - 1)
        code_of[list(values)] = range(len(values))
        columns[:, place] = start + code_of[_read(items, kind, method).clip(-128, 127)]
        start += len(values)
    return columns


def _read(items: list[object], kind: type, method: str) -> np.ndarray:
    return np.fromiter(map(getattr(kind, method), items), np.int64, len(items))
