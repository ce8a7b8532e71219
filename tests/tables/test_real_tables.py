"""The commands in docs/your-data.md and the examples, on a part of each real table."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest

from fastdiff.cli import main
from tests import ROOT

PAGE = (ROOT / "docs" / "your-data.md").read_text("utf-8")
EVERY_NTH_ROW = {
    "twitch/DE/musae_DE_target.csv": 4,
    "twitch/DE/musae_DE_edges.csv": 4,
    "twitch/FR/musae_FR_target.csv": 4,
    "twitch/FR/musae_FR_edges.csv": 4,
    "MoleculeNet/bace/raw/bace.csv": 20,
    "MoleculeNet/sider/raw/sider.csv": 20,
}


@pytest.fixture(autouse=True)
def real_tables(data_dir):
    pytest.importorskip("rdkit")
    for name, step in EVERY_NTH_ROW.items():
        if not (data_dir / name).is_file():
            pytest.skip(f"FASTDIFF_DATA has no {name}")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        lines = (data_dir / name).read_bytes().splitlines(keepends=True)
        Path(name).write_bytes(b"".join(lines[::step]))
    for name in Path().glob("twitch/*/*_edges.csv"):
        edges, nodes = pd.read_csv(name), pd.read_csv(str(name).replace("edges", "target"))
        edges[edges.isin(set(nodes["new_id"])).all(axis=1)].to_csv(name, index=False)


@pytest.mark.slow(keep=1)
def test_the_documented_commands():
    block = re.search(r"## A graph: Twitch\n.*?```sh\n(.*?)```", PAGE, re.S)[1]
    commands = [shlex.split(line)[1:] for line in block.replace("\\\n", "").splitlines()]
    assert commands[-1][0] == "predict"
    for command in commands:
        assert main(command + ["--epochs=1"] * (command[0] == "train")) == 0
    given, written = (pd.read_csv(name) for name in (commands[-1][3], commands[-1][-1]))
    pd.testing.assert_frame_equal(written[given.columns], given)
    assert written["error"].isna().all()
    assert written.filter(like="_pred").notna().all().tolist() == [True]


@pytest.mark.parametrize(
    ("name", "printed"), [("twitch", r"French graph: 0\.\d{3}"), ("molecules", "pIC50_pred")]
)
@pytest.mark.slow(keep=1)
def test_the_example(name, printed, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](Path(), epochs=1, baselines=False)
    assert re.search(printed, capsys.readouterr().out)
