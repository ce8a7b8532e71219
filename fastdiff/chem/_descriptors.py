"""Morgan counts (Rogers and Hahn 2010), and those of RDKit's descriptors that are cheap.

Saved runs depend on these lists and their order. Left out are the descriptors of distance matrices
and of long paths, which take most of the full list's time and grow with the cube of the atoms.
"""

from collections.abc import Sequence

import numpy as np

from fastdiff._extras import require
from fastdiff.chem._smiles import Mol, quietly

_BITS, _RADIUS = 2048, 2
_LARGEST = 1e6
# These take 50 microseconds in all, so a network's head can have them.
QUICK_DESCRIPTORS = (
    *("CalcExactMolWt", "CalcNumHeavyAtoms", "CalcFractionCSP3", "CalcTPSA", "CalcNumAmideBonds"),
    *("CalcNumLipinskiHBA", "CalcNumLipinskiHBD", "CalcHallKierAlpha", "CalcKappa1"),
    *("CalcNumRings", "CalcNumAromaticRings", "CalcNumAromaticHeterocycles"),
    *("CalcNumSaturatedRings", "CalcNumAliphaticHeterocycles", "CalcNumBridgeheadAtoms"),
    "CalcNumSpiroAtoms",
)
# With the counts of functional groups, these take over a millisecond. Some give several numbers.
_FURTHER = (
    *("CalcCrippenDescriptors", "SlogP_VSA_", "SMR_VSA_", "PEOE_VSA_", "MQNs_", "CalcLabuteASA"),
    *("CalcNumHBA", "CalcNumHBD", "CalcNumHeteroatoms", "CalcKappa2"),
    *("CalcChi0n", "CalcChi0v", "CalcChi1n", "CalcChi1v"),
)


def morgan_counts(molecules: Sequence[Mol]) -> np.ndarray:
    """[molecules, 2048] as uint8, where 255 stands for more too."""
    generators = require("rdkit.Chem.rdFingerprintGenerator")
    count = generators.GetMorganGenerator(radius=_RADIUS, fpSize=_BITS).GetCountFingerprintAsNumPy
    return np.array([*map(count, molecules)]).reshape(-1, _BITS).clip(max=255).astype(np.uint8)


def descriptors(molecules: Sequence[Mol], *, further: bool) -> np.ndarray:
    """[molecules, D]: the quick ones, and then any `further`. One that is undefined is 0."""
    library = require("rdkit.Chem.rdMolDescriptors")
    functions = [getattr(library, name) for name in QUICK_DESCRIPTORS + _FURTHER * further]
    if further:
        groups = vars(require("rdkit.Chem.Fragments"))
        functions += [groups[name] for name in sorted(groups) if name.startswith("fr_")]
    rows = molecules or [require("rdkit.Chem").MolFromSmiles("C")]  # which shows the width
    with quietly():
        values = np.column_stack([[*map(function, rows)] for function in functions])
    bounded = np.nan_to_num(values[: len(molecules)]).clip(-_LARGEST, _LARGEST)
    return bounded.astype(np.float32)
