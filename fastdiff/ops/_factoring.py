"""The tail of a Chebyshev series as a product of linear and quadratic factors.

Each sweep of Clenshaw's recurrence reads x, and the sweeps of a product do not, so they are faster.
But a product has larger rounding errors, so it takes only a tail too small for those to show.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev, polynomial

_MAX_DEGREE = 64  # beyond this degree, hardly any of the tail is small enough
_MAX_TAIL = 1 / 16  # of the whole series
_MIN_TOP = 1e-20  # of the whole series; the roots grow with its inverse
_MAX_ULPS = 0.5  # the error that all factors together may add to the result


class Split(NamedTuple):
    """sum_(k < m) lower_k T_k + T_m prod(factors)"""

    lower: list[float]
    factors: list[list[float]]  # each in powers of t, to be applied in this order


def tails(series: np.ndarray) -> np.ndarray:
    """On [-1, 1], where |T_k| <= 1, a bound on the sum of the terms from each k on."""
    return np.abs(series)[::-1].cumsum()[::-1]


def split_off_tail(series: np.ndarray) -> Split | None:
    """The split with the longest product that is accurate, if any is."""
    degree, bounds = len(series) - 1, tails(series)
    if degree > _MAX_DEGREE or abs(series[-1]) <= _MIN_TOP * bounds[0]:
        return None
    for m in range(int((bounds > _MAX_TAIL * bounds[0]).sum()), degree - 1):
        quotient, remainder = chebyshev.chebdiv(series, Chebyshev.basis(m).coef)
        if factors := _accurate_factors(quotient, bounds[0]):
            return Split(np.pad(remainder, (0, m - len(remainder))).tolist(), factors)
    return None


def _accurate_factors(series: np.ndarray, result_size: float) -> list[list[float]] | None:
    roots = [z for z in chebyshev.chebroots(series).astype(complex) if z.imag >= 0]
    factors = [np.array([abs(z) ** 2, -2 * z.real, 1] if z.imag else [-z.real, 1]) for z in roots]
    t = chebyshev.chebpts2(4 * len(series))
    values = np.array([polynomial.polyval(t, factor) for factor in factors])
    lead = series[-1] * 2.0 ** (len(series) - 2)
    misfit = np.abs(lead * values.prod(0) - chebyshev.chebval(t, series)).max()

    # A rounding error is as large as the product so far, and grows by the factors that are left.
    ordered, left, done, growth = [], list(range(len(factors))), np.ones_like(t), 0.0
    while left:
        sizes = np.abs(done * values[left]).max(1)
        others = np.where(np.eye(len(left), dtype=bool)[..., None], 1, values[left]).prod(1)
        costs = sizes * np.abs(others).max(1)
        best = int(costs.argmin())
        growth += abs(lead) * costs[best]
        # Each partial product is scaled to size 1, which keeps it in float16's range.
        chosen, lead = left.pop(best), lead * sizes[best]
        done = done * values[chosen] / sizes[best]
        ordered.append(factors[chosen] / sizes[best])
    ordered[-1] *= lead
    fits = misfit <= np.finfo(float).eps * result_size and growth <= _MAX_ULPS * result_size
    return [factor.tolist() for factor in ordered] if fits else None
