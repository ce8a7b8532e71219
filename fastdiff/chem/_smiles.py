"""Reading a SMILES string: its molecule, its standard form and its scaffold."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, Literal

from fastdiff._extras import require

Mol = Any  # RDKit's, which is an optional dependency
Form = Literal["written", "canonical", "standard"]

_STEREO = re.compile(r"[@/\\|]")
_CHARGE = re.compile(r"[+-]\d?(?::\d+)?\]")
_NITRO = re.compile(r"\[N\+\](?:\(=O\)\[O-\]|\(\[O-\]\))")  # whose charges stay
_HYDROGEN = re.compile(r"\[\d*(?:H|#1)")
_ISOTOPE = re.compile(r"\[\d")


def read_smiles(smiles: str) -> Mol:
    """RDKit's molecule, or a ValueError in place of RDKit's log message."""
    with quietly():
        return _parsed(smiles)


def quietly() -> AbstractContextManager[Any]:
    """Inside, RDKit logs nothing."""
    return require("rdkit.rdBase").BlockLogs()


def canonical(smiles: str) -> str:
    """One spelling for each molecule."""
    return require("rdkit.Chem").MolToSmiles(read_smiles(smiles))


def standardized(smiles: str) -> str:
    """The canonical SMILES of the largest fragment, uncharged and without isotopes."""
    with quietly():
        return require("rdkit.Chem").MolToSmiles(_standard(smiles))


def read_as(smiles: str, form: Form) -> Mol:
    """The molecule as it is "written", or that of its "canonical" or "standard" SMILES.

    Its atoms are in that SMILES' order only if it has stereochemistry, whose features depend on
    their order. Call it `quietly`.
    """
    molecule = _standard(smiles) if form == "standard" else _parsed(smiles)
    if form != "written" and has_stereo(smiles):
        return _parsed_again(molecule)
    return molecule


def has_stereo(smiles: str) -> bool:
    return bool(_STEREO.search(smiles))


def _parsed(smiles: str) -> Mol:
    molecule = _parser()(smiles.strip())
    # RDKit drops other characters at either end without a word.
    if molecule is None or not molecule.GetNumAtoms() or not smiles.strip().isascii():
        raise ValueError(f"{smiles!r} is not a valid SMILES string")
    return molecule


@cache
def _parser() -> Callable[[str], Mol]:
    chem = require("rdkit.Chem")
    options = chem.SmilesParserParams()
    options.parseName = False  # or "CC O" would be ethane, named "O"
    bare = chem.SmilesParserParams()
    bare.parseName = bare.sanitize = bare.removeHs = False

    def parse(smiles: str) -> Mol:
        if has_stereo(smiles) or _HYDROGEN.search(smiles):
            return chem.MolFromSmiles(smiles, options)
        molecule = chem.MolFromSmiles(smiles, bare)  # which spares the search for stereocentres
        has_failed = molecule is None or chem.SanitizeMol(molecule, catchErrors=True)
        return None if has_failed else molecule

    return parse


def _parsed_again(molecule: Mol) -> Mol:
    return _parsed(require("rdkit.Chem").MolToSmiles(molecule))


def _standard(smiles: str) -> Mol:
    molecule = _parsed(smiles)
    is_charged, has_isotopes = _CHARGE.search(_NITRO.sub("", smiles)), _ISOTOPE.search(smiles)
    if has_isotopes:
        for atom in molecule.GetAtoms():
            atom.SetIsotope(0)
        molecule = _parsed_again(molecule)  # a deuterium may be all that made a centre chiral
    if is_charged or has_isotopes:
        with suppress(ValueError):  # an ion such as cyclopentadienide has no valid neutral form
            return _parsed_again(_parent(molecule))
    return _standardizers()[0].choose(molecule) if "." in smiles else molecule


def _parent(molecule: Mol) -> Mol:
    chooser, uncharger = _standardizers()
    with quietly():
        return uncharger.uncharge(chooser.choose(molecule))


@cache
def _standardizers() -> tuple[Any, Any]:
    standard = require("rdkit.Chem.MolStandardize.rdMolStandardize")
    options = standard.CleanupParameters()
    options.largestFragmentChooserCountHeavyAtomsOnly = True  # counter-ions are rich in hydrogen
    return standard.LargestFragmentChooser(options), standard.Uncharger()


def scaffold(smiles: str) -> str:
    """The Bemis-Murcko scaffold of the largest fragment, uncharged and without stereochemistry.

    A fragment without a ring is its own scaffold, or all such would be in one part of a split.
    """
    parent = _parent(read_smiles(smiles))
    core = _without_side_chains(parent) if parent.GetRingInfo().NumRings() else parent
    return require("rdkit.Chem").MolToSmiles(core, isomericSmiles=False)


def _without_side_chains(molecule: Mol) -> Mol:
    """RDKit's Murcko scaffold, which RDKit itself finds in a time cubic in the atoms."""
    chem = require("rdkit.Chem")
    core = chem.RWMol(molecule)
    atoms = [core.GetAtomWithIdx(index) for index in range(core.GetNumAtoms())]
    degrees = [atom.GetDegree() for atom in atoms]
    side = [index for index, degree in enumerate(degrees) if degree == 1]
    for index in side:  # which grows, as each chain is peeled from its end
        for other in (atom.GetIdx() for atom in atoms[index].GetNeighbors()):
            degrees[other] -= 1
            if degrees[other] == 1:
                side.append(other)

    removed = set(side)
    for atom in (atom for index, atom in enumerate(atoms) if degrees[index] > 1):
        for bond in atom.GetBonds():
            if degrees[other := bond.GetOtherAtomIdx(atom.GetIdx())] > 1:
                continue
            if bond.GetBondType() == chem.BondType.DOUBLE:
                removed.remove(other)
            elif atom.GetIsAromatic() and (atom.GetAtomicNum() != 6 or atom.GetFormalCharge() == 1):
                atom.SetNumExplicitHs(1)
            elif atom.GetNoImplicit() or atom.GetChiralTag() != chem.ChiralType.CHI_UNSPECIFIED:
                atom.SetNoImplicit(False)
                atom.SetNumExplicitHs(0)
                atom.SetChiralTag(chem.ChiralType.CHI_UNSPECIFIED)
    with core:  # removes them in one pass
        for index in removed:
            core.RemoveAtom(index)
    core.ClearComputedProps()
    core.UpdatePropertyCache()
    chem.GetSymmSSSR(core)
    return core
