"""Imports point one way, and a package is used through its interface."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests import ROOT

# Each package may import those after it. Private modules at the top serve them all.
ORDER = ["cli", "bench", "check", "papers", "training", "tables", "distributed", "models"]
ORDER += ["accelerated", "nn", "ops", "kernels", "transforms", "datasets", "chem", "graph"]
ALLOWED = {part: set(ORDER[place:]) for place, part in enumerate(ORDER)}
for part in ORDER[1:]:
    ALLOWED[part] -= {"papers"} - {part}
for part in ORDER[ORDER.index("models") : ORDER.index("datasets")]:
    ALLOWED[part] -= {"datasets", "chem"}


def imported_modules(path):
    """Wherever the import stands: in a function or under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (tuple(f"{prefix}{alias.name}".split(".")) for alias in node.names):
                module = name if name in MODULES else name[:-1]
                if len(module) > 1 and module in MODULES:
                    yield module


MODULES = {
    tuple(part for part in path.relative_to(ROOT).with_suffix("").parts if part != "__init__"): path
    for path in (ROOT / "fastdiff").rglob("*.py")
}
IMPORTS = {name: set(imported_modules(path)) for name, path in MODULES.items() if len(name) > 1}
ACROSS = [(own, other) for own in IMPORTS for other in IMPORTS[own] if own[1] != other[1]]


@pytest.mark.parametrize(
    "part", sorted(path.parent.name for path in ROOT.glob("fastdiff/*/__init__.py"))
)
def test_a_package_imports_only_those_below_it(part):
    found = {other[1] for own, other in ACROSS if own[1] == part and other[1][0] != "_"}
    assert found <= ALLOWED[part]


def test_a_module_that_serves_all_packages_imports_none():
    shared = [(own, other) for own, other in ACROSS if own[1][0] == "_" and own[1] != "__main__"]
    assert [(own, other) for own, other in shared if other[1][0] != "_"] == []


def test_no_package_imports_a_private_module_of_another():
    assert [pair for pair in ACROSS if any(part[0] == "_" for part in pair[1][2:])] == []


def test_imports_form_no_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(IMPORTS)
