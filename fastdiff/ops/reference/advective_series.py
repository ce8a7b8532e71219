"""ADiT-Series."""

import torch
from torch import Tensor

from fastdiff.ops.reference import Product
from fastdiff.ops.reference.linear_attention import attend, factors, per_head


def advect(adjacency: Product, z: Tensor) -> Tensor:
    """A z, for z of shape [N, H, F]."""
    return adjacency(z.flatten(1)).view(z.shape)


def advective_series(
    q: Tensor,
    k: Tensor,
    x: Tensor,
    source: Tensor | None,
    adjacency: Product,
    beta: float,
    order: int,
    sizes: list[int],
) -> Tensor:
    """Z_0 = x and Z_k = (C + beta A)(Z_(k-1) + source), as [N, H, order + 1, F]."""
    left, right = factors(q, k, sizes)
    terms = [per_head(x, q.shape[1])]
    for _ in range(order):
        z = terms[-1] if source is None else terms[-1] + source[:, None]
        terms.append(attend(left, right, z, sizes) + beta * advect(adjacency, z))
    return torch.stack(terms, dim=2)
