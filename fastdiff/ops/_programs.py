"""Polynomials in the adjacency, written as sweeps for the recurrence kernel."""

import numpy as np
from numpy.polynomial import Chebyshev

from fastdiff.ops._kernels.spmm import INPUT, NONE, OUTPUT, SCRATCH, Program, Sweep


def _buffer(k: int) -> int:
    """Term k of a recurrence that counts down, so that term 0 lands in the output."""
    return SCRATCH if k % 2 else OUTPUT


def horner(coefficients: tuple[float, ...], scale: float = 1.0) -> Program:
    """sum_k c_k (scale A)^k x, by b_k = scale A b_(k+1) + c_k x."""
    *lower, top = coefficients
    if not lower:
        return (Sweep(OUTPUT, NONE, INPUT, b=top),)
    sweeps = []
    source, factor = INPUT, top  # the top term is a multiple of x, and is never written out
    for k in reversed(range(len(lower))):
        u = INPUT if lower[k] else NONE
        sweeps.append(Sweep(_buffer(k), source, u, a=scale * factor, b=lower[k]))
        source, factor = _buffer(k), 1.0
    return tuple(sweeps)


def clenshaw(coefficients: tuple[float, ...], scale: float = 1.0) -> Program:
    """sum_k c_k T_k(scale A) x, by b_k = 2 scale A b_(k+1) - b_(k+2) + c_k x; no 2 at k = 0."""
    degree = len(coefficients) - 1
    if degree < 2:
        return horner(coefficients, scale)
    top = coefficients[-1]
    sweeps = [Sweep(_buffer(degree - 1), INPUT, INPUT, a=2 * scale * top, b=coefficients[-2])]
    for k in reversed(range(degree - 1)):
        v, b = (NONE, coefficients[k] - top) if k == degree - 2 else (_buffer(k), coefficients[k])
        a = 2 * scale if k else scale
        sweeps.append(Sweep(_buffer(k), _buffer(k + 1), INPUT, v, a, b, -1.0))
    return tuple(sweeps)


def shortest(exact: Program, polynomial: Chebyshev, eps: float) -> Program:
    """`exact`, or the Chebyshev series cut where its tail falls under rounding, if that is shorter.

    The cut holds for a symmetric matrix with eigenvalues in [-1, 1], where |T_k| <= 1.
    """
    tails = np.abs(polynomial.coef)[::-1].cumsum()[::-1]
    kept = max(1, int((tails > tails[0] * eps / 2).sum()))
    cut = clenshaw(tuple(polynomial.coef[:kept].tolist()))
    return cut if np.isfinite(tails[0]) and len(cut) < len(exact) else exact
