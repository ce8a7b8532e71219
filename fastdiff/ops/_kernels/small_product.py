"""Products of small matrices. On the CPU, torch takes longer to start one than to compute it."""

import math

from torch import Tensor

from fastdiff import _native

_MOST_MULTIPLICATIONS = 1 << 23  # beyond this, torch's threads earn their start


def small_product(left: Tensor, right: Tensor, onto: Tensor | None = None) -> Tensor:
    """left @ right in float32 or float64, added `onto` a matrix if that is given. One operand has
    all of the up to two leading axes, and the other may be broadcast along them."""
    left_shape, right_shape = left.shape, right.shape
    leading = max(left_shape[:-2], right_shape[:-2], key=lambda axes: (len(axes), math.prod(axes)))
    shape = *leading, left_shape[-2], right_shape[-1]
    if (
        _native.is_cuda(left)
        or math.prod(shape) * left_shape[-1] > _MOST_MULTIPLICATIONS
        or 1 not in left.stride()[-2:]
        or (onto is not None and onto.stride(-1) != 1)
    ):
        return left @ right if onto is None else onto.addmm_(left, right)
    out = left.new_empty(shape) if onto is None else onto
    _native.extension.small_product(_native.target(left), left, right, out, onto is not None)
    return out
