"""Clenshaw's programs, run in numpy on a diagonal matrix that covers the spectrum."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev

from fastdiff.kernels.spmm import INPUT, NONE, OUTPUT
from fastdiff.ops import _programs
from fastdiff.ops._programs import clenshaw

EIGENVALUES = np.linspace(-1, 1, 1001)


def run(program, eigenvalues, dtype):
    buffers = {NONE: dtype(0), INPUT: np.ones_like(eigenvalues, dtype)}
    for target, source, u, v, *scales in program:
        assert target not in (source, INPUT)
        a, b, c = map(dtype, scales)
        product = eigenvalues.astype(dtype) * buffers[source]
        buffers[target] = a * product + b * buffers[u] + c * buffers[v]
    return buffers[OUTPUT]


def dmp_series(seed):
    rng = np.random.default_rng(seed)
    alpha, gamma, t, series = rng.uniform(0, 0.5), rng.uniform(0, 1), Chebyshev([0, 1]), 1
    beta = rng.uniform(0.2, 1 - alpha)
    for _ in range(rng.integers(3, 16)):
        series = alpha + (1 - alpha - beta + beta * t * (1 - gamma + gamma * t)) * series
    return tuple(series.coef)


SERIES = {
    "geometric": tuple(0.2 ** np.arange(11)),
    "alternating": tuple((-0.6) ** np.arange(30)),
    "flat": (1.0,) * 12,
    "even": tuple(0.3**k * (k % 2 == 0) for k in range(13)),
    "zero top": (0, 0, 0, 1, 0, 0, 0),
    "short remainder": tuple((1 + 1e-3 * Chebyshev.basis(3) * Chebyshev([1, 0.5, 0.25])).coef),
    "gap": (1, 0, 0, 0, 0, 0, 1e-3),
    "repeated roots": tuple((1 + 1e-4 * Chebyshev([0, 1]) * Chebyshev([0.5, 1]) ** 8).coef),
    "vanishing top": (1, 0.1, 0.01, 1e-3, 1e-320),
    "huge": tuple(1e300 * 0.2 ** np.arange(11)),
    "zero": (0.0,) * 5,
    "long": tuple(0.9 ** np.arange(100)),
    **{f"dmp {seed}": dmp_series(seed) for seed in range(10)},
}


@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("scale", [1.0, 0.25])
def test_a_program_computes_its_series_in_one_sweep_a_term(name, scale):
    series = SERIES[name]
    program = clenshaw(series, scale)
    assert len(program) == len(series) - 1
    error = run(program, EIGENVALUES / scale, np.float64) - Chebyshev(series)(EIGENVALUES)
    assert np.abs(error).max() <= len(series) * np.finfo(float).eps * np.abs(series).sum()


def test_factors_spare_a_third_of_the_reads_of_x_and_cost_no_accuracy(monkeypatch):
    def reads_and_errors():
        reads, errors = 0, 0.0
        eigenvalues = EIGENVALUES.astype(np.float32).astype(float)
        for series in map(dmp_series, range(40)):
            program, truth = clenshaw(series), Chebyshev(series)(eigenvalues)
            reads += sum(sweep.u == INPUT for sweep in program)
            errors += np.linalg.norm(run(program, eigenvalues, np.float32) - truth)
        return reads, errors

    reads, errors = reads_and_errors()
    monkeypatch.setattr(_programs, "split_off_tail", lambda series: None)
    plain_reads, plain_errors = reads_and_errors()
    assert reads < 2 / 3 * plain_reads
    assert errors < 1.1 * plain_errors
