"""A molecule without each of its atoms in turn."""

from typing import NamedTuple

from fastdiff._extras import require
from fastdiff.chem._smiles import Mol, read_smiles


class Deletion(NamedTuple):
    name: str  # the element, and RDKit's index of the atom in the SMILES as it was written
    marked: str  # the molecule's SMILES, in which the atom has the map number 1
    rest: str  # the SMILES of what is left, in which hydrogens take the place of its bonds


def deletions(written: str, parent: str) -> list[Deletion]:
    """For the atoms of `parent`, which is the `written` molecule or its standard form."""
    chem, whole, molecule = require("rdkit.Chem"), read_smiles(written), read_smiles(parent)
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(0)
    places, found = _places(molecule, whole), []
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(1)
        marked, index = chem.MolToSmiles(molecule), atom.GetIdx()
        atom.SetAtomMapNum(0)
        number = places[index] if places else ""
        found.append(Deletion(f"{atom.GetSymbol()}{number}", marked, _without(molecule, index)))
    return found


def _places(molecule: Mol, whole: Mol) -> tuple[int, ...]:
    query = require("rdkit.Chem").Mol(molecule)
    for atom in query.GetAtoms():
        atom.SetFormalCharge(0)  # which matches any charge
    return whole.GetSubstructMatch(query)


def _without(molecule: Mol, index: int) -> str:
    """An aromatic ring that is opened keeps its double bonds."""
    chem = require("rdkit.Chem")
    rest = chem.RWMol(molecule)
    chem.Kekulize(rest, clearAromaticFlags=True)
    for bond in rest.GetAtomWithIdx(index).GetBonds():
        other = rest.GetAtomWithIdx(bond.GetOtherAtomIdx(index))
        other.SetNumExplicitHs(other.GetTotalNumHs() + int(bond.GetValenceContrib(other)))
        other.SetNoImplicit(True)
        other.SetChiralTag(chem.ChiralType.CHI_UNSPECIFIED)
    rest.RemoveAtom(index)
    rest.UpdatePropertyCache(strict=False)
    return str(chem.MolToSmiles(rest))
