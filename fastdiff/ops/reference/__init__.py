"""The ops as plain PyTorch formulas.

They state what the kernels compute, run where no kernel does, and give second derivatives. A
sparse matrix enters as a `Product`, or as an `Operator` with a way to `Multiply` by it.
"""

from collections.abc import Callable

from torch import Tensor

from fastdiff.graph import Operator

Product = Callable[[Tensor], Tensor]
Multiply = Callable[[Operator, Tensor, bool], Tensor]  # by the matrix, or by its transpose

TINY_NORM = 1e-12  # a row norm at or below this counts as zero
NOISE_ULPS = 16  # a row of attention whose mean term 1 + q . k is under this counts as zero
