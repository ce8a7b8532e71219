"""The sum of the embeddings that a multi-hot row selects."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff._tracing import is_tracing
from fastdiff.ops._function import Gradients, Op, Saved
from fastdiff.ops._linear import linear

_MAX_CHUNKS, _MIN_CHUNK_ROWS = 64, 512


def embed(flags: Tensor, weight: Tensor) -> Tensor:
    """flags weight^T, of checked booleans [N, F] and a weight [d, F]. The CPU skips the zeros."""
    on_cpu = not is_tracing() and _native.on_cpu_kernels(flags)
    if not on_cpu or weight.dtype.itemsize == 2 or torch.is_autocast_enabled("cpu"):
        return linear(flags.to(weight.dtype), weight)
    return _Embed()(weight.T, flags)


class _Embed(Op):
    name = "embed"

    def reference(self, table: Tensor, flags: Tensor) -> Tensor:
        return flags.to(table.dtype) @ table

    def forward(self, needs: Sequence[bool], table: Tensor, flags: Tensor) -> tuple[Tensor, Saved]:
        out = _native.empty(table, (flags.shape[0], table.shape[1]))
        _native.extension.embed(_native.target(table), flags, table, out)
        return out, ()

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: Saved, table: Tensor, flags: Tensor
    ) -> Gradients:
        rows, columns = flags.shape
        # The second term keeps the partial sums smaller than the gradient.
        chunk_rows = max(_MIN_CHUNK_ROWS, 2 * columns, -(-rows // _MAX_CHUNKS))
        partials = _native.empty(table, (-(-rows // chunk_rows), *table.shape))
        _native.extension.embed_backward(_native.target(table), flags, grad, chunk_rows, partials)
        return partials.sum(0), None
