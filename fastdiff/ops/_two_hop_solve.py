"""ADiT-Inverse whose advection is the two-hop operator V = (1 - gamma) A + gamma A^2."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.graph import Graph
from fastdiff.graph._segments import Segments
from fastdiff.ops._batching import in_batch_order
from fastdiff.ops._function import in_supported_type
from fastdiff.ops._library import like_x, registered, x_per_head
from fastdiff.ops._low_rank import Expand, Summarize
from fastdiff.ops._resolvent import TooSlow, resolve
from fastdiff.ops._solvers.inverse import inverses
from fastdiff.ops._solvers.system import System, in_float64_if_sharp
from fastdiff.ops.reference import TINY_NORM
from fastdiff.ops.reference.linear_attention import attends_uniformly


@registered("solve_advection", like_x)
def solve_advection(
    x: Tensor, graph: Graph, beta: float, gamma: float, theta: float, norm: str | None
) -> Tensor:
    """M^-1 x, for M = (1 + theta) I - beta V."""
    try:
        return resolve(graph._operator(norm, False, x.dtype), x, 1 + theta, beta, gamma)
    except TooSlow:
        raise torch.linalg.LinAlgError(
            "ADiTConv: with gamma, or without attention, beta must be well under 1 + theta; "
            "lower beta or raise theta"
        ) from None


@registered("two_hop_solve", x_per_head)
def two_hop_solve(
    q: Tensor,
    k: Tensor,
    x: Tensor,
    graph: Graph,
    beta: float,
    gamma: float,
    theta: float,
    norm: str | None,
) -> Tensor:
    """(M - C)^-1 x per head, of checked arguments: [N, H, F]

    By Woodbury's identity for C = Q' K'^T: Y + W (I - K'^T W)^-1 K'^T Y, where M [Y, W] = [x, Q'].
    C's rows sum to one, so C z = m + C (z - m). Taking out z's mean m keeps the gradient's digits.
    """
    return in_batch_order(partial(_solve, beta, gamma, theta, norm), graph, q, k, x)


def _factors(q: Tensor, k: Tensor, segments: Segments) -> tuple[Tensor, Tensor]:
    """One head's Q' and K': [N, d] -> [N, d + 1] each."""
    q, k = (functional.normalize(t, eps=TINY_NORM) for t in (q, k))
    size = segments.per_node(segments.node_counts).to(q.dtype)[:, None]
    denominator = size + Expand(segments)(q, Summarize(segments)(k, k.new_ones((len(k), 1))))
    uniform = attends_uniformly(denominator, size)
    query, key = (functional.pad(t, (0, 1), value=1) for t in (q.masked_fill(uniform, 0), k))
    return query / size.where(uniform, denominator), key


def _refined(matrix: Tensor, inverse: Tensor, b: Tensor) -> Tensor:
    """matrix^-1 b. The inverse's gradient squares the condition number, so it only gets the
    residual of a first solution. That holds for any constant `first`, and so to any order."""
    first = (inverse @ b).detach()
    return first + inverse @ (b - matrix @ first)


def _solve(
    beta: float, gamma: float, theta: float, norm: str | None, graph: Graph, *rows: Tensor
) -> Tensor:
    segments, x = graph._segments, rows[-1]
    shared = System(graph._operator(norm, False, x.dtype), segments, beta, theta)
    solve = partial(solve_advection, graph=graph, beta=beta, gamma=gamma, theta=theta, norm=norm)
    summarize, expand = Summarize(segments), Expand(segments)

    def compute(q: Tensor, k: Tensor, x: Tensor) -> Tensor:
        factors = [_factors(q[:, h], k[:, h], segments) for h in range(q.shape[1])]
        system = shared.with_attention(torch.stack([query[:, -1] for query, _ in factors], 1))
        y, of_ones, heads = solve(x), solve(x.new_ones((len(x), 1))), []
        for query, key in factors:
            w = solve(query)
            small = torch.eye(w.shape[1], device=x.device) - summarize(key, w).double()
            inverse = inverses(small)
            condition = torch.linalg.matrix_norm(inverse.detach(), torch.inf)
            system.check_regular(condition, small.isfinite().flatten(1).all(1), x.dtype)
            with torch.no_grad():  # the last row of K'^T z is the sum of z
                sums = summarize(expand(key, inverse[:, -1:].mT.to(x.dtype)), y)
                mean = segments.per_node(sums[:, 0] / segments.node_counts[:, None])
            shifted = y + of_ones * mean
            summary = _refined(small, inverse, summarize(key, shifted - mean).double())
            heads.append(shifted + expand(w, summary.to(x.dtype)))
        return torch.stack(heads, 1)

    return in_supported_type(partial(in_float64_if_sharp, compute), *rows, half=False)
