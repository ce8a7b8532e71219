"""Feature encodings that several loaders use."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def multi_hot(rows: Sequence[Sequence[int]], width: int) -> Tensor:
    """A [len(rows), width] matrix with ones at the listed columns, which may repeat."""
    x = np.zeros((len(rows), width), dtype=np.float32)
    for row, columns in enumerate(rows):
        x[row, columns] = 1
    return torch.from_numpy(x)
