"""The polynomial engine and DMP."""

from functools import partial

import numpy as np
from numpy.polynomial import Chebyshev
from torch_geometric.data import Data
from torch_geometric.nn import APPNP

from fastdiff import ops
from fastdiff.bench.baselines import diffusion
from fastdiff.bench.baselines.diffusion import Steps
from fastdiff.bench.baselines.products import (
    PRODUCTS,
    Product,
    adjacency,
    compiled_if_asked,
    formula_baselines,
)
from fastdiff.bench.case import (
    Case,
    Implementation,
    Run,
    features,
    forward_backward,
    prepared_graph,
)
from fastdiff.bench.floors import Work, sparse_product
from fastdiff.bench.timing import OURS

WIDTH = 40
TELEPORT, HOPS = 0.1, 10
PAGERANK = [TELEPORT * (1 - TELEPORT) ** k for k in range(HOPS)] + [(1 - TELEPORT) ** HOPS]


def _sweep(data: Data, arrays: float) -> Work:
    return sparse_product(data.num_nodes, data.num_edges, WIDTH, arrays)


def _polynomial(of: Implementation) -> Run:
    x = features(of.data, WIDTH)
    function: Product
    if of.name == OURS:
        graph = prepared_graph(of.data, ("sym", True))
        function = partial(ops.polynomial, graph=graph, coefficients=PAGERANK)
    elif of.name == "pyg":
        matrix = adjacency(of.data, "sym", self_loops=True).csr()
        function = partial(APPNP(HOPS, TELEPORT, normalize=False), edge_index=matrix)
    else:
        product = PRODUCTS[of.name](adjacency(of.data, "sym", self_loops=True), WIDTH)
        function = compiled_if_asked(of.name, partial(diffusion.polynomial, product, PAGERANK))
    return forward_backward(function, [x], x.shape)


def _polynomial_work(data: Data) -> Work:
    return 2 * HOPS * _sweep(data, arrays=3)


def _polynomial_baselines() -> list[str]:
    return [*formula_baselines(), "pyg"]


def _dmp(settings: Steps, of: Implementation) -> Run:
    x = features(of.data, WIDTH)
    if of.name != OURS:
        function = compiled_if_asked(of.name, diffusion.dmp(of.name, of.data, WIDTH, settings))
        return forward_backward(function, [x], x.shape)
    inner = {"paper": [], "g3": [("sym", False)], "g4": [("sym", False), ("row", False)]}
    graph = prepared_graph(of.data, ("sym", True), *inner[settings.flux])
    return forward_backward(partial(ops.dmp, graph=graph, **settings._asdict()), [x], x.shape)


def chebyshev_degree(settings: Steps) -> int:
    """The degree beyond which the expansion of paper-form DMP is below float32's rounding."""
    alpha, beta, gamma, steps, _, dt = settings
    a, result = Chebyshev([0, 1]), Chebyshev([1])
    step = 1 - (alpha + beta) * dt + beta * dt * ((1 - gamma) * a + gamma * a * a)
    for _ in range(steps):
        result = alpha * dt + step * result
    tails = np.abs(result.coef)[::-1].cumsum()
    return int((tails > np.finfo(np.float32).eps).sum()) - 1


def _dmp_work(settings: Steps, data: Data) -> Work:
    if settings.flux != "paper":
        return settings.steps * sum((_sweep(data, arrays) for arrays in (2, 3, 4, 2, 2, 4)), Work())
    if data.undirected:
        return 2 * chebyshev_degree(settings) * _sweep(data, arrays=4)
    return 4 * settings.steps * _sweep(data, arrays=3)


def _dmp_case(name: str, group: str, flux: str, steps: int) -> Case:
    settings = Steps(alpha=0.1, beta=0.9, gamma=0.3, steps=steps, flux=flux)
    form = "paper form" if flux == "paper" else f"{flux} flux"
    title = f"DMP, {form}, {steps} steps, width {WIDTH}"
    return Case(name, title, group, partial(_dmp, settings), partial(_dmp_work, settings))


CASES = [
    _dmp_case("dmp", "main", "paper", 10),
    _dmp_case("dmp-g3", "main", "g3", 10),
    _dmp_case("dmp-g4", "ops", "g4", 10),
    _dmp_case("dmp-50", "depth", "paper", 50),
    Case(
        "polynomial",
        f"polynomial (APPNP), degree {HOPS}, width {WIDTH}",
        "ops",
        _polynomial,
        _polynomial_work,
        _polynomial_baselines,
    ),
]
