"""The ops as plain PyTorch formulas.

They state what the kernels compute, run where no kernel does, and give second derivatives. A
sparse matrix enters as a `Product`, and a sorted batch as the list of its graphs' sizes.
"""

from collections.abc import Callable

from torch import Tensor

Product = Callable[[Tensor], Tensor]

TINY_NORM = 1e-12  # a row norm at or below this counts as zero
