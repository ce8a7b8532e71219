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
    respelled = chem.featurize(["OCC", "C1=CC=CC=C1"])
    assert np.array_equal(molecules.fingerprints, respelled.fingerprints)
    assert chem.featurize(["C1CC"], describes=True).fingerprints.shape == (0, 2048)


@pytest.mark.parametrize(
    ("written", "parent"),
    [
        ("O=[N+]([O-])c1ccccc1.Cl", "O=[N+]([O-])c1ccccc1"),
        ("[N+](=O)([O-])CC(=O)[O-]", "O=C(O)C[N+](=O)[O-]"),
        ("c1cc[cH-]c1.[K+]", "c1cc[cH-]c1"),
        ("[H]OC([2H])([2H])[2H]", "CO"),
        ("Cl.OC(=O)[C@H](C)N", "C[C@H](N)C(=O)O"),
        ("C(/F)=C/C[NH3+]", "NC/C=C\\F"),
    ],
)
def test_prediction_sees_the_molecule_that_training_would(written, parent):
    assert chem.standardized(written) == chem.canonical(parent)
    (found,) = chem.featurize_chunks([written], "standard", describes=True)
    trained = chem.featurize([chem.standardized(written)], describes=True)
    for name in ("atoms", "bonds", "fingerprints"):
        assert sorted(getattr(found, name).tolist()) == sorted(getattr(trained, name).tolist())
    np.testing.assert_allclose(found.descriptors, trained.descriptors, rtol=1e-6)
