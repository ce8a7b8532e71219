"""The Series and the Inverse layer on one graph on the CPU, as one or two kernels each way.

They have the algebra of `series.py` and `inverse.py`. On a small graph, the Python between those
files' kernels would take longer than the kernels; on a large one, a tile of rows goes through
several products while it is in cache.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.layer import LayerGradients, LayerParts, SeriesParts, Solution, Weights
from fastdiff.ops._kernels.runner import Plan, Runner, local_order
from fastdiff.ops._layer.base import Layer
from fastdiff.ops._layer.lengths import check_lengths
from fastdiff.ops._solvers.system import System, sharpest
from fastdiff.ops._solvers.woodbury import check_norms, judge_small, sparse_inverse

# Beyond it, the small matrices are worth torch's threads, and the Python no longer counts.
_MAX_CHANNELS = 128


def runs_whole(system: System, x: Tensor, half: bool) -> bool:
    """`half` is whether the other form would keep x in 16 bits."""
    segments = system.segments
    return (
        segments.count == 1
        and not segments.is_split
        and not _native.is_cuda(x)
        and x.shape[1] <= _MAX_CHANNELS
        and not (half and x.dtype == torch.bfloat16)
    )


class WholeSeries(Layer):
    half = False

    def _series(
        self, parts: LayerParts, transposed: bool, terms: list[Tensor], summaries: Tensor
    ) -> SeriesParts:
        heads, order = parts.weights.heads, parts.weights.order
        products = 1 if order == 1 else 2 + heads * (order - 2)
        self.system.adjacency.pattern.count_work(products * parts.x.shape[1])
        adjacency = self.system.adjacency.sparse(transposed)
        return SeriesParts(parts, adjacency, self.system.beta, terms, summaries)

    def forward(self, needs: Sequence[bool], x: Tensor, *weights: Tensor) -> tuple[Tensor, Any]:
        parts = LayerParts.of(x, Weights.of(*weights))
        heads, order, width = parts.weights.heads, parts.weights.order, x.shape[1]
        terms = _terms(x, heads, order - 1, kept=any(needs))
        summaries = _native.empty(x, (heads, order + 1, width + 2, width), torch.float64)
        out, scratch = _native.empty_like(x), _native.empty_like(x)
        series = self._series(parts, False, terms, summaries)
        _native.extension.series_layer(_native.target(x), series, out, scratch)
        check_lengths(self.system.segments, x, weights[0], weights[1], parts.lengths)
        return out, (parts.attention, terms, summaries)

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor, *weights: Tensor
    ) -> Gradients:
        attention, terms, summaries = saved
        parts = LayerParts.of(x, Weights.of(*weights), attention)
        grads = LayerGradients.of(grad, parts.weights)
        scratch = [_native.empty_like(x) for _ in range(min(parts.weights.order, 3))]
        if parts.weights.order > 1:  # for the sum of the heads' last adjoints
            scratch.insert(1, _native.empty_like(x) if parts.weights.heads > 1 else scratch[1])
        series = self._series(parts, True, terms, summaries)
        _native.extension.series_layer_backward(_native.target(x), series, grads, scratch)
        return grads.x, *grads.weights


def _terms(x: Tensor, heads: int, count: int, kept: bool) -> list[Tensor]:
    """Room for each head's `count` terms. Unless they are kept, two buffers take turns."""
    if kept or not count:
        return [_native.empty_like(x) for _ in range(heads * count)]
    turns = [_native.empty_like(x) for _ in range(min(count, 2))]
    terms = [turns[k % 2] for _ in range(heads) for k in range(count)]
    terms[-count] = _native.empty_like(x) if heads > 1 else turns[0]
    return terms


class WholeInverse(Layer):
    half = False

    def _plan(self, x: Tensor, width: int, solves: int, transposed: bool) -> Plan:
        adjacency, sweeps = self.system.adjacency, sparse_inverse(self.system, x.dtype)
        assert sweeps is not None
        order = local_order(adjacency, x, len(sweeps) * solves, width)
        return Runner(adjacency, transposed, sweeps).plan(x, width, order)

    def _solve(self, parts: LayerParts, solution: Solution) -> System:
        """Returns the system with attention's sharpness."""
        x, heads = parts.x, parts.weights.heads
        plans = self._plan(x, x.shape[1], heads + 1, False), self._plan(x, 2 * heads, 1, False)
        scratch = _native.empty(x, (4 * heads, x.shape[0]))
        on, findings = _native.target(x), x.new_empty((2, heads), dtype=torch.float64)
        _native.extension.inverse_solve(
            on, parts, solution, *plans, sharpest(x.dtype), scratch, findings
        )
        sharpness, conditions = findings.tolist()
        return judge_small(self.system, sharpness, conditions, x.dtype)

    def forward(self, needs: Sequence[bool], x: Tensor, *weights: Tensor) -> tuple[Tensor, Any]:
        parts = LayerParts.of(x, Weights.of(*weights))
        heads = parts.weights.heads
        solution = Solution.empty(x, heads)
        system = self._solve(parts, solution)
        out, scratch = _native.empty_like(x), _native.empty(x, (2 * heads + 1, x.shape[0]))
        norms = x.new_empty((heads, 3), dtype=torch.float64)
        on, adjacency = _native.target(x), system.adjacency.sparse()
        _native.extension.inverse_output(
            on, parts, solution, adjacency, system.beta, system.diagonal, out, scratch, norms
        )
        for residual, z, given in norms.tolist():
            check_norms(system, residual, z, given, x.dtype)
        return out, (parts.attention, solution)

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor, *weights: Tensor
    ) -> Gradients:
        attention, solution = saved
        parts = LayerParts.of(x, Weights.of(*weights), attention)
        grads = LayerGradients.of(grad, parts.weights)
        plan = self._plan(x, x.shape[1], parts.weights.heads, True)
        rows = _native.empty_like(x)
        adjoint = rows if plan.runs_in_place else _native.empty_like(x)
        _native.extension.inverse_layer_backward(
            _native.target(x), parts, solution, plan, grads, rows, adjoint
        )
        return grads.x, *grads.weights
