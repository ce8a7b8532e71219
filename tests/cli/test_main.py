"""What all commands share."""

import subprocess
import sys

import pytest

from fastdiff.cli import app, main

COMMANDS = [command.name for command in app.registered_commands]
HEAVY = {"matplotlib", "numpy", "pandas", "scipy", "sklearn", "torch", "torch_geometric"}


def test_help_imports_no_heavy_package():
    """Any one of them would take much of the half second that `--help` has."""
    script = f"""
import sys
from fastdiff.cli import main
for arguments in [[], *([name] for name in {COMMANDS})]:
    assert main([*arguments, "--help"]) == 0
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert HEAVY & set(done.stderr.split()) == set()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "trian"),
        *((f"{name} --frobnicate", "--frobnicate") for name in COMMANDS),
        ("train --nodes absent.csv --edges absent.csv --target y", "absent.csv"),
        ("predict absent --nodes n.csv --out p.csv", "absent"),
        ("predict . --nodes n.csv", "--out"),
        ("reproduce table-9", "table-9"),
        ("tune corra", "corra"),
        ("bench --case spam", "spam"),
        ("check --device tpu", "tpu"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and cause in line


@pytest.mark.parametrize(("processes", "status"), [("1", 0), ("2", 1)])
def test_only_train_runs_under_torchrun(processes, status, monkeypatch, capsys):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", processes)
    assert main(["list"]) == status
    assert ("without torchrun" in capsys.readouterr().err) == bool(status)
