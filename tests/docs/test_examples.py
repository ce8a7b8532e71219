"""Every example in the README, the manual and the docstrings runs."""

import doctest
import os
import re
import runpy
from importlib import import_module
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests import ROOT
from tests.distributed.processes import in_new_process, launch, values
from tests.docs import miniature
from tests.docs.pages import PAGES, blocks, commands

EXTENDING = "CONTRIBUTING.md"  # its examples change the registries
WRITES_TABLES = ["python", "examples/customers.py"]
REAL_TABLES = ("twitch/", "MoleculeNet/")  # tests/tables/test_real_tables.py runs these commands

pytestmark = pytest.mark.usefixtures("no_data", "no_curves")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page}-{number}")
        for page, text in PAGES.items()
        for number, code in enumerate(blocks(text, "python"))
        if page != EXTENDING
    ],
)
def test_python(code):
    exec(code, {"__name__": "__main__"})


def test_the_examples_that_register_something():
    Path("example.py").write_text("\n".join(blocks(PAGES[EXTENDING], "python")), "utf-8")
    assert in_new_process(runpy.run_path, "example.py") == 0


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(ROOT.glob("fastdiff/**/*.py"))
        if ">>>" in path.read_text("utf-8")
    ],
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(import_module(module))
    assert attempted and not failed


def check_tool(program, *arguments):
    """Installing, testing and measuring cannot run inside a test. What they name must exist."""
    if program == "make":
        targets = re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text("utf-8"))[1].split()
        assert arguments[0] in targets
    elif Path(program).name == "python":
        assert (ROOT / arguments[0]).is_file()
    else:
        assert Path(program).name in ("pip", "pytest") or (ROOT / program).is_file()


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if commands(text)])
def test_commands(page):
    """In their order, since one may read what an earlier one wrote."""
    if WRITES_TABLES not in commands(PAGES[page]):
        miniature.write_tables()
    for program, *arguments in commands(PAGES[page]):
        if program == "torchrun":
            (flag, size, *module), arguments = arguments[:4], arguments[4:]
            assert (flag, module) == ("--nproc-per-node", ["-m", "fastdiff"])
            assert values(launch(int(size), miniature.run, arguments)) == [0] * int(size)
        elif [program, *arguments] == WRITES_TABLES:
            runpy.run_path(str(ROOT / arguments[0]))["main"](size=60)
        elif program != "fastdiff":
            check_tool(program, *arguments)
        elif not any(word.startswith(REAL_TABLES) for word in arguments):
            assert miniature.run(arguments) == 0, arguments


def test_the_notebook_predicts_and_draws(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"), prepend=os.pathsep)
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    NotebookClient(notebook).execute()
    *_, predicted, drawn = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    (accuracy,) = re.findall(r"Accuracy on the new customers: ([\d.]+)", str(predicted))
    assert float(accuracy) > 0.8  # usage alone gives 0.69
    assert "image/png" in drawn[0].data
