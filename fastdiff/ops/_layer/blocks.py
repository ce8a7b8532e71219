"""The CPU's layer on batches of small graphs, where C + beta A is one dense block per graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.ops._function import Gradients
from fastdiff.ops._kernels.layer import BlockParts, LayerGradients, Weights
from fastdiff.ops._kernels.low_rank import partial_summaries
from fastdiff.ops._layer.base import Layer


@dataclass(frozen=True)
class BlockLayer(Layer):
    half: bool = True

    def forward(self, needs: Sequence[bool], x: Tensor, *weights: Tensor) -> tuple[Tensor, Any]:
        system, layout = self.system, self.system.segments.blocks
        parts = BlockParts.empty(x, Weights.of(*weights), layout)
        pattern, out = system.adjacency.pattern, _native.empty_like(x)
        edges = pattern.rows, pattern.columns, system.adjacency.values.contiguous()
        scratch = _native.empty(x, [layout.entries], torch.float64)
        conditions = scratch.new_empty((parts.weights.heads, system.segments.count))
        _native.extension.block_layer(
            _native.target(x), parts, edges, system.beta, system.diagonal, out, scratch, conditions
        )
        is_inverse = parts.weights.order == 0
        if is_inverse and not system.is_regular(system.size * float(conditions.max()), x.dtype):
            raise torch.linalg.LinAlgError(system.singular(x.dtype))
        return out, (parts.rows, parts.blocks, parts.row_terms)

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Any, x: Tensor, *weights: Tensor
    ) -> Gradients:
        layout, width = self.system.segments.blocks, x.shape[1]
        parts = BlockParts(x, Weights.of(*weights), layout, *saved)
        grads = LayerGradients.of(grad, parts.weights)
        scratch = _native.empty_like(x), _native.empty_like(x)
        blocks = _native.empty(parts.blocks, [layout.entries])
        chunk_rows, partials = partial_summaries(x, width + 1, graphs=1)
        summary = _native.empty(blocks, (width + 1, width))
        _native.extension.block_layer_backward(
            _native.target(x), parts, grads, scratch, blocks, chunk_rows, partials, summary
        )
        return grads.x, *grads.weights
