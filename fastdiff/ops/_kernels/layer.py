"""What the kernels for a whole ADiT layer take. csrc/cpu/args.h describes the arrays."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.graph._operator import Sparse
from fastdiff.graph._segments import Blocks

# Enough chunks for many cores, whose partial sums are several times smaller than the rows.
_MAX_CHUNKS, _MIN_CHUNK_ROWS = 128, 256
_SLOTS, _WIDEST_VECTOR = 3, 16


class Weights(NamedTuple):
    to_query: Tensor
    to_key: Tensor
    to_out: Tensor
    bias: Tensor

    @classmethod
    def of(cls, to_query: Tensor, to_key: Tensor, to_out: Tensor, bias: Tensor) -> "Weights":
        return cls(to_query, to_key, to_out, bias.contiguous())

    @property
    def heads(self) -> int:
        return self.to_out.shape[0]

    @property
    def order(self) -> int:
        """0 for the inverse."""
        return self.to_out.shape[1] - 1

    def empty_gradients(self) -> "Weights":
        """In the layouts that autograd takes back to the linear maps without a copy."""
        heads, rows, width = self.to_query.shape
        projections = (self.bias.new_empty(rows, heads, width).transpose(0, 1) for _ in range(2))
        return Weights(*projections, *map(torch.empty_like, self[2:]))


class LayerParts(NamedTuple):
    x: Tensor
    weights: Weights
    row_terms: Tensor
    mixing: Tensor
    key_sums: Tensor
    partials: Tensor

    @classmethod
    def of(
        cls, x: Tensor, weights: Weights, attention: tuple[Tensor, Tensor, Tensor] | None = None
    ) -> "LayerParts":
        """The backward pass gives the forward pass's `attention`."""
        (nodes, width), heads = x.shape, weights.heads
        size = width + 2
        attention = attention or (
            _native.empty(x, (heads, 9, nodes)),
            _native.empty(x, (heads, size + 1, size)),
            _native.empty(x, (heads, size), torch.float64),
        )
        most = min(_MAX_CHUNKS, max(1, nodes // max(_MIN_CHUNK_ROWS, 6 * width)))
        chunks = 1 << most.bit_length() - 1  # which two, four or eight threads share equally
        stride = -(-size // _WIDEST_VECTOR) * _WIDEST_VECTOR
        partials = _native.empty(x, (chunks, _SLOTS, size, stride))
        return cls(x, weights, *attention, partials)

    @property
    def attention(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.row_terms, self.mixing, self.key_sums

    @property
    def lengths(self) -> Tensor:
        """Of the queries and the keys, [H, 2, N]."""
        return self.row_terms[:, 6:8]


class LayerGradients(NamedTuple):
    out: Tensor
    x: Tensor
    weights: Weights
    row_terms: Tensor

    @classmethod
    def of(cls, grad: Tensor, weights: Weights) -> "LayerGradients":
        row_terms = _native.empty(weights.bias, (6, grad.shape[0]))
        return cls(grad, _native.empty_like(grad), weights.empty_gradients(), row_terms)


class SeriesParts(NamedTuple):
    layer: LayerParts
    adjacency: Sparse
    beta: float
    terms: list[Tensor]
    summaries: Tensor


class Solution(NamedTuple):
    solved: Tensor
    extras: Tensor
    small: Tensor

    @classmethod
    def empty(cls, x: Tensor, heads: int) -> "Solution":
        nodes, width = x.shape
        return cls(
            _native.empty(x, (heads + 1, nodes, width)),
            _native.empty(x, (heads, nodes, 2)),
            _native.empty(x, (heads, 3 * (width + 2) + 1, width + 2), torch.float64),
        )


class BlockParts(NamedTuple):
    x: Tensor
    weights: Weights
    layout: Blocks
    rows: list[Tensor]
    blocks: Tensor
    row_terms: Tensor

    @classmethod
    def empty(cls, x: Tensor, weights: Weights, layout: Blocks) -> "BlockParts":
        heads, wide = weights.heads, weights.bias
        rows = [_native.empty_like(x) for _ in range(heads * (2 + max(1, weights.order)))]
        blocks = _native.empty(wide, (heads, 3, layout.entries))
        return cls(x, weights, layout, rows, blocks, _native.empty(wide, (heads, 3, layout.nodes)))
