"""Every case by name. `fastdiff bench` and benchmarks/ both run these definitions."""

from collections.abc import Sequence

from fastdiff.bench.baselines.products import COMPILED, PRODUCTS
from fastdiff.bench.case import Case
from fastdiff.bench.cases import (
    accelerated,
    attention,
    diffusion,
    epochs,
    layers,
    products,
    training,
)
from fastdiff.bench.graphs import selected_graph

CASES = {
    case.name: case
    for case in [
        *products.CASES,
        *diffusion.CASES,
        *layers.CASES,
        *attention.CASES,
        *training.CASES,
        *epochs.CASES,
        *accelerated.CASES,
        *products.PREPARATION,
    ]
}
GROUPS = {
    group: [case for case in CASES.values() if case.group == group]
    for group in ("main", "forms", "ops", "pyg", "widths", "depth")
}
BASELINES = [*PRODUCTS, layers.DENSE, accelerated.CSR]


def select_cases(names: Sequence[str], own_graphs: bool = True) -> list[Case]:
    """The cases that these names of cases and groups stand for, each once.

    Without `own_graphs`, only those that run on the graph that the user chose.
    """
    known = {"all": list(CASES.values()), **GROUPS} | {name: [case] for name, case in CASES.items()}
    for name in names:
        if name not in known:
            raise ValueError(f"unknown case {name!r}; choose from {', '.join(known)}")
        if not own_graphs and name in CASES and CASES[name].graph is not selected_graph:
            raise ValueError(f"the case {name} brings its own graph, so it cannot time yours")
    chosen = dict.fromkeys(case for name in names for case in known[name])
    return [case for case in chosen if own_graphs or case.graph is selected_graph]


def select_baselines(names: Sequence[str]) -> list[str]:
    """The baselines that these names stand for. Each case runs those of them that it has."""
    eager = [name for name in BASELINES if name != COMPILED]
    known = {"all": BASELINES, "eager": eager, "none": []} | {name: [name] for name in BASELINES}
    available = {name for case in CASES.values() for name in case.baselines()}
    for name in names:
        if name not in known:
            raise ValueError(f"unknown baseline {name!r}; choose from {', '.join(known)}")
        if name in BASELINES and name not in available:
            raise ValueError(f"the baseline {name} is not installed; `pip install {name}` adds it")
    return [baseline for name in names for baseline in known[name]]
