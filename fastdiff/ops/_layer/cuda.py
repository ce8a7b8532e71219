"""The layers on one graph on CUDA, as one native call each way.

Composed in Python, a layer's hundreds of launches take longer to issue than to run.
csrc/cuda/layer/args.h describes the arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._operator import Sparse
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.layer import Solution, Weights
from fastdiff.ops._kernels.spmm import Program
from fastdiff.ops._layer.base import Layer
from fastdiff.ops._solvers.system import System
from fastdiff.ops._solvers.woodbury import check_norms, judge_small, sparse_inverse

_MAX_CHANNELS, _ROW_LISTS, _VECTOR_FLOATS = 128, 6, 4


def runs_on_tensor_cores(system: System, x: Tensor) -> bool:
    segments, width = system.segments, x.shape[1]
    return (
        x.dtype == torch.float32
        and segments.count == 1
        and not segments.is_split
        and width <= _MAX_CHANNELS
        and width % _VECTOR_FLOATS == 0
        and _native.suits_whole_layers(x)  # which asks the driver
    )


def _tall(rows: Tensor) -> Tensor:
    is_aligned = rows.data_ptr() % (_VECTOR_FLOATS * rows.itemsize) == 0
    return rows if is_aligned and rows.is_contiguous() else _native.empty_like(rows).copy_(rows)


def _smalls(x: Tensor, *counts: int) -> Tensor:
    return _native.empty(x, (*counts, x.shape[1] + 2, x.shape[1] + 2), torch.float64)


def _lists(x: Tensor, *counts: int) -> Tensor:
    return _native.empty(x, (*counts, len(x) + -len(x) % _VECTOR_FLOATS))


class CudaParts(NamedTuple):
    x: Tensor
    weights: Weights
    row_terms: Tensor
    mixing: Tensor

    @classmethod
    def of(cls, x: Tensor, weights: Weights, *attention: Tensor) -> "CudaParts":
        """The backward pass gives the forward pass's `attention`."""
        if not attention:
            attention = _lists(x, weights.heads, _ROW_LISTS), _smalls(x, weights.heads)
        return cls(_tall(x), weights, *attention)

    @property
    def attention(self) -> tuple[Tensor, Tensor]:
        return self.row_terms, self.mixing


class CudaGradients(NamedTuple):
    out: Tensor
    x: Tensor
    weights: Weights

    @classmethod
    def of(cls, grad: Tensor, weights: Weights) -> "CudaGradients":
        return cls(_tall(grad), _native.empty_like(grad), weights.empty_gradients())


class CudaSeriesParts(NamedTuple):
    layer: CudaParts
    adjacency: Sparse
    beta: float
    terms: list[Tensor]
    summaries: Tensor


class CudaSeries(Layer):
    def _series(
        self, parts: CudaParts, transposed: bool, terms: list[Tensor], summaries: Tensor
    ) -> CudaSeriesParts:
        adjacency = self.system.adjacency.sparse(transposed).with_scratch(parts.x.shape[1])
        return CudaSeriesParts(parts, adjacency, self.system.beta, terms, summaries)

    def forward(self, needs: Sequence[bool], x: Tensor, *weights: Tensor) -> tuple[Tensor, Any]:
        parts = CudaParts.of(x, Weights.of(*weights))
        heads, order = parts.weights.heads, parts.weights.order
        terms: list[Tensor] = []
        for _ in range(heads):
            for k in range(order - 1):
                terms.append(_native.empty_like(x) if k < 2 or any(needs) else terms[-2])
        out, summaries = _native.empty_like(x), _smalls(x, heads, order + 1)
        series = self._series(parts, False, terms, summaries)
        _native.extension.cuda_series(_native.target(x), series, out)
        return out, (parts.attention, terms, summaries)

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor, *weights: Tensor
    ) -> Gradients:
        attention, terms, summaries = saved
        parts = CudaParts.of(x, Weights.of(*weights), *attention)
        grads = CudaGradients.of(grad, parts.weights)
        series = self._series(parts, True, terms, summaries)
        _native.extension.cuda_series_backward(_native.target(x), series, grads)
        return grads.x, *grads.weights


class CudaInverseParts(NamedTuple):
    layer: CudaParts
    adjacency: Sparse
    program: Program
    solution: Solution


class CudaInverse(Layer):
    def _inverse(self, parts: CudaParts, transposed: bool, solution: Solution) -> CudaInverseParts:
        program = sparse_inverse(self.system, parts.x.dtype)
        assert program is not None
        widest = max(parts.x.shape[1], 2 * parts.weights.heads)
        adjacency = self.system.adjacency.sparse(transposed).with_scratch(widest)
        return CudaInverseParts(parts, adjacency, program, solution)

    def forward(self, needs: Sequence[bool], x: Tensor, *weights: Tensor) -> tuple[Tensor, Any]:
        system, parts = self.system, CudaParts.of(x, Weights.of(*weights))
        heads = parts.weights.heads
        solved = _native.empty(x, (heads + 1, *x.shape))
        solution = Solution(solved, _lists(x, heads, 2), _smalls(x, heads, 4))
        out, findings = _native.empty_like(x), _native.empty(x, (heads, 5), torch.float64)
        inverse = self._inverse(parts, False, solution)
        _native.extension.cuda_inverse(
            _native.target(x), inverse, system.beta, system.diagonal, out, findings
        )
        sharpness, conditions, *norms = zip(*findings.tolist(), strict=True)
        system = judge_small(system, sharpness, conditions, x.dtype)
        for residual, z, given in zip(*norms, strict=True):
            check_norms(system, residual, z, given, x.dtype)
        return out, (parts.attention, solution)

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor, *weights: Tensor
    ) -> Gradients:
        attention, solution = saved
        parts = CudaParts.of(x, Weights.of(*weights), *attention)
        grads = CudaGradients.of(grad, parts.weights)
        inverse = self._inverse(parts, True, solution)
        _native.extension.cuda_inverse_backward(_native.target(x), inverse, grads)
        return grads.x, *grads.weights
