"""Fingerprints and descriptors, against RDKit's own list."""

import numpy as np
import pytest

from fastdiff import chem

Descriptors = pytest.importorskip("rdkit.Chem.Descriptors")

SMILES = ["CC(=O)Oc1ccccc1C(=O)O", "N[C@@H](C)C(=O)O", "C"]


def test_descriptors_are_rdkits():
    found = chem.featurize(SMILES, describes=True).descriptors
    every = [Descriptors.CalcMolDescriptors(chem.read_smiles(smiles)) for smiles in SMILES]
    for name in ("ExactMolWt", "TPSA", "MolLogP", "SMR_VSA5", "PEOE_VSA6", "fr_ester"):
        assert np.isclose(found.T, [own[name] for own in every], atol=1e-4).all(1).any(), name
    quick = chem.featurize(SMILES).descriptors
    assert np.array_equal(quick, found[:, : len(chem.QUICK_DESCRIPTORS)])


def test_odd_molecules_have_bounded_features():
    odd = ["[H][H]", "*", "[U+6]", "[Se]=[Pt]=[Se]", "C" * 400]
    molecules = chem.featurize(odd, describes=True)
    assert (abs(molecules.descriptors) <= 1e6).all()
    assert molecules.fingerprints[-1].max() == 255  # and not 398 - 256


def test_invalid_smiles_are_marked_and_left_out():
    molecules = chem.featurize(["CCO", "C1CC", "", "c1ccccc1"])
    assert molecules.valid.tolist() == [True, False, False, True]
    assert np.array_equal(molecules.fingerprints, chem.fingerprints(["OCC", "C1=CC=CC=C1"]))
    assert chem.featurize(["C1CC"], describes=True).fingerprints.shape == (0, 2048)
