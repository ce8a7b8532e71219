"""The CPU's layer on batches of small graphs, where C + beta A is one dense block per graph.

Nearly all its time goes to the linear maps. So it takes them term by term, while a term is in
cache, and fills, copies and concatenates nothing.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._attention.blocks import BlockAttention, BlockGradient
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.blocks import block_product
from fastdiff.ops._kernels.low_rank import expand, summarize, with_ones
from fastdiff.ops._layer.base import (
    Layer,
    affine,
    affine_gradients,
    sum_of_heads,
    times,
    weight_gradient,
)
from fastdiff.ops._solvers.native import Dense


class _BlockLayer(Layer):
    """The queries and keys. A subclass takes it from there to the output, and back."""

    @abstractmethod
    def _propagate(
        self, heads: list[tuple[Tensor, ...]], x: Tensor, to_out: Tensor, bias: Tensor
    ) -> tuple[Tensor, Any]:
        """The output and what `_pull_back` wants, from each head's query and key."""

    @abstractmethod
    def _pull_back(
        self, grad: Tensor, saved: Any, to_out: Tensor, grad_out: Tensor
    ) -> tuple[Tensor, Tensor, list[BlockGradient]]:
        """Fills `grad_out`. Returns the gradients of x, of the bias and of each head's C."""

    def forward(
        self,
        needs: Sequence[bool],
        x: Tensor,
        to_query: Tensor,
        to_key: Tensor,
        to_out: Tensor,
        bias: Tensor,
    ) -> tuple[Tensor, Any]:
        rows, pairs = with_ones(x), zip(to_query, to_key, strict=True)
        heads = [tuple(expand(rows, p[None]) for p in pair) for pair in pairs]
        return self._propagate(heads, x, to_out, bias)

    def backward(
        self,
        needs: Sequence[bool],
        grad: Tensor,
        saved: Any,
        x: Tensor,
        to_query: Tensor,
        to_key: Tensor,
        to_out: Tensor,
        bias: Tensor,
    ) -> Gradients:
        grad_out, rows, grad_maps = torch.empty_like(to_out), with_ones(x), []
        grad_x, grad_bias, gradients = self._pull_back(grad, saved, to_out, grad_out)
        for gradient, *pair in zip(gradients, to_query, to_key, strict=True):
            for grad_rows, projection in zip(gradient.of_rows(), pair, strict=True):
                times(grad_rows, projection[:-1].T, onto=grad_x)
                grad_maps.append(summarize(rows, grad_rows)[0])
        grad_query, grad_key = (torch.stack(grad_maps[side::2], 1) for side in (0, 1))
        return grad_x, grad_query.transpose(0, 1), grad_key.transpose(0, 1), grad_out, grad_bias


class SeriesOfBlocks(_BlockLayer):
    def _propagate(
        self, heads: list[tuple[Tensor, ...]], x: Tensor, to_out: Tensor, bias: Tensor
    ) -> tuple[Tensor, Any]:
        segments, saved = self.system.segments, []
        advection = self.system.adjacency_blocks(self.system.beta * self.system.adjacency.values)
        out = affine(x, sum_of_heads(to_out[:, 0]), bias)
        for (q, k), weights in zip(heads, to_out, strict=True):
            attention, terms = BlockAttention.of(q, k, segments), [x]
            step = attention.weights + advection
            for weight in weights[1:]:
                terms.append(block_product(segments.blocks, step, terms[-1]))
                times(terms[-1], weight, onto=out)
            saved.append((attention, step, terms))
        return out, saved

    def _pull_back(
        self, grad: Tensor, saved: Any, to_out: Tensor, grad_out: Tensor
    ) -> tuple[Tensor, Tensor, list[BlockGradient]]:
        blocks, gradients = self.system.segments.blocks, []
        grad_out[:, 0], grad_bias = affine_gradients(saved[0][2][0], grad)
        grad_x = times(grad, sum_of_heads(to_out[:, 0]).T)
        buffers = [_native.empty_like(grad) for _ in range(2)]
        for h, (attention, step, terms) in enumerate(saved):
            gradients.append(BlockGradient(attention))
            adjoint = None
            for k in range(len(terms) - 1, 0, -1):
                grad_out[h, k] = weight_gradient(terms[k], grad)
                adjoint = times(grad, to_out[h, k].T, onto=adjoint, out=buffers[k % 2])
                gradients[-1].add_outer(adjoint, terms[k - 1])
                earlier = grad_x if k == 1 else buffers[1 - k % 2]
                adjoint = block_product(
                    blocks, step, adjoint, transposed=True, out=earlier, accumulate=k == 1
                )
        return grad_x, grad_bias, gradients


class InverseOfBlocks(_BlockLayer):
    half = False

    def _propagate(
        self, heads: list[tuple[Tensor, ...]], x: Tensor, to_out: Tensor, bias: Tensor
    ) -> tuple[Tensor, Any]:
        out, saved = _native.empty_like(x).copy_(bias), []
        for (q, k), (weight,) in zip(heads, to_out, strict=True):
            attention, z = BlockAttention.of(q, k, self.system.segments), _native.empty_like(x)
            saved.append((Dense.solve(self.system, attention, x, z), z))
            times(z, weight, onto=out)
        return out, saved

    def _pull_back(
        self, grad: Tensor, saved: Any, to_out: Tensor, grad_out: Tensor
    ) -> tuple[Tensor, Tensor, list[BlockGradient]]:
        grad_x, grad_z, gradients = None, None, []
        for h, (solution, z) in enumerate(saved):
            grad_out[h, 0] = weight_gradient(z, grad)
            grad_z = times(grad, to_out[h, 0].T, out=grad_z)
            gradients.append(BlockGradient(solution.attention))
            adjoint = solution.adjoint(self.system, grad_z, z, gradients[-1])
            grad_x = adjoint if grad_x is None else grad_x.add_(adjoint)
        assert grad_x is not None
        return grad_x, grad.sum(0), gradients
