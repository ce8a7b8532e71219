"""The error of an op on a device, against the reference in float64 on the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastdiff import _native
from fastdiff.check.cases import SAMPLES, Problem, Sample
from fastdiff.graph import Graph

Case = Callable[[Problem], Tensor]

# The largest error that passes, in ulps of the type. Long sums count for the wide types only,
# since the 16-bit types accumulate in float32.
ALLOWED = {torch.float32: 64, torch.float64: 64, torch.bfloat16: 4, torch.float16: 4}


def _results(case: Case, sample: Sample, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    """The output and all gradients. Inputs are multiples of 1/32, which every type holds."""
    random = torch.Generator().manual_seed(0)
    edges, batch = sample.edges(random).to(device), sample.batch().to(device)
    inputs = []

    def normal(*shape: int) -> Tensor:
        values = torch.randn(shape, generator=random, dtype=torch.float64)
        return values.mul_(32).round_().div_(32).to(device, dtype)

    def learned(values: Tensor) -> Tensor:
        inputs.append(values.requires_grad_())
        return values

    def weighted() -> Graph:
        return Graph(edges, None, learned(normal(edges.shape[1]).abs() + 0.5), batch)

    graph = Graph(edges, batch=batch)
    out = case(Problem(graph, sample.width, lambda *shape: learned(normal(*shape)), weighted))
    gradients = torch.autograd.grad(out, inputs, normal(*out.shape))
    return [t.detach().to("cpu", torch.float64) for t in (out, *gradients)]


def errors(case: Case, device: torch.device, dtypes: list[torch.dtype]) -> list[float]:
    """For each type, the worst relative error of a result in ulps. A NaN stays one."""
    worst = torch.zeros(len(dtypes), dtype=torch.float64)
    for sample in SAMPLES:
        with _native.use_backend(_native.REFERENCE):
            expected = _results(case, sample, torch.device("cpu"), torch.float64)
        for i, dtype in enumerate(dtypes):
            for got, want in zip(_results(case, sample, device, dtype), expected, strict=True):
                error = (got - want).norm() / want.norm() / torch.finfo(dtype).eps
                worst[i] = worst[i].maximum(error)
    return worst.tolist()
