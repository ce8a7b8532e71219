"""The three public attention ops, from given queries and keys."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff import ops
from fastdiff.bench.baselines import attention
from fastdiff.bench.baselines.attention import Attention, Heads
from fastdiff.bench.baselines.products import COMPILED, PRODUCTS, adjacency, compiled_if_asked
from fastdiff.bench.case import (
    Case,
    Implementation,
    Run,
    features,
    forward_backward,
    prepared_graph,
)
from fastdiff.bench.cases.layers import BETA, HEADS, THETA, Settings, solve_work
from fastdiff.bench.floors import Work, dense_product, passes, sparse_product
from fastdiff.bench.timing import OURS

WIDTH, ORDER = 64, 2


def _run(of: Implementation, op: Callable[..., Tensor], *terms: int) -> Run:
    inputs = [features(of.data, *shape) for shape in ((HEADS, WIDTH), (HEADS, WIDTH), (WIDTH,))]
    shape = of.data.num_nodes, HEADS, *terms, WIDTH
    return forward_backward(compiled_if_asked(of.name, op), inputs, shape)


def _heads(q: Tensor, k: Tensor) -> Heads:
    return list(zip(q.unbind(1), k.unbind(1), strict=True))


def _linear_attention(of: Implementation) -> Run:
    if of.name == OURS:
        return _run(of, partial(ops.linear_attention, graph=prepared_graph(of.data)))

    def op(q: Tensor, k: Tensor, x: Tensor) -> Tensor:
        heads = [Attention(*head) for head in _heads(q, k)]
        return torch.stack([head.unscaled(x) * head.scale for head in heads], 1)

    return _run(of, op)


def _series(of: Implementation) -> Run:
    if of.name == OURS:
        graph = prepared_graph(of.data, ("row", False))
        ours = partial(ops.advective_series, graph=graph, beta=BETA, order=ORDER)
        return _run(of, ours, ORDER + 1)
    product = PRODUCTS[of.name](adjacency(of.data, "row"), WIDTH)

    def op(q: Tensor, k: Tensor, x: Tensor) -> Tensor:
        higher = list(attention.series_terms(_heads(q, k), x, product, BETA, ORDER))
        terms = [z for h in range(HEADS) for z in (x, *higher[h * ORDER : (h + 1) * ORDER])]
        return torch.stack(terms, 1).unflatten(1, (HEADS, -1))

    return _run(of, op, ORDER + 1)


def _solve(of: Implementation) -> Run:
    if of.name == OURS:
        graph = prepared_graph(of.data, ("row", False))
        return _run(of, partial(ops.advective_solve, graph=graph, beta=BETA, theta=THETA))
    solve = attention.sparse_solver(of.name, of.data, WIDTH, BETA, THETA)
    return _run(
        of, lambda q, k, x: torch.stack(attention.woodbury_terms(_heads(q, k), x, solve), 1)
    )


def _attention_work(data: Data, applications: int = 1, terms: int = 1) -> Work:
    """The inputs are read in both passes; their gradients, the result and its gradient once."""
    arrays = 3 * (2 * HEADS + 1) + 2 * HEADS * terms
    products = 6 * HEADS * applications
    return products * dense_product(data.num_nodes, WIDTH) + passes(data.num_nodes, WIDTH, arrays)


def _series_work(data: Data) -> Work:
    product = sparse_product(data.num_nodes, data.num_edges, WIDTH, arrays=1)
    return _attention_work(data, ORDER, ORDER + 1) + 2 * (1 + HEADS * (ORDER - 1)) * product


CASES = [
    Case(
        "linear-attention",
        f"linear_attention, d {WIDTH}",
        "ops",
        _linear_attention,
        _attention_work,
        partial(list, ["torch", COMPILED]),
    ),
    Case(
        "advective-series",
        f"advective_series, d {WIDTH}, order {ORDER}",
        "ops",
        _series,
        _series_work,
    ),
    Case(
        "advective-solve",
        f"advective_solve, d {WIDTH}",
        "ops",
        _solve,
        partial(solve_work, Settings(WIDTH, "inverse")),
    ),
]
