"""Worker processes, from a script that has no main guard."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("rdkit")

SCRIPT = """
import os, sys
from fastdiff import chem
from fastdiff.chem import _workers

print("started")
_workers._CHUNK, _workers._cores = 2, lambda: 2
smiles = ["C" * size if size % 5 else "C1" for size in range(1, 41)]
molecules = chem.featurize(smiles)
assert molecules.atom_counts.tolist() == [size for size in range(1, 41) if size % 5]
assert os.getpid() not in _workers.map_chunks(lambda chunk: os.getpid(), smiles)
assert "torch" not in sys.modules


class Counted(list):
    taken = 0

    def __getitem__(self, place):
        self.taken += 1
        return super().__getitem__(place)


counted = Counted(smiles)
next(_workers.map_chunks(len, counted))
assert counted.taken <= 5, counted.taken
"""


def test_workers_keep_the_order_and_stay_a_few_chunks_ahead(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=os.environ | paths
    )
    assert (done.stdout, done.stderr, done.returncode) == ("started\n", "", 0)
