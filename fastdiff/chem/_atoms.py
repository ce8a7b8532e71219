"""OGB's nine atom and three bond features (Hu et al. 2020), as columns of a multi-hot row."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from fastdiff._extras import require
from fastdiff.chem._smiles import Mol

# RDKit's method for a feature, and its values. One that is not listed counts as the last.
_Features = dict[str, tuple[int, ...]]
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
_OF_STEREO = "GetChiralTag", "GetStereo"
ATOM_WIDTHS = tuple(map(len, _ATOM.values()))
BOND_WIDTHS = tuple(map(len, _BOND.values()))


def atom_columns(molecules: Sequence[Mol], has_stereo: np.ndarray) -> np.ndarray:
    """[atoms, 9]. Only the molecules in the mask `has_stereo` are asked for their chirality."""
    counts = [molecule.GetNumAtoms() for molecule in molecules]
    chem = require("rdkit.Chem")
    atoms = _each(chem.Mol.GetAtomWithIdx, molecules, counts)
    return _columns(atoms, chem.Atom, _ATOM, has_stereo.repeat(counts))


def bond_columns(molecules: Sequence[Mol], has_stereo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[bonds, 3], and each bond's ends [bonds, 2] in its molecule."""
    counts = [molecule.GetNumBonds() for molecule in molecules]
    chem = require("rdkit.Chem")
    bonds = _each(chem.Mol.GetBondWithIdx, molecules, counts)
    ends = [_read(bonds, chem.Bond, method) for method in ("GetBeginAtomIdx", "GetEndAtomIdx")]
    return _columns(bonds, chem.Bond, _BOND, has_stereo.repeat(counts)), np.column_stack(ends)


def _each(get: Callable[[Mol, int], Any], molecules: Sequence[Mol], counts: list[int]) -> list[Any]:
    """RDKit's own iterators are written in Python, and take twice as long."""
    sized = zip(molecules, counts, strict=True)
    return [*chain(*(map(get, repeat(molecule), range(count)) for molecule, count in sized))]


def _columns(items: list[Any], kind: type, features: _Features, stereo: np.ndarray) -> np.ndarray:
    columns, start = np.empty((len(items), len(features)), np.uint8), 0
    for place, (method, values) in enumerate(features.items()):
        if method in _OF_STEREO:
            found = np.zeros(len(items), np.int64)
            found[stereo] = _read([*compress(items, stereo.tolist())], kind, method)
        else:
            found = _read(items, kind, method)
        columns[:, place] = start + _codes(values).take(found - _OTHER, mode="clip")
        start += len(values)
    return columns


@cache
def _codes(values: tuple[int, ...]) -> np.ndarray:
    """The place among `values` of each number from `_OTHER` on."""
    codes = np.full(256, len(values) - 1)
    codes[np.subtract(values, _OTHER)] = range(len(values))
    return codes


def _read(items: list[Any], kind: type, method: str) -> np.ndarray:
    return np.fromiter(map(getattr(kind, method), items), np.int64, len(items))
