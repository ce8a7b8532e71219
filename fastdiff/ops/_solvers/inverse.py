"""Inverting a batch of matrices with torch."""

import torch
from torch import Tensor

# After `torch.set_num_threads`, MKL's batched LU is silently wrong from about 150 rows on.
_LARGEST_BATCHED = 128


def inverses(matrices: Tensor) -> Tensor:
    """[G, n, n], differentiable. A singular matrix raises nothing."""
    if matrices.is_cpu and len(matrices) > 1 and matrices.shape[1] > _LARGEST_BATCHED:
        return torch.stack([torch.linalg.inv_ex(matrix).inverse for matrix in matrices])
    return torch.linalg.inv_ex(matrices).inverse
