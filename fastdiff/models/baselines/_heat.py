"""The heat kernel as a series: exp(t (A - I)) = sum_k e^-t t^k / k! A^k."""

import math

import torch
from torch import Tensor

from fastdiff import _native


def poisson(time: Tensor, length: int) -> Tensor:
    """e^-t t^k / k! for k below `length`, for t > 0: [...] -> [length, ...]"""
    k = torch.arange(length, dtype=time.dtype, device=time.device).view(-1, *[1] * time.dim())
    return (k * time.log() - time - torch.lgamma(k + 1)).exp()


def poisson_length(time: float, dtype: torch.dtype) -> int:
    """How many terms leave a tail under the rounding of `dtype`."""
    log_eps, k = math.log(_native.eps(dtype)), math.floor(time) + 1
    # From k on, the terms fall faster than a geometric series of ratio t / (k + 1).
    while k * math.log(time) - time - math.lgamma(k + 1) - math.log1p(-time / (k + 1)) > log_eps:
        k += 1
    return k
