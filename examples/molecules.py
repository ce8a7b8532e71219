"""Learn potency from BACE's SMILES, and rank SIDER's marketed drugs by it.

python examples/molecules.py FOLDER, where FOLDER has MoleculeNet/bace and MoleculeNet/sider.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import fastdiff


def main(data: Path, **options: Any) -> None:
    assay = data / "MoleculeNet/bace/raw/bace.csv"
    drugs = pd.read_csv(data / "MoleculeNet/sider/raw/sider.csv", usecols=["smiles"])

    run = fastdiff.fit(molecules=assay, target="pIC50", **options)
    ranked = run.predict(molecules=drugs).nlargest(5, "pIC50_pred")
    print(ranked[["pIC50_pred", "smiles"]].to_string(max_colwidth=70))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
