"""Many SMILES as arrays, a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Self, TypeVar

import numpy as np

from fastdiff.chem._atoms import atom_columns, bond_columns
from fastdiff.chem._descriptors import descriptors, morgan_counts
from fastdiff.chem._smiles import (
    Form,
    canonical,
    has_stereo,
    quietly,
    read_as,
    scaffold,
    standardized,
)
from fastdiff.chem._workers import map_chunks

T = TypeVar("T")

_BLOCK = 32  # each feature makes a pass over so many molecules, which stay in the cache


@dataclass(frozen=True)
class Molecules:
    """The molecules of those SMILES that are `valid`, one after another."""

    valid: np.ndarray  # [SMILES]
    atom_counts: np.ndarray  # [molecules]
    bond_counts: np.ndarray
    fingerprints: np.ndarray  # [molecules, 2048]
    descriptors: np.ndarray  # [molecules, D], the quick ones first
    atoms: np.ndarray  # [atoms, 9], the columns that are true in a multi-hot row
    bonds: np.ndarray  # [bonds, 3], likewise
    ends: np.ndarray  # [bonds, 2], counted within each molecule

    @classmethod
    def joined(cls, chunks: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(c, f.name) for c in chunks]) for f in fields(cls)))

    def count_beyond(self, columns: Sequence[int]) -> int:
        """How many have an atom with a feature that is not among `columns`."""
        is_new = ~np.isin(self.atoms, columns).all(1)
        return len(np.unique(np.arange(len(self.atom_counts)).repeat(self.atom_counts)[is_new]))


def featurize(smiles: Sequence[str], *, describes: bool = False) -> Molecules:
    """The molecules as they are written. They have all descriptors if it `describes`."""
    chunks = list(featurize_chunks(smiles, "written", describes))
    return Molecules.joined(chunks or [_featurize([], "written", describes)])


def featurize_chunks(smiles: Sequence[str], form: Form, describes: bool) -> Iterator[Molecules]:
    """Yields the chunks in order, with only a few in memory at once."""
    return map_chunks(partial(_featurize, form=form, describes=describes), smiles)


def canonical_smiles(smiles: Sequence[str], *, standardizes: bool) -> list[str]:
    """The canonical SMILES of each, or a blank if it is not valid."""
    return _map(partial(_unless_invalid, standardized if standardizes else canonical, ""), smiles)


def scaffolds(smiles: Sequence[str]) -> list[str]:
    return _map(scaffold, smiles)


def _featurize(smiles: Sequence[str], form: Form, describes: bool) -> Molecules:
    starts = range(0, max(len(smiles), 1), _BLOCK)
    return Molecules.joined(
        [_featurize_block(smiles[at : at + _BLOCK], form, describes) for at in starts]
    )


def _featurize_block(smiles: Sequence[str], form: Form, describes: bool) -> Molecules:
    with quietly():
        found = [_unless_invalid(partial(read_as, form=form), None, text) for text in smiles]
    molecules = [molecule for molecule in found if molecule is not None]
    valid = np.array([molecule is not None for molecule in found], bool)
    stereo = np.array([*map(has_stereo, smiles)], bool)[valid]
    return Molecules(
        valid,
        np.array([molecule.GetNumAtoms() for molecule in molecules], np.int64),
        np.array([molecule.GetNumBonds() for molecule in molecules], np.int64),
        morgan_counts(molecules),
        descriptors(molecules, further=describes),
        atom_columns(molecules, stereo),
        *bond_columns(molecules, stereo),
    )


def _unless_invalid(read: Callable[[str], T], otherwise: T, smiles: str) -> T:
    try:
        return read(smiles)
    except ValueError:
        return otherwise


def _map(function: Callable[[str], str], smiles: Sequence[str]) -> list[str]:
    return [text for chunk in map_chunks(partial(_each, function), smiles) for text in chunk]


def _each(function: Callable[[str], str], smiles: Sequence[str]) -> list[str]:
    return [function(text) for text in smiles]
