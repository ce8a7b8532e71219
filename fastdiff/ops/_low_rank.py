"""The two halves of a low-rank product within each graph, for attention of any kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fastdiff.graph._segments import Segments
from fastdiff.ops._function import Gradients, Op
from fastdiff.ops._kernels.low_rank import Factor, expand, summarize


@dataclass(frozen=True)
class Summarize(Op):
    """left^T right per graph: [N, D], [N, F] -> [G, D, F]"""

    segments: Segments
    name = "summarize"
    half = False

    def reference(self, left: Tensor, right: Tensor) -> Tensor:
        parts = zip(*(t.split(self.segments.sizes) for t in (left, right)), strict=True)
        return torch.stack([a.T @ b for a, b in parts])

    def forward(self, needs: Sequence[bool], left: Tensor, right: Tensor) -> tuple[Tensor, None]:
        return self.segments.total(summarize(Factor(left), right, self.segments.ptr)), None

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: None, left: Tensor, right: Tensor
    ) -> Gradients:
        if self.segments.is_split:  # each process has its own rows' share of the gradient
            grad = self.segments.total(grad.clone())
        return _expand(right, grad.mT, self.segments), _expand(left, grad, self.segments)


@dataclass(frozen=True)
class Expand(Op):
    """Each row times its graph's summary: [N, D], [G, D, F] -> [N, F]"""

    segments: Segments
    name = "expand"
    half = False

    def reference(self, left: Tensor, summary: Tensor) -> Tensor:
        parts = zip(left.split(self.segments.sizes), summary, strict=True)
        return torch.cat([a @ b for a, b in parts])

    def forward(self, needs: Sequence[bool], left: Tensor, summary: Tensor) -> tuple[Tensor, None]:
        return _expand(left, summary, self.segments), None

    def backward(
        self, needs: Sequence[bool], grad: Tensor, saved: None, left: Tensor, summary: Tensor
    ) -> Gradients:
        grad_left = _expand(grad, summary.mT, self.segments)
        return grad_left, summarize(Factor(left), grad, self.segments.ptr)


def _expand(left: Tensor, summary: Tensor, segments: Segments) -> Tensor:
    return expand(Factor(left), summary.contiguous(), segments.ptr)
