"""The guard against a query or key that is nothing but rounding.

The fused Series divides products of x by the length of [x, 1] P, which it never forms. Where that
row cancels to zero, the products' rounding errors do not, and would be divided by nearly nothing.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fastdiff.graph._segments import Segments

_ROUNDINGS = 64  # of its terms; a shorter row has cancelled
_TERMS_OVER_LONGEST = 64  # the most by which a row's terms are taken to exceed the longest row


class Cancelled(ArithmeticError):
    """A query or key is too short for the fused layer."""


def check_lengths(
    segments: Segments, x: Tensor, to_query: Tensor, to_key: Tensor, lengths: Tensor
) -> None:
    """Raises `Cancelled`, in all processes alike, given the queries' and keys' as [H, 2, N]."""
    noise, found = _ROUNDINGS * torch.finfo(lengths.dtype).eps, False
    if len(x) and lengths.amin() <= (short := _TERMS_OVER_LONGEST * noise * lengths.amax()):
        rows = (lengths <= short).flatten(0, 1).any(0)
        sizes = functional.pad(x[rows].to(lengths.dtype), (0, 1), value=1).abs()
        terms = sizes @ torch.stack([to_query, to_key], 1).abs()
        found = bool((lengths[..., rows] < noise * terms.norm(dim=-1)).any())
    if segments.total(lengths.new_tensor([found])) if segments.is_split else found:
        raise Cancelled
