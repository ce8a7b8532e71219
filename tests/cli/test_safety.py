"""No command loses a file, or hands a file's control codes to the terminal."""

import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import fastdiff
from fastdiff._locks import locked_file, locked_folder
from fastdiff.cli import main
from tests.tables.samples import customers

pytestmark = pytest.mark.usefixtures("no_data")


@pytest.mark.parametrize(
    ("command", "lock"),
    [
        ("train synthetic-block", locked_folder),
        ("reproduce adit-synthetic --quick", locked_folder),
        ("partition synthetic-block --parts 2", locked_folder),
        ("prepare synthetic-block", locked_file),
        ("tune synthetic-block", locked_file),
    ],
)
def test_an_output_in_use_is_refused(command, lock, capsys):
    with lock(Path("out")):
        assert main([*command.split(), "--out", "out"]) == 1
    assert "another process is writing out" in capsys.readouterr().err
    assert os.listdir() == []


def test_a_killed_process_holds_no_lock():
    code = (
        "import os, pathlib; from fastdiff._locks import locked_folder\n"
        "with locked_folder(pathlib.Path('out')): os.kill(os.getpid(), 9)"
    )
    root = {"PYTHONPATH": str(Path(fastdiff.__file__).parents[1])}
    killed = subprocess.run([sys.executable, "-c", code], env=os.environ | root)
    assert killed.returncode == -signal.SIGKILL and os.listdir("out")
    with locked_folder(Path("out")):
        pass
    assert os.listdir("out") == []


def test_a_repeated_file_is_never_dropped(capsys):
    assert main(["bench", "--edges", "a.csv", "--edges=b.csv"]) == 1
    assert "--edges is given 2 times" in capsys.readouterr().err


def test_control_codes_are_spelled_out(capsys):
    nodes, edges = customers(40)
    nodes.rename(columns={"usage": "\x1b]0;T\x07\x9busage"}).to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    command = ["train", "--nodes", "n.csv", "--edges", "e.csv", "--model=gcn", "--epochs=1"]
    command += ["--no-baselines"]
    assert [main([*command, "--target", name]) for name in ("absent", "churn")] == [1, 0]
    with pytest.raises(ValueError) as caught:
        fastdiff.fit("n.csv", "e.csv", target="absent")
    for text in (*capsys.readouterr(), "".join(traceback.format_exception(caught.value))):
        assert r"\x1b]0;T\x07\x9busage" in text
        assert not set(text) & set("\x1b\x07\x9b")
