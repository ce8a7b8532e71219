"""ADiTConv, on one graph and on a batch of molecules."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.bench.baselines import attention, molecules
from fastdiff.bench.baselines.attention import Layer, sweep_weights
from fastdiff.bench.baselines.products import (
    COMPILED,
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
from fastdiff.bench.floors import Work, dense_product, passes, sparse_product
from fastdiff.bench.graphs import dense_solve_graph, molecule_batch
from fastdiff.bench.timing import OURS
from fastdiff.nn import ADiTConv

HEADS, BETA, THETA = 2, 0.8, 1.0
DENSE = "dense-solve"


class Settings(NamedTuple):
    channels: int
    solver: str
    order: int = 1
    heads: int = HEADS
    beta: float = BETA
    theta: float = THETA


def layer_of(conv: ADiTConv, settings: Settings) -> Layer:
    maps = conv.lin_query, conv.lin_key, conv.lin_out
    return Layer(*maps, settings.heads, settings.order, settings.beta, settings.theta)


def baseline_layer(of: Implementation, layer: Layer, settings: Settings) -> Product:
    width = settings.channels
    if settings.solver == "series":
        product = PRODUCTS[of.name](adjacency(of.data, "row"), width)
        return partial(attention.series_layer, layer, product)
    if of.name == DENSE:
        sparse_part = attention.dense_sparse_part(of.data, layer.beta, layer.theta)
        return partial(attention.dense_solve_layer, layer, sparse_part)
    solve = attention.sparse_solver(of.name, of.data, width, layer.beta, layer.theta)
    return partial(attention.woodbury_layer, layer, solve)


def _on_one_graph(of: Implementation, conv: ADiTConv, settings: Settings) -> Product:
    if of.name == OURS:
        graph = prepared_graph(of.data, ("row", False))
        return lambda x: conv(x, graph)
    return compiled_if_asked(of.name, baseline_layer(of, layer_of(conv, settings), settings))


def _on_a_new_batch(of: Implementation, conv: ADiTConv, settings: Settings) -> Product:
    if of.name == OURS:
        return lambda x: conv(x, prepared_graph(of.data))
    padded = molecules.series_layer if settings.solver == "series" else molecules.inverse_layer
    function = compiled_if_asked(of.name, partial(padded, layer_of(conv, settings)))
    return lambda x: function(molecules.Padding.of(of.data), x)


def _layer(
    build: Callable[[Implementation, ADiTConv, Settings], Product],
    settings: Settings,
    of: Implementation,
) -> Run:
    x: Tensor = features(of.data, settings.channels)
    conv = ADiTConv(**settings._asdict()).to(x.device)
    both_ways = forward_backward(build(of, conv, settings), [x], x.shape, conv.parameters())

    def run() -> list[Tensor]:
        # The biases are compared as one vector. The gradient of the key's cancels almost to zero,
        # so that on its own it is largely rounding.
        out, grad_x, *grads = both_ways()
        return [out, grad_x, *grads[::2], torch.cat(grads[1::2])]

    return run


def series_work(settings: Settings, data: Data) -> Work:
    width, _, order, heads, _, _ = settings
    output_maps = 2 + heads * (order - 1)
    # Per head: two norms and a Gram matrix, all symmetric, and a summary applied, both ways.
    dense = 3 * output_maps + heads * (8.5 + 6 * (order - 1))
    sparse = 2 if order == 1 else 2 * (2 + heads * (order - 2))
    return (
        dense * dense_product(data.num_nodes, width)
        + sparse * sparse_product(data.num_nodes, data.num_edges, width)
        + passes(data.num_nodes, width, 4)
    )


def solve_work(settings: Settings, data: Data) -> Work:
    """The sweeps of the solve and of its adjoint, and Woodbury's three products per head."""
    width, _, _, heads, beta, theta = settings
    sweeps = len(sweep_weights(beta / (1 + theta), data.undirected))
    sweep = partial(sparse_product, data.num_nodes, data.num_edges, arrays=3 + data.undirected)
    solves = sweeps * (sweep(width + heads * (width + 1)) + sweep(heads * width))
    return solves + 9 * heads * dense_product(data.num_nodes, width)


def _inverse_work(settings: Settings, data: Data) -> Work:
    maps = 2 + 4 * settings.heads  # on x itself, with the lengths' products counted as symmetric
    return solve_work(settings, data) + maps * dense_product(data.num_nodes, settings.channels)


def _molecule_work(settings: Settings, data: Data) -> Work:
    width, solver, order, heads, _, _ = settings
    maps = 2 * heads + (1 + heads * order if solver == "series" else heads)
    block = Work(operations=2 * width * data.batch.bincount().square().sum().item())
    return 3 * (maps * dense_product(data.num_nodes, width) + heads * (1 + order) * block)


def _case(name: str, settings: Settings, **options: Any) -> Case:
    series = settings.solver == "series"
    title = f"ADiTConv {settings.solver.title()}, d {settings.channels}"
    title += f", order {settings.order}" if series else ""
    if options.get("graph") is molecule_batch:
        setup, work = partial(_layer, _on_a_new_batch, settings), _molecule_work
        title += ", with preparation"
    else:
        setup = partial(_layer, _on_one_graph, settings)
        work = series_work if series else _inverse_work
    return Case(name, title, "main", setup, partial(work, settings), **options)


def _with_dense_solve() -> list[str]:
    return [*formula_baselines(), DENSE]


_MOLECULES = {"graph": molecule_batch, "baselines": partial(list, ["torch", COMPILED])}

CASES = [
    _case("series", Settings(128, "series")),
    _case("series-order-4", Settings(64, "series", order=4)),
    _case(
        "inverse-5000",
        Settings(64, "inverse"),
        graph=dense_solve_graph,
        baselines=_with_dense_solve,
    ),
    _case("inverse", Settings(128, "inverse")),
    _case("molecules-series", Settings(256, "series", order=3), **_MOLECULES),
    _case("molecules-inverse", Settings(256, "inverse"), **_MOLECULES),
]
