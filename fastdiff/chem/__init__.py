"""From SMILES to arrays, with RDKit. Worker processes import it, so it must not import torch."""

from fastdiff.chem._atoms import ATOM_WIDTHS, BOND_WIDTHS
from fastdiff.chem._deletions import deletions
from fastdiff.chem._descriptors import QUICK_DESCRIPTORS
from fastdiff.chem._molecules import (
    Molecules,
    canonical_smiles,
    featurize,
    featurize_chunks,
    scaffolds,
)
from fastdiff.chem._smiles import Form, canonical, read_smiles, scaffold, standardized
