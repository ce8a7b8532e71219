"""Installing without a compiler or without an extra. scripts/check-wheel covers the wheel."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fastdiff import _extras
from fastdiff.cli import main
from tests import ROOT


def build_without_compiler(folder, native):
    environment = os.environ | {"CXX": str(folder / "absent"), "FASTDIFF_NATIVE": native}
    steps = ["egg_info", "--egg-base", folder, "build", "--build-base", folder]
    command = [sys.executable, "setup.py", "--quiet", *steps]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_without_a_compiler_the_error_names_a_setting_that_works(tmp_path):
    refused = build_without_compiler(tmp_path, native="")
    assert refused.returncode != 0
    assert refused.stderr.splitlines()[-1].endswith("set FASTDIFF_NATIVE=0.")
    built = build_without_compiler(tmp_path, native="0")
    assert built.returncode == 0, built.stderr
    assert [path.name for path in tmp_path.glob("lib/fastdiff/_C*")] == ["_C.pyi"]


def test_the_extras_are_those_of_the_distribution():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert _extras._EXTRAS.items() <= project["optional-dependencies"].items()


@pytest.mark.parametrize(
    ("package", "command", "advice"),
    [
        ("optuna", "tune synthetic-block --model mlp --out mlp.toml", "`pip install optuna`"),
        ("rdkit", "train --molecules assay.csv --target y", "`pip install rdkit`"),
    ],
)
def test_a_missing_extra_names_its_command(package, command, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("assay.csv").write_text("smiles,y\nCCO,1\nCCN,0\n")
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert advice in line
